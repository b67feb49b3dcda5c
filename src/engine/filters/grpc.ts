import { STATUS_CODES } from 'node:http';
import { grpcCodeFor, grpcTrailers, PUSHBACK } from '../../http/grpc.js';
import { firstHeader, removeHeaders, type RawHeaders } from '../../http/headers.js';
import { PROBLEMS } from '../../http/problems.js';
import { SECOND } from '../../util/units.js';
import type { Problem } from '../local-reply.js';

/** The trailers by which a gRPC client learns of what an HTTP client is told with `status`. */
export function trailersFor(status: number, problem: Problem | undefined): RawHeaders {
  if (!problem) return grpcTrailers(grpcCodeFor(status), STATUS_CODES[status] ?? '');
  const [usual, detail] = PROBLEMS[problem.code];
  return grpcTrailers(grpcCodeFor(usual), `${problem.code}: ${detail}`);
}

/** Makes the headers of one of Weir's own replies into a gRPC reply that has nothing but trailers. */
export function turnIntoGrpc(headers: RawHeaders, status: number, problem: Problem | undefined): void {
  const retryIn = problem?.retryIn || Number(firstHeader(headers, 'retry-after')) * SECOND;
  removeHeaders(headers, (name) => name === 'content-type' || name === 'retry-after');
  headers.push('Content-Type', 'application/grpc');
  // A route's own reply may set a status of its choice.
  if (firstHeader(headers, 'grpc-status') === undefined) headers.push(...trailersFor(status, problem));
  if (retryIn > 0) headers.push(PUSHBACK, String(Math.ceil(retryIn)));
}
