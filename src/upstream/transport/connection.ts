import type { Socket } from 'node:net';
import type { Duplex, Readable } from 'node:stream';
import type { Clock } from '../../util/time/clock.js';
import { Deadline } from '../../util/time/deadline.js';
import { codeOf } from '../../util/errors.js';
import { flushSoon } from '../../util/batch.js';
import { guard, type Guarded } from '../../util/guard.js';
import type { RawHeaders } from '../../http/headers.js';
import { KB } from '../../util/units.js';

export const MAX_REPLY_HEAD = 64 * KB;

/** A request, ready for the wire. A stream is sent in chunks unless `headers` has a Content-Length. */
export interface Outgoing {
  method: string;
  path: string;
  headers: RawHeaders;
  body: Buffer | Readable | null;
  /** The protocol that it asks to upgrade to. */
  upgrade?: string;
}

/** Hears of one exchange. It ends with `ended` and then `released`, or with `failed`, unless the connection is closed first. */
export interface Receiver extends Guarded {
  /** The first bytes are about to be written. Until then, the upstream knows nothing of the request. */
  sending(): void;
  /** More of a streamed body has been written, or the last of it. */
  progressed(): void;
  /** Interim replies are skipped. */
  head(status: number, reason: string, headers: RawHeaders): void;
  /** In place of `head`, for the 101 that opens a tunnel. Returns the client's end of it, if it is still there. */
  upgraded?(headers: RawHeaders): Duplex | undefined;
  /** One end of the tunnel has stopped taking what the other sends, or both take it again. */
  tunnelBlocked?(isBlocked: boolean): void;
  /** Returning false pauses the reply until `resume`. */
  data(chunk: Buffer): boolean;
  ended(trailers: RawHeaders): void;
  /** It is now known whether the connection is reusable. */
  released(): void;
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
  /** Set if its input has ended in a reset. A reply with no length must not pass for whole then. */
  protected reset: Error | undefined;
  private receiver: Receiver | undefined;
  private toleratesWriteErrors = false;

  constructor(
    readonly socket: Socket,
    clock: Clock,
  ) {
    this.deadline = new Deadline(clock, () =>
      this.receiver ? this.tell((receiver) => receiver.timedOut()) : this.close(),
    );
    socket.once('close', () => this.deadline.cancel());
    // Node may report a reset as an ordinary end. But after a reset, a TCP socket no longer has a peer.
    socket.once('end', () => {
      if (socket.localPort !== undefined && socket.remotePort === undefined)
        this.reset = new Error('the connection was reset');
    });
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
    // It may have been set again since the socket closed, while the rest of a reply was passed on.
    this.deadline.cancel();
    this.socket.destroy();
  }

  abstract resume(): void;

  protected abstract write(request: Outgoing): void;

  /** Every event reaches the receiver through here, so that a throw in it ends only its own request. */
  protected tell(event: (receiver: Receiver) => void): void {
    const { receiver } = this;
    if (receiver) guard(receiver, event);
  }

  /** Returns whether the receiver wants more. */
  protected deliver(chunk: Buffer): boolean {
    const { receiver } = this;
    try {
      return receiver?.data(chunk) ?? true;
    } catch (error) {
      receiver?.crash(error);
      return true;
    }
  }

  protected end(trailers: RawHeaders): void {
    const { receiver } = this;
    if (!receiver) return;
    this.receiver = undefined;
    this.deadline.suspend();
    guard(receiver, () => receiver.ended(trailers));
    // The parser decides whether to keep the connection only after it has reported the end.
    flushSoon(new Release(receiver));
  }

  protected fail(error: Error): void {
    const { receiver } = this;
    this.close();
    if (receiver) guard(receiver, () => receiver.failed(error));
  }
}

class Release {
  constructor(private readonly receiver: Receiver) {}

  flush(): void {
    this.receiver.released();
  }

  crash(error: unknown): void {
    this.receiver.crash(error);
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
