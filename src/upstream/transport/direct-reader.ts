import type { OnReadOpts, Socket } from 'node:net';
import { KB } from '../../util/units.js';

/** Every socket reads into this, and copies out before the next one reads. */
const SHARED = Buffer.allocUnsafeSlow(64 * KB);

/**
 * Hands what a socket receives straight to its `readable` listener. That saves an allocation and two passes through the
 * tick queue on every read. Whatever the listener does not take at once
 * goes through the stream as usual, so backpressure and the end of input keep their order.
 */
export class DirectReader {
  /** To open the socket with. */
  readonly onread: OnReadOpts = { buffer: SHARED, callback: (length) => this.receive(length) };
  /** Sees each chunk once, before the listener does. */
  inspect: ((chunk: Buffer) => void) | undefined;
  private socket!: Socket;
  private fresh: Buffer | undefined;

  attach(socket: Socket): void {
    this.socket = socket;
    const read = socket.read.bind(socket);
    // undici asks several times for each request. Asking the stream, when it is empty, would only cost time.
    socket.read = (size): unknown =>
      this.take() ?? (size === undefined && socket.readableLength === 0 ? null : read(size));
  }

  private take(): Buffer | undefined {
    const { fresh } = this;
    this.fresh = undefined;
    return fresh;
  }

  private receive(length: number): boolean {
    const chunk = Buffer.allocUnsafe(length);
    SHARED.copy(chunk, 0, 0, length);
    this.inspect?.(chunk);
    if (this.socket.readableLength > 0) return this.socket.push(chunk);
    this.fresh = chunk;
    this.socket.emit('readable');
    return !this.take() || this.socket.push(chunk);
  }
}
