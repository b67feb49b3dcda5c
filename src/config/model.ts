import type { SecureContextOptions } from 'node:tls';
import type { Step } from './diagnostics/diagnostics.js';
import type { Clause } from './schema/conditions.js';
import type { CorsSettings } from './schema/cors.js';
import type { FileSettings } from './schema/file.js';
import type { LimitSettings } from './schema/limits.js';
import type { RedisSettings } from './schema/redis.js';
import type { HeaderEdits, RouteSettings } from './schema/routes.js';
import type { Address } from './schema/server.js';
import type { Template } from './schema/templates.js';
import type { Timeouts, UpstreamSettings } from './schema/upstreams.js';

/**
 * The checked config: names resolved to the things that they name, defaults merged in, files read.
 * Settings keep the names that they have in the file. It is plain data, so it can be sent to a worker, and
 * nothing in it changes while Weir runs.
 */
export interface Config extends Omit<
  FileSettings,
  'include' | 'listen' | 'redis' | 'upstreams' | 'limits' | 'error_pages' | 'defaults' | 'routes'
> {
  listen: Listener[];
  redis: RedisConfig | undefined;
  upstreams: Upstream[];
  limits: Limit[];
  routes: Route[];
  error_pages: ErrorPages;
  /** Certificates and other files that were read to make this config, and the folders that were searched for them. */
  files: string[];
  /** The file or URL, for messages. */
  source: string;
  /** Whether it is for the middleware. */
  isEmbedded: boolean;
  /** Signs Weir's cookies. A Registry sets it before the config runs. */
  secret: string | undefined;
}

export interface Listener {
  address: Address;
  name: string | undefined;
  tls: ListenerTls | undefined;
  http2: boolean;
  proxy_protocol: boolean;
}

export interface ListenerTls {
  /** The first is the default. */
  certificates: { cert: string; key: string }[];
  options: SecureContextOptions;
}

/** By status, or by `4xx` or `5xx`. */
export type ErrorPages = ReadonlyMap<string, Buffer>;

/** The reply that a route gives in an upstream's place. */
export interface Answer {
  /** Undefined for a redirect whose status depends on the method. */
  status: number | undefined;
  headers: HeaderEdits;
  body?: Template;
  file?: Buffer;
}

export type ClientTls = SecureContextOptions & { servername?: string };

export interface RedisConfig extends Omit<RedisSettings, 'tls'> {
  tls: ClientTls | undefined;
}

export type Scope = LimitSettings['scope'];

export interface Limit extends LimitSettings {
  name: string;
  /** What its counters are kept under, from one config to the next. A Registry sets it before the config runs. */
  id: string;
  origin: Step[];
}

export interface Upstream extends Omit<UpstreamSettings, 'tls' | 'timeout'> {
  name: string;
  /** What its queue and connections are kept under, through a change of name. */
  id: string;
  tls: ClientTls | undefined;
  timeout: Timeouts;
  /** From `protect`, with the text of its page if that is not Weir's own. */
  waiting_room: { page: string | undefined } | undefined;
}

export interface Route extends Pick<
  RouteSettings,
  'host' | 'methods' | 'when' | 'replace_prefix' | 'rewrite' | 'priority' | 'max_slots'
> {
  name: string;
  origin: Step[];
  pattern: { kind: 'path' | 'exact'; path: string } | { kind: 'regex'; regex: RegExp };
  strict_path: boolean;
  /** A route has one or both of these. With an answer, its upstream is sent nothing. */
  upstream: Upstream | undefined;
  answer: Answer | undefined;
  error_pages: ErrorPages;
  /** In lower case. */
  upgrades: readonly string[];
  limits: Limit[];
  /** The conditions of `defaults` and its own. No `deny` may hold, and every `allow` must. */
  deny: Clause[][];
  allow: Clause[][];
  auth: 'optional' | 'required';
  /** Whether the reply may depend on who the client is authenticated as. */
  isPersonal: boolean;
  cors: CorsSettings | undefined;
  cost: number;
  max_wait: number;
  max_body: number;
  stream: boolean;
  timeout: Timeouts;
  request_headers: HeaderEdits;
  response_headers: HeaderEdits;
}

export interface ForwardingRoute extends Route {
  upstream: Upstream;
}

/** The upstream that a route's requests go to, if they go to one. */
export function upstreamOf({ answer, upstream }: Route): Upstream | undefined {
  return answer ? undefined : upstream;
}
