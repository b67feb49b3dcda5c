import { parseGrpcTimeout } from '../http/grpc.js';
import { allHeaders, firstHeader, removeHeaders, type RawHeaders } from '../http/headers.js';
import {
  endsInSeparator,
  fromWire,
  hidesDotSegment,
  decodedFirst,
  resolveDotSegments,
  segmentsOf,
} from '../http/paths.js';
import type { ProblemCode } from '../http/problems.js';
import type { Identity } from '../keys/claims.js';
import type { FieldSource } from '../keys/sources.js';
import type { IpAddress } from '../http/address.js';
import { cleanForwardingHeaders, isForwardingHeader, type LastHop, type Origin } from '../http/forwarding.js';

/** All that the engine is told of a request, whether it came from a socket, a log line or the command line. */
export interface RequestHead {
  method: string;
  /** The request target as sent, its bytes read as Latin-1. */
  url: string;
  headers: RawHeaders;
  /** Whoever opened the connection. */
  peer: IpAddress;
  scheme: 'http' | 'https';
  /** The name of the listener that it came in on. */
  listener?: string;
  /** Whether it has come over HTTP/2 with gRPC's content type. */
  isGrpc?: boolean;
  /** Who it is, if that is known without credentials, as it is from a log. */
  identity?: Identity;
}

