import type { Route } from '../config/model.js';
import type { GrpcCode } from '../http/grpc.js';
import type { ProblemCode } from '../http/problems.js';
import type { Standing } from '../protect/learning/assessment.js';
import type { WaitReason } from '../protect/queue/ticket.js';
import type { Request } from '../routing/request.js';
import type { Charges } from './limit-resolver.js';
import type { Problem } from './local-reply.js';

export const DECISIONS = ['forwarded', 'delayed', 'limited', 'shed', 'rejected', 'answered', 'abandoned'] as const;
export type Decision = (typeof DECISIONS)[number];

/** How a request fared at a protected upstream's queue. */
export interface Queueing {
  standing: Standing;
  /** Undefined if it went at once. */
  waitedFor: WaitReason | undefined;
}

/** What the engine did with a request. */
export interface Outcome {
  request: Request;
  route: Route | undefined;
  decision: Decision;
  /** Why Weir answered in the upstream's place, or cut its reply short. */
  problem: Problem | undefined;
  /** Why its credential proved nothing, if it had one. */
  authFailure: string | undefined;
  charges: Charges;
  /** The time spent waiting for limits and for the upstream. */
  waited: number;
  /** Undefined if it reached no queue. */
  queueing: Queueing | undefined;
}

/** A finished request. It is logged and counted exactly once. */
export interface RequestRecord {
  outcome: Outcome;
  id: string;
  /** 499 if the client left before its reply was complete. */
  status: number;
  /** How a gRPC call ended. */
  grpcCode: GrpcCode | undefined;
  /** Of the reply's body. */
  bytes: number;
  duration: number;
  target: string | undefined;
  /** Undefined if nothing was sent. */
  upstreamTime: number | undefined;
  /** Why Weir closed the client's connection, if it did. */
  resetCause: string | undefined;
}

/** Something that Weir refused before it became a request. */
export interface ConnectionRefusal {
  ip: string;
  code: ProblemCode;
  cause: string;
}
