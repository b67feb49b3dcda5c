/** What Weir needs of gRPC's protocol over HTTP/2. Messages pass through as bytes. */
import { HOUR, MINUTE, SECOND } from '../util/units.js';
import { firstHeader, type RawHeaders } from './headers.js';

/** By their numbers, each with the HTTP status that means about the same. */
const CODES = [
  ['OK', 200],
  ['CANCELLED', 499],
  ['UNKNOWN', 500],
  ['INVALID_ARGUMENT', 400],
  ['DEADLINE_EXCEEDED', 504],
  ['NOT_FOUND', 404],
  ['ALREADY_EXISTS', 409],
  ['PERMISSION_DENIED', 403],
  ['RESOURCE_EXHAUSTED', 429],
  ['FAILED_PRECONDITION', 400],
  ['ABORTED', 409],
  ['OUT_OF_RANGE', 400],
  ['UNIMPLEMENTED', 501],
  ['INTERNAL', 500],
  ['UNAVAILABLE', 503],
  ['DATA_LOSS', 500],
  ['UNAUTHENTICATED', 401],
] as const;

export type GrpcCode = (typeof CODES)[number][0];
const NAMES: readonly GrpcCode[] = CODES.map(([name]) => name);

/** The codes of Weir's own replies. */
const BY_STATUS: Record<number, GrpcCode> = {
  400: 'INVALID_ARGUMENT',
  401: 'UNAUTHENTICATED',
  403: 'PERMISSION_DENIED',
  404: 'UNIMPLEMENTED',
  405: 'UNIMPLEMENTED',
  408: 'DEADLINE_EXCEEDED',
  413: 'RESOURCE_EXHAUSTED',
  429: 'RESOURCE_EXHAUSTED',
  431: 'RESOURCE_EXHAUSTED',
  501: 'UNIMPLEMENTED',
  502: 'UNAVAILABLE',
  503: 'UNAVAILABLE',
  504: 'DEADLINE_EXCEEDED',
};

const UNITS: Record<string, number> = { H: HOUR, M: MINUTE, S: SECOND, m: 1, u: 1e-3, n: 1e-6 };
/** A timeout has at most eight digits. */
const MOST_UNITS = 99_999_999;

export const PUSHBACK = 'grpc-retry-pushback-ms';

/** gRPC-Web has a type of its own, and is ordinary HTTP to a proxy. */
export function isGrpcType(contentType: string | undefined): boolean {
  return contentType !== undefined && /^application\/grpc($|[+;])/i.test(contentType);
}

/** The code in a reply's trailers, or in the headers of one that has nothing else. */
export function grpcCodeIn(fields: RawHeaders): GrpcCode | undefined {
  const written = firstHeader(fields, 'grpc-status');
  return written === undefined ? undefined : (NAMES[/^\d\d?$/.test(written) ? Number(written) : -1] ?? 'UNKNOWN');
}

export function statusLike(code: GrpcCode): number {
  return CODES[NAMES.indexOf(code)]![1];
}

export function grpcCodeFor(status: number): GrpcCode {
  return BY_STATUS[status] ?? (status >= 500 ? 'INTERNAL' : 'UNKNOWN');
}

/** @param message in ASCII, with no percent sign */
export function grpcTrailers(code: GrpcCode, message: string): RawHeaders {
  return ['grpc-status', String(NAMES.indexOf(code)), 'grpc-message', message];
}

/** Infinity if there is none, or it is malformed. */
export function parseGrpcTimeout(value: string | undefined): number {
  const [, count, unit = ''] = /^(\d{1,8})([HMSmun])$/.exec(value ?? '') ?? [];
  return count ? Number(count) * UNITS[unit]! : Infinity;
}

/** Rounded down, but never to nothing. */
export function formatGrpcTimeout(time: number): string {
  const unit = ['m', 'S', 'M'].find((unit) => time / UNITS[unit]! <= MOST_UNITS) ?? 'H';
  return `${Math.max(1, Math.floor(time / UNITS[unit]!))}${unit}`;
}

/** A server's pushback as the Retry-After that says the same. */
export function retryAfterIn(trailers: RawHeaders): RawHeaders {
  const pushback = firstHeader(trailers, PUSHBACK) ?? '';
  return /^\d{1,10}$/.test(pushback) ? ['Retry-After', (Number(pushback) / SECOND).toFixed(3)] : [];
}
