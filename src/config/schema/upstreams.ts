import { z } from 'zod';
import { SECOND } from '../../util/units.js';
import { status, tlsVersion } from './http.js';
import { key, keyPart, parseKeyPart } from './keys.js';
import {
  choice,
  complain,
  count,
  countBetween,
  duration,
  flag,
  isNo,
  isYes,
  many,
  positiveDuration,
  rate,
  reject,
  scalar,
  section,
  size,
  some,
  text,
} from './parts.js';
import { refusal } from './refusal.js';
import { isCapped, MAX_SLOTS, target, type TargetSettings } from './targets.js';

export const MAX_WAITING = 20_000;
export const DEFAULT_QUEUE = 1000;
export const DEFAULT_TIMEOUTS: Timeouts = { connect: 5 * SECOND, response: 60 * SECOND, read: 60 * SECOND };

const fixedOrAuto = scalar({ title: 'number or auto' }, (value) => {
  if (value.trim().toLowerCase() === 'auto') return { min: 1, max: 1000 };
  if (!/\d/.test(value)) reject(`"${value}" is not a number, auto or { min, max }`);
  const slots = countBetween(value, 1, MAX_SLOTS);
  return { min: slots, max: slots };
});

const bounds = section('under concurrency', {
  min: count(1, MAX_SLOTS).prefault(1).describe('The fewest slots.'),
  max: count(1, MAX_SLOTS).prefault(1000).describe('The most slots.'),
})
  .refine(({ min, max }) => min <= max, 'min is above max')
  .meta({ id: 'Concurrency-bounds', description: 'Like `auto`, within these bounds.' });

const waitingRoom = section('under waiting_room', {
  page: text.describe("An HTML file, in UTF-8, to show in place of Weir's page."),
}).meta({ id: 'Waiting-room', description: 'Like `true`, with your own page.' });

const protect = section('under protect', {
  rate: rate.optional().describe('Requests are sent evenly, at most this often. Give `rate`, `concurrency` or both.'),
  burst: count(1).optional().describe('How many may be sent at once after a quiet spell. By default 1.'),
  concurrency: z.union([fixedOrAuto, bounds]).optional().describe('The most requests that it works on at once.'),
  queue: count(0, MAX_WAITING).prefault(DEFAULT_QUEUE).describe('How many requests may wait.'),
  max_wait: duration.prefault('10s').describe('The longest that a request waits.'),
  fair_by: key.prefault('client').describe('Who shares the capacity fairly. `global` is first come, first served.'),
  body_buffer: size
    .refine((bytes) => bytes <= 64 * 2 ** 20, 'must be at most 64MB')
    .prefault('1MB')
    .describe('Bodies up to this size are held in memory, so that a slow client holds no slot.'),
  spool: size
    .prefault('1GB')
    .describe("Larger bodies go to disk, while this process's take less than this there. `0` turns it off."),
  pause_on: many(status)
    .prefault([503])
    .describe('Three such replies in a row with a Retry-After pause what was asked for.'),
  hold_streams: flag.prefault(false).describe('A subscription, such as a WebSocket, keeps its slot until it ends.'),
  waiting_room: z
    .union([flag, waitingRoom])
    .prefault(false)
    .describe('A new visitor who would be refused gets a page that reloads itself, and keeps a place in line.'),
  scope: choice('fleet', 'instance')
    .prefault('fleet')
    .describe('With `redis`, whether the figures are for the fleet or for each instance.'),
  refusal: refusal.optional().describe('Overrides parts of the 503.'),
})
  .superRefine((settings, context) => {
    if (!settings.rate && settings.burst) complain(context, ['burst'], 'goes with rate');
  })
  .meta({ id: 'Protect', description: 'How much the upstream can take. Its refusal is 503.' });

const HOST = /^[\w.:[\]-]+$/;

export const timeout = section('under timeout', {
  connect: positiveDuration.optional().describe('To open a connection, TLS included. By default 5s.'),
  response: positiveDuration
    .optional()
    .describe("From the request's last byte to the reply's headers. By default 60s."),
  read: positiveDuration.optional().describe('Between parts of a reply, streams excepted. By default 60s.'),
}).meta({ id: 'Timeout', description: 'How long Weir waits for an upstream.' });

export const clientTls = section("under an upstream's tls", {
  ca: text.optional().describe("A PEM file of the authorities to trust, in place of Node's own."),
  cert: text.optional().describe('A PEM file with a client certificate.'),
  key: text.optional().describe("A PEM file with that certificate's key."),
  servername: text.optional().describe("The name to ask for and to verify. By default the URL's host."),
  min_version: tlsVersion.optional().describe('The oldest version of TLS to accept. By default 1.2.'),
})
  .refine(({ cert, key }) => !cert === !key, 'cert and key go together')
  .meta({ id: 'Client-TLS', description: 'For connections that Weir makes. Certificates are always verified.' });

