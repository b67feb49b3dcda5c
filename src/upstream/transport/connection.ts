import type { Socket } from 'node:net';
import type { Duplex, Readable } from 'node:stream';
import type { Clock } from '../../util/time/clock.js';
import { Deadline } from '../../util/time/deadline.js';
import { codeOf } from '../../util/errors.js';
import type { RawHeaders } from '../../http/headers.js';
import { KB } from '../../util/units.js';

export const MAX_REPLY_HEAD = 64 * KB;

/** A request, ready for the wire. A stream is sent in chunks unless `headers` has a Content-Length. */
export interface Outgoing {
  method: string;
  path: string;
  headers: RawHeaders;
  body: Buffer | Readable | null;
  /** The client's socket, to be joined to the upstream's if that accepts a WebSocket. */
  tunnel: Duplex | undefined;
}

/** Hears of one exchange. It ends with exactly one of `ended` and `failed`, unless the connection is closed first. */
export interface Receiver {
  /** The first bytes are about to be written. Until then, the upstream knows nothing of the request. */
  sending(): void;
  /** More of a streamed body has been written, or the last of it. */
  progressed(): void;
  /** Interim replies are skipped. The 101 that opens a tunnel is sent on with `headers` as they are left. */
  head(status: number, reason: string, headers: RawHeaders): void;
  /** Returning false pauses the reply until `resume`. */
  data(chunk: Buffer): boolean;
  ended(trailers: RawHeaders): void;
  failed(error: Error): void;
  timedOut(): void;
}

/** The upstream's reply is not strict HTTP/1.1, though `lenient` might accept it. */
export class MalformedReply extends Error {}

/** One open socket to a target, with an HTTP client on it. It carries one exchange at a time. */
export abstract class Connection {
  /** The receiver's to set. With no receiver, it closes the connection. */
  readonly deadline: Deadline;
  /** Once set, it may be signed in as one client, and must never serve another. */
  isBound = false;
  protected receiver: Receiver | undefined;
  private toleratesWriteErrors = false;

  constructor(
    readonly socket: Socket,
    clock: Clock,
  ) {
    this.deadline = new Deadline(clock, () => (this.receiver ? this.receiver.timedOut() : this.close()));
    socket.once('close', () => this.deadline.cancel());
  }

  /** Whether another request can follow. */
  get isReusable(): boolean {
    return this.socket.writable && this.socket.readable;
  }

  send(request: Outgoing, receiver: Receiver): void {
    this.receiver = receiver;
    this.deadline.suspend();
    if (request.body && !this.toleratesWriteErrors) {
      this.toleratesWriteErrors = true;
      readOnAfterWriteErrors(this.socket);
    }
    this.write(request);
  }

  /** The receiver hears nothing further. */
  close(): void {
    this.receiver = undefined;
    this.socket.destroy();
  }

  abstract resume(): void;

  protected abstract write(request: Outgoing): void;

  protected end(trailers: RawHeaders): void {
    const { receiver } = this;
    this.receiver = undefined;
    this.deadline.suspend();
    receiver?.ended(trailers);
  }

  protected fail(error: Error): void {
    const { receiver } = this;
    this.close();
    receiver?.failed(error);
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
