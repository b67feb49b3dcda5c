import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit } from '../upstream/permit.js';
import type { LocalReply } from './local-reply.js';

/** What the engine asks of whoever brought the request: the proxy, the middleware, a replay or `weir explain`. */
export interface Frontend {
  /** Present if the request has a body that should be read before it waits. */
  readonly body?: BodyReader;
  /** Sends the request on. The permit must be released once the upstream is finished with it. */
  forward(routed: ForwardedRequest, permit: Permit): void;
  /** Answers in the upstream's place; or if part of the upstream's reply is out, cuts that short. */
  reply(reply: LocalReply): void;
  /** Stops a forwarded request at the upstream. */
  cancel?(): void;
  /** Ends the request with no further reply, in a way that the client can tell. */
  reset?(cause: string): void;
}

export interface BodyReader {
  /** Calls `done`, at once or later, when the whole body is held, or more than `bytes` of it is and no more can be. */
  read(routed: ForwardedRequest, bytes: number, done: (isWhole: boolean) => void): void;
}
