import type { ProblemCode } from '../http/problems.js';
import type { RequestContext } from '../engine/request-context.js';

/** What became of a request, once its client is finished. It is logged and counted exactly once. */
export interface RequestRecord {
  context: RequestContext;
  id: string;
  /** 499 if the client left before its reply was complete. */
  status: number;
  /** Of the reply's body. */
  bytes: number;
  duration: number;
  target: string | undefined;
  upstreamTime: number | undefined;
  /** Why Weir answered in the upstream's place, or cut its reply short. */
  code: ProblemCode | undefined;
  cause: string | undefined;
}

/** Something that Weir refused before it became a request. */
export interface ConnectionRefusal {
  ip: string;
  code: ProblemCode;
  cause: string;
}
