import type { Duplex, Readable } from 'node:stream';
import type { Clock } from '../../util/time/clock.js';
import { Deadline } from '../../util/time/deadline.js';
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

/** The upstream has said that it did not act on the request, which is therefore safe to send again. */
export class Unprocessed extends Error {}

/** A way to a target that carries one exchange at a time: a socket, or a stream of an HTTP/2 session. */
export abstract class Connection {
  /** The receiver's to set. With no receiver, it closes the connection. */
  readonly deadline: Deadline;
  /** Once set, it may be signed in as one client, and must never serve another. */
  isBound = false;
  private receiver: Receiver | undefined;

  constructor(clock: Clock) {
    this.deadline = new Deadline(clock, () => this.timedOut());
  }

  /** Whether another request can follow. */
  abstract get isReusable(): boolean;

  send(request: Outgoing, receiver: Receiver): void {
    this.receiver = receiver;
    this.deadline.suspend();
    this.write(request);
  }

  /** The receiver hears nothing further. */
  close(): void {
    this.receiver = undefined;
    // It may have been set again since the socket closed, while the rest of a reply was passed on.
    this.deadline.cancel();
    this.destroy();
  }

  abstract resume(): void;

  protected abstract write(request: Outgoing): void;

  protected abstract destroy(): void;

  protected timedOut(): void {
    if (this.receiver) this.tell((receiver) => receiver.timedOut());
    else this.close();
  }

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
