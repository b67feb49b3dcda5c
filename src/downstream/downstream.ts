import type { Duplex } from 'node:stream';
import type { Problem } from '../engine/local-reply.js';
import type { ReplyHead } from '../http/head.js';
import type { RawHeaders } from '../http/headers.js';
import type { RequestHead } from '../routing/request.js';
import type { ClientSession } from '../upstream/targets/bound-connections.js';
import type { Guarded } from '../util/guard.js';

export const MAX_HEADERS = 1000;

/** One request from a client, and the way back to that client, in no protocol's terms. */
export interface Downstream {
  readonly head: RequestHead;
  /** The protocol's version, as Via writes it. */
  readonly version: string;
  /** The memory that the head takes. */
  readonly headSize: number;
  /** What the protocol has found wrong with it. */
  readonly problem: Problem | undefined;
  /** Undefined if it has none. */
  readonly body: DownstreamBody | undefined;
  /** The protocol that it asks to upgrade to, if that is WebSocket or one that some route tunnels. */
  readonly upgradesTo: string | undefined;
  readonly session: ClientSession;

  /** Call this before anything else. */
  listen(listener: DownstreamListener): void;
  /** Starts the reply. It may add to `head.headers`. */
  respond(head: ReplyHead): void;
  /** Returning false asks for nothing more to be written until `drained`. */
  write(chunk: Buffer): boolean;
  /** A figure that changes whenever the client takes any bytes, also between drains; undefined if there is none. */
  progress(): Promise<number | undefined>;
  end(trailers: RawHeaders): void;
  /** In place of `respond`, `write` and `end`. Returns how many bytes of `body` the client gets. A string is Latin-1. */
  respondWhole(status: number, headers: RawHeaders, body: string | Buffer): number;
  /** Accepts its upgrade, and returns the client's end of the tunnel. `end` closes it. */
  upgrade(head: ReplyHead): Duplex;
  /** Ends the reply in a way that the client cannot take for a whole one. */
  reset(): void;
}

/** Each call to it is guarded. */
export interface DownstreamListener extends Guarded {
  drained(): void;
  /** The rest of the request cannot be read. */
  broken(problem: Problem): void;
  /** The connection is being closed under it. */
  evicted(cause: string): void;
  /**
   * Comes exactly once, and last.
   * @param isDelivered whether the whole reply was written
   */
  closed(isDelivered: boolean): void;
}

export interface DownstreamBody {
  /** Undefined if it is not stated. */
  readonly length: number | undefined;
  /** Whether the client is known to have sent all of it, so that reading it takes no time. */
  readonly hasArrived?: boolean;
  /** Starts the flow, and tells a client that is waiting to be asked for its body. Each call to `sink` is guarded. */
  start(sink: BodySink): void;
  pause(): void;
  resume(): void;
}

export interface BodySink {
  data(chunk: Buffer): void;
  ended(): void;
}
