import { digest } from '../util/text.js';
import type { KeyPart } from '../config/schema/keys.js';
import type { Candidate } from '../routing/candidates.js';
import type { Request } from '../routing/request.js';

/** A request on its route: all that a key can be made from. */
export interface Routed {
  readonly request: Request;
  readonly match: Candidate;
  /** The client's address as it is counted. */
  readonly ip: string;
}

/** Short, and free of anything that means something in a key, a log line or Redis. */
const SHOWABLE = /^[\w@/.=+~-]{1,64}$/;

/** The fact that `part` names, as it stands in the request. An empty value is a missing one. */
export function valueOf({ source, name }: KeyPart, { request, match }: Routed): string | undefined {
  switch (source) {
    case 'client':
      return request.identity?.consumer ?? request.address.text;
    case 'ip':
      return request.address.text;
    case 'consumer':
      return request.identity?.consumer;
    case 'global':
      return 'global';
    case 'route':
      return match.route.name;
    case 'host':
      return request.host || undefined;
    case 'method':
      return request.method;
    case 'path':
      return match.route.strict_path ? request.path : request.foldedPath;
    case 'param':
      return match.pattern.param(request, name) || undefined;
    case 'jwt':
      return claimText(request.identity?.claims, name);
    default:
      // The first, so that repeating it with other values earns no fresh allowance.
      return request.values(source, name)[0] || undefined;
  }
}

/** A dot may belong to a name, as in a URL, or lead into an object. The longest name that exists is taken. */
function claimAt(claims: unknown, path: string): unknown {
  if (typeof claims !== 'object' || !claims) return undefined;
  for (let end = path.length; end > 0; end = path.lastIndexOf('.', end - 1)) {
    const name = path.slice(0, end);
    if (!Object.hasOwn(claims, name)) continue;
    const value = (claims as Record<string, unknown>)[name];
    const claim = end === path.length ? value : claimAt(value, path.slice(end + 1));
    if (claim !== undefined) return claim;
  }
  return undefined;
}

export function claimText(claims: Record<string, unknown> | undefined, name: string): string | undefined {
  const claim = claimAt(claims, name);
  if (claim === undefined || claim === null || claim === '') return undefined;
  return typeof claim === 'string' ? claim : JSON.stringify(claim);
}

export function clientKey({ request, ip }: Pick<Routed, 'request' | 'ip'>): string {
  return request.identity ? consumerKey(request.identity.consumer) : ip;
}

export function consumerKey(consumer: string): string {
  return `consumer:${showable(consumer)}`;
}

/**
 * The name of the counter that a request is counted under: short, printable and free of secrets.
 * A missing part is replaced by the client's address if `orByIp`, and otherwise makes the key undefined.
 */
export function keyOf(parts: readonly KeyPart[], routed: Routed, orByIp: boolean): string | undefined {
  let key = '';
  for (const part of parts) {
    const piece = pieceOf(part, routed) ?? (orByIp ? `ip:${routed.ip}` : undefined);
    if (piece === undefined) return undefined;
    key = key === '' ? piece : `${key}|${piece}`;
  }
  return key;
}

/** The counter of the client's address, whatever `parts` would make of the request. */
export function addressKey(parts: readonly KeyPart[], routed: Routed): string {
  return parts.every(({ source }) => source === 'client' || source === 'ip')
    ? keyOf(parts, routed, true)!
    : `ip:${routed.ip}`;
}

function pieceOf(part: KeyPart, routed: Routed): string | undefined {
  if (part.source === 'client') return clientKey(routed);
  if (part.source === 'ip') return routed.ip;
  const value = valueOf(part, routed);
  if (value === undefined) return undefined;
  switch (part.source) {
    case 'consumer':
      return consumerKey(value);
    case 'header':
    case 'query':
    case 'cookie':
      return digest(value);
    case 'param':
      return showable(routed.match.route.strict_path ? value : value.toLowerCase());
    default:
      return showable(value);
  }
}

export function showable(value: string): string {
  return SHOWABLE.test(value) ? value : digest(value);
}
