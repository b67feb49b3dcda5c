import type { Socket } from 'node:net';
import { codeOf } from '../../util/errors.js';
import type { Clock } from '../../util/time/clock.js';
import { Connection, type Outgoing, type Receiver } from './connection.js';

/** One open socket to a target, with an HTTP/1 client on it. */
export abstract class SocketConnection extends Connection {
  /** Set if its input has ended in a reset. A reply with no length must not pass for whole then. */
  protected reset: Error | undefined;
  private toleratesWriteErrors = false;

  constructor(
    readonly socket: Socket,
    clock: Clock,
  ) {
    super(clock);
    socket.once('close', () => this.deadline.cancel());
    // Node may report a reset as an ordinary end. But after a reset, a TCP socket no longer has a peer.
    socket.once('end', () => {
      if (socket.localPort !== undefined && socket.remotePort === undefined)
        this.reset = new Error('the connection was reset');
    });
  }

  get isReusable(): boolean {
    return this.socket.writable && this.socket.readable;
  }

  override send(request: Outgoing, receiver: Receiver): void {
    if (request.body && !this.toleratesWriteErrors) {
      this.toleratesWriteErrors = true;
      readOnAfterWriteErrors(this.socket);
    }
    super.send(request, receiver);
  }

  protected destroy(): void {
    this.socket.destroy();
  }
}

/**
 * An upstream that refuses an upload answers and closes without reading it. Our next write then fails, and Node
 * would destroy the socket with that answer still unread. So the write is left hanging, and reading ends the exchange.
 */
function readOnAfterWriteErrors(socket: Socket): void {
  type Done = (error?: Error | null) => void;
  const unlessPeerClosed =
    (done: Done): Done =>
    (error) => {
      if (codeOf(error) !== 'EPIPE' && codeOf(error) !== 'ECONNRESET') done(error);
    };
  const write = socket._write.bind(socket);
  const writev = socket._writev!.bind(socket);
  socket._write = (chunk, encoding, done) => write(chunk, encoding, unlessPeerClosed(done));
  socket._writev = (chunks, done) => writev(chunks, unlessPeerClosed(done));
}