const hostName = scalar({ title: 'host name', type: 'string' }, (value) =>
  HOST.test(value) ? value : reject('must be a host name, with no scheme or path'),
);

const grpcService = scalar({ title: 'true or name', type: ['string', 'boolean'] }, (value) => {
  if (isYes(value) || isNo(value)) return isYes(value) ? '' : undefined;
  return /^[\w./-]{1,120}$/.test(value) ? value : reject('must be true, or the name of a service');
});

const healthSection = section('under health', {
  grpc: grpcService.optional().describe("In place of `path`: gRPC's own check, of the whole server or of one service."),
  path: scalar({ title: 'path', type: 'string' }, pathWithQuery)
    .optional()
    .describe('Asked for with GET. A status below 400 passes.'),
  host: hostName.optional().describe("The Host that it sends. By default the target's, or a name in `host_header`."),
  every: positiveDuration.prefault('5s').describe('The time between checks, and the longest that one may take.'),
}).meta({ id: 'Health', description: 'Two failed checks take a target out; one that passes brings it back.' });

const health = healthSection
  .superRefine(({ path, grpc }, context) => {
    if (path && grpc !== undefined) complain(context, ['grpc'], 'give path or grpc, not both');
    if (!path && grpc === undefined) complain(context, ['path'], 'is missing');
  })
  .transform(({ path = '/grpc.health.v1.Health/Check', grpc, ...rest }) => ({ ...rest, path, service: grpc }));

function pathWithQuery(value: string): string {
  return /^\/[!-~]*$/.test(value) ? value : reject('must start with a slash and hold no spaces, such as /ping');
}

const hostHeader = scalar({ title: 'client, upstream or a name', type: 'string' }, (value) => {
  if (/^(client|upstream)$/i.test(value)) return value.toLowerCase();
  return HOST.test(value) ? value : reject('must be client, upstream or a host name');
});

const sticky = z.union([
  scalar({ title: 'true or key', type: ['string', 'boolean'] }, (value) =>
    isYes(value) ? ('cookie' as const) : isNo(value) ? undefined : [parseKeyPart(value)],
  ),
  z.array(keyPart).min(1, 'is empty; give a value or remove the setting'),
]);

const upstreamSection = section('in an upstream', {
  url: some(target).describe('Its targets: `http://`, `https://` or `unix:`. A path in the URL goes before each path.'),
  sticky: sticky.optional().describe('Keeps a browser on one target by a cookie, or each value of a key by its hash.'),
  host_header: hostHeader.optional().describe('The Host that it gets. By default `client`, but `upstream` for https.'),
  tls: clientTls.optional().describe('For https targets.'),
  timeout: timeout.optional().describe('How long to wait for it.'),
  retries: count(0, 10).prefault(1).describe('Further tries after a failed connect, or of a request safe to repeat.'),
  health: health.optional().describe('Active checks.'),
  lenient: flag.prefault(false).describe('Accept replies that bend HTTP, at some cost in speed.'),
  http2: flag.prefault(false).describe('Speak HTTP/2 to it, with TLS or without. gRPC needs this.'),
  chunked: flag.prefault(true).describe('With `false`, a request body is always sent with its length.'),
  protect: protect.optional().describe('A fair queue in front of the whole upstream.'),
})
  .superRefine(({ url, protect, http2, lenient, health }, context) => {
    if (http2 && lenient) complain(context, ['lenient'], 'is only for HTTP/1.1');
    if (!http2 && health?.service !== undefined) complain(context, ['health', 'grpc'], 'needs http2: true');
    if (protect && !protect.rate && !protect.concurrency && !url.some(isCapped))
      complain(context, ['protect'], 'give rate, concurrency or both');
    if (url.every(({ weight }) => weight === 0)) complain(context, ['url'], 'some target needs a weight above 0');
    if (new Set(url.map((target) => target.url)).size < url.length) complain(context, ['url'], 'a URL is repeated');
  })
  .meta({ id: 'Upstream', description: 'A service that Weir forwards to.' });

/** The caps of its targets need a queue, and are a bound on the whole if it has no other. */
export const upstream = upstreamSection.transform((settings) => {
  if (!settings.url.some(isCapped)) return settings;
  const { concurrency = { min: MAX_SLOTS, max: MAX_SLOTS }, ...rest } = settings.protect ?? protect.parse({});
  return { ...settings, protect: { ...rest, concurrency } };
});

/** The upstream that a route's bare URL stands for. */
export function upstreamAt(url: TargetSettings): UpstreamSettings {
  return { url: [url], retries: 1, lenient: false, http2: false, chunked: true };
}

export type UpstreamSettings = z.output<typeof upstreamSection>;
export type ClientTlsSettings = z.output<typeof clientTls>;
export type Protection = z.output<typeof protect>;
export type Timeouts = Required<z.output<typeof timeout>>;
