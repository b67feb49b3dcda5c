import type { LocalReply } from './local-reply.js';

/** What the engine asks of whoever brought the request: the proxy, the middleware or a replay. */
export interface Frontend {
  /**
   * The request is admitted. Read up to `bytes` of its body before it waits, and call `bodyGathered`;
   * or return true if there is nothing to wait for.
   */
  gatherBody(bytes: number): boolean;
  /** Nothing stands against reading the body, so a client that waits to be asked for it should be. */
  inviteBody(): void;
  /** Send it on, and call `upstreamFinished` exactly once. */
  forward(): void;
  answer(answer: LocalReply): void;
  /** Abort a forwarded request, both ways. */
  abort(): void;
}
