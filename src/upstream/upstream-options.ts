import type { Duplex, Readable } from 'node:stream';
import type { RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Guarded } from '../util/guard.js';
import type { Clock } from '../util/time/clock.js';
import type { Permit } from './permit.js';
import type { BoundConnections, ClientSession } from './targets/bound-connections.js';
import type { Pool } from './targets/pool.js';
import type { Target } from './targets/target.js';
import type { Outgoing } from './transport/connection.js';
import type { Purpose } from './transport/transport.js';
import type { UpstreamReply } from './upstream-reply.js';

/** A request's body, as the client's side offers it. */
export interface BodySource {
  /** Whether it is all in memory, and so can be sent more than once. */
  readonly isWhole: boolean;
  /** Whether all that has been sent of it so far could be sent again. */
  readonly isRepeatable: boolean;
  /** Whether the upstream has been given all that the client has sent so far, with more to come. */
  readonly awaitsClient: boolean;
  /** Whether the client has yet to send some of it. */
  readonly isIncomplete: boolean;
  /** Its length, if it is all here though the client did not state that. */
  readonly foundLength: number | undefined;
  open(): Buffer | Readable;
  release(): void;
}

/** Where the reply goes. After `failed` or `ended`, or once the client has left, it hears nothing more. */
export interface ReplyListener extends Guarded {
  /** The request as `target` is to get it. */
  requestFor(target: Target): Outgoing;
  head(reply: UpstreamReply, target: Target): void;
  /** In place of `head`. Returns the client's end of the tunnel. */
  upgraded(reply: UpstreamReply, target: Target): Duplex | undefined;
  /** Returning false pauses the reply until `resume`. */
  data(chunk: Buffer): boolean;
  ended(trailers: RawHeaders): void;
  failed(code: ProblemCode, cause: string): void;
}

/** All that an UpstreamRequest is given. */
export interface UpstreamOptions {
  routed: ForwardedRequest;
  permit: Permit;
  pool: Pool;
  purpose: Purpose;
  body: BodySource | undefined;
  session: ClientSession;
  bound: BoundConnections;
  clock: Clock;
}
