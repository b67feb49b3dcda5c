import { Duplex } from 'node:stream';

/**
 * The client's end of a WebSocket, as http-proxy-3 sees it. Given the client's own socket, the library would close it
 * on any failure, and would copy a refusal into it with no backpressure. So this drops what is written to it until
 * the handshake has succeeded, and only then leads to the client.
 */
export class TunnelEnd extends Duplex {
  private client: Duplex | undefined;
  private readonly isBlocked = { reading: false, writing: false };

  /** @param onBlocked is told whether either side has stopped taking what the other sends, whenever that changes */
  constructor(private readonly onBlocked: (isBlocked: boolean) => void) {
    super();
  }

  /** @param onFinish is called once the upstream has closed, and all that it sent is with the client */
  join(client: Duplex, onFinish: () => void): void {
    this.client = client;
    client.on('data', (chunk: Buffer) => {
      if (this.push(chunk)) return;
      client.pause();
      this.block('reading', true);
    });
    client.on('end', () => this.push(null)).on('close', () => this.destroy());
    this.once('finish', onFinish);
  }

  override _read(): void {
    this.block('reading', false);
    this.client?.resume();
  }

  override _write(chunk: Buffer, _encoding: BufferEncoding, done: () => void): void {
    if (!this.client || this.client.write(chunk)) return done();
    this.block('writing', true);
    this.client.once('drain', () => {
      this.block('writing', false);
      done();
    });
  }

  private block(direction: keyof TunnelEnd['isBlocked'], isBlocked: boolean): void {
    if (this.isBlocked[direction] === isBlocked) return;
    this.isBlocked[direction] = isBlocked;
    this.onBlocked(this.isBlocked.reading || this.isBlocked.writing);
  }

  // The parts of net.Socket that the library calls.

  setTimeout(): void {}

  setNoDelay(): void {}

  setKeepAlive(): void {}

  destroySoon(): void {
    this.end();
  }
}