const ABSOLUTE_URL = /^https?:\/\/(?:[^/?#@]*@)?([^/?#]*)/i;
const UNUSUAL_PATH = /[%;\\#\x80-\xff]|\/[./]/;
const HOST = /^(\[[^\]/]*\]|[^:/@\\\s,]*)(?::\d*)?$/;
const NO_VALUES: readonly string[] = [];

/** A request as routes, conditions and keys see it. What only some configs look at is parsed on first use. */
export class Request implements LastHop {
  readonly method: string;
  readonly peer: IpAddress;
  readonly scheme: 'http' | 'https';
  readonly listener: string | undefined;
  readonly isGrpc: boolean;
  /** The client's. */
  readonly address: IpAddress;
  /** `address` as it is counted, which for IPv6 is its network. */
  readonly ip: string;
  headers: RawHeaders;
  /** The Host that the client asked for, as it spelt it. */
  readonly authority: string | undefined;
  /** The path as the client spelt it, but with dot segments resolved. This is what the upstream gets. */
  readonly wirePath: string;
  /** From the ? on, or empty. */
  readonly search: string;
  /** The normalised path: decoded, with single slashes and no parameters. */
  readonly path: string;
  /** `path` in lower case and without a final slash. */
  readonly foldedPath: string;
  /** Why this request cannot be routed, if it cannot. */
  readonly flaw: { code: ProblemCode; cause: string } | undefined;
  /** What some servers would take `wirePath` to mean, if not `path`. */
  readonly otherPath: string | undefined;
  identity: Identity | undefined;
  private parsedQuery: URLSearchParams | undefined;

  constructor(
    head: RequestHead,
    readonly origin: Origin,
  ) {
    this.peer = head.peer;
    this.scheme = head.scheme;
    this.listener = head.listener;
    this.isGrpc = head.isGrpc ?? false;
    this.address = origin.address;
    this.ip = origin.ip;
    this.method = head.method;
    this.headers = head.headers;
    this.identity = head.identity;
    let { url } = head;
    const absolute = url.startsWith('/') ? null : ABSOLUTE_URL.exec(url);
    if (absolute) url = url.slice(absolute[0].length).replace(/^(?!\/)/, '/');
    const hosts = allHeaders(head.headers, 'host');
    this.authority = absolute ? absolute[1] : hosts[0];

    const question = url.indexOf('?');
    this.search = question < 0 ? '' : url.slice(question);
    this.path = this.wirePath = question < 0 ? url : url.slice(0, question);
    if (!url.startsWith('/')) {
      this.flaw = { code: 'bad_request', cause: 'its target is neither a path nor an http URL' };
    } else if (hosts.length > 1 || !HOST.test(this.authority ?? '')) {
      this.flaw = { code: 'bad_request', cause: 'its Host is repeated, or is not a host' };
    } else if (UNUSUAL_PATH.test(this.wirePath)) {
      this.wirePath = resolveDotSegments(this.wirePath);
      const segments = segmentsOf(this.wirePath);
      this.path = '/' + segments.join('/') + (segments.length > 0 && endsInSeparator(this.wirePath) ? '/' : '');
      // Servers disagree on what these mean, so no route can be said to cover them.
      if (/#|%00/.test(this.wirePath) || hidesDotSegment(this.wirePath)) {
        this.flaw = { code: 'bad_path', cause: 'its path has a #, a %00 or a disguised dot segment' };
      }
      this.otherPath = decodedFirst(this.wirePath);
    }
    const { path } = this;
    this.foldedPath = (path.length > 1 && path.endsWith('/') ? path.slice(0, -1) : path).toLowerCase();
  }

  /** The same request with another method or path. */
  with({ method = this.method, path = this.wirePath }): Request {
    const { peer, scheme, listener, authority } = this;
    const headers = [...this.headers];
    removeHeaders(headers, (name) => name === 'host');
    if (authority) headers.push('Host', authority);
    return new Request({ method, url: path + this.search, headers, peer, scheme, listener }, this.origin);
  }

  /** How long its client says that it will wait for the whole reply, from when it was sent. */
  get timeout(): number {
    return this.isGrpc ? parseGrpcTimeout(this.header('grpc-timeout')) : Infinity;
  }

  /** The scheme that the client used, which behind a trusted proxy may not be that of the last hop. */
  get publicScheme(): 'http' | 'https' {
    const claimed = this.claimed('x-forwarded-proto')?.toLowerCase();
    return !claimed ? this.scheme : claimed === 'https' || claimed === 'wss' ? 'https' : 'http';
  }

  /** The same for the host and port. */
  get publicAuthority(): string | undefined {
    return this.claimed('x-forwarded-host') ?? this.authority;
  }

  /** In lower case, without a port or a final dot. */
  get host(): string {
    return (HOST.exec(this.authority ?? '')?.[1] ?? '').replace(/\.$/, '').toLowerCase();
  }

  /** Every value given under `name`, which for a header is in lower case. */
  values(source: FieldSource, name: string): readonly string[] {
    if (source === 'header') return allHeaders(this.believableHeaders(name), name).map(fromWire);
    if (source === 'cookie') return this.cookies(name);
    if (!this.search) return NO_VALUES;
    this.parsedQuery ??= new URLSearchParams(fromWire(this.search));
    return this.parsedQuery.getAll(name);
  }

  header(lowerName: string): string | undefined {
    return firstHeader(this.headers, lowerName);
  }

  /** Removes a cookie, from a copy of the headers, and returns its last value. */
  takeCookie(name: string): string | undefined {
    const lines = allHeaders(this.headers, 'cookie');
    if (!lines.some((line) => line.includes(name))) return undefined;
    const value = this.cookies(name).at(-1);
    if (value === undefined) return undefined;
    const pairs = lines.join(';').split(';');
    const rest = pairs.filter((pair) => pair.split('=', 1)[0]!.trim() !== name).join(';');
    this.headers = [...this.headers];
    removeHeaders(this.headers, (header) => header === 'cookie');
    if (rest.trim()) this.headers.push('Cookie', rest.trim());
    return value;
  }

  private claimed(name: string): string | undefined {
    return this.origin.isTrusted ? this.header(name)?.split(',')[0]?.trim() : undefined;
  }

  private believableHeaders(name: string): RawHeaders {
    if (!isForwardingHeader(name, this.origin)) return this.headers;
    const headers = [...this.headers];
    cleanForwardingHeaders(headers, this);
    return headers;
  }

  private cookies(name: string): string[] {
    const values: string[] = [];
    for (const pair of allHeaders(this.headers, 'cookie').join(';').split(';')) {
      const equals = pair.indexOf('=');
      if (equals < 0 || pair.slice(0, equals).trim() !== name) continue;
      const value = fromWire(pair.slice(equals + 1)).trim();
      values.push(value.length > 1 && value.startsWith('"') && value.endsWith('"') ? value.slice(1, -1) : value);
    }
    return values;
  }
}
