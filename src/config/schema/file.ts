import { z } from 'zod';
import { errorPages } from './answers.js';
import { headerName, ipRange } from './http.js';
import { auth, consumer, tier } from './identity.js';
import { limit } from './limits.js';
import { choice, count, givenName, many, named, positiveDuration, section, some, text } from './parts.js';
import { redis } from './redis.js';
import { defaults, route } from './routes.js';
import { accessLog, admin, clients, listen, shutdown, workers } from './server.js';
import { upstream } from './upstreams.js';

export const fileSchema = section('at the top level', {
  include: many(text).optional().describe("More config files. Each may be a pattern, such as `'sites/*.yaml'`."),
  listen: listen.prefault(8080).describe('Where clients connect.'),
  admin: admin
    .prefault('127.0.0.1:9901')
    .describe('Where metrics, health checks, the API and the dashboard are served.'),
  workers: workers.prefault(1).describe('Processes that serve requests. They share every limit and `protect`.'),
  trusted_proxies: many(ipRange).prefault([]).describe("Peers whose word on the client's address is believed."),
  client_ip_header: headerName.prefault('X-Forwarded-For').describe("Where a trusted proxy puts the client's address."),
  ipv6_prefix: count(1, 128).prefault(64).describe('IPv6 addresses that share this many bits are one client.'),
  rate_limit_headers: choice('x-ratelimit', 'ietf', 'both', 'none')
    .prefault('x-ratelimit')
    .describe('Which headers tell clients of their allowance.'),
  access_log: accessLog.prefault('stdout').describe('Where the line for each request goes.'),
  state_dir: text.prefault('.weir').describe('Where counts are saved. Like every path, it is relative to the file.'),
  keep_alive: positiveDuration.prefault('75s').describe('How long an idle client connection stays open.'),
  clients: clients.prefault({}).describe('Bounds on connections.'),
  shutdown: shutdown.prefault({}).describe('How Weir drains.'),
  redis: redis.optional().describe('Without it, counters live in this instance.'),
  upstreams: named(upstream, givenName).prefault({}).describe('Services, by name.'),
  limits: named(limit, givenName)
    .prefault({})
    .describe('Limits, by name. Each is one set of counters for all its routes.'),
  auth: auth.prefault({}).describe('Where API keys are, and how tokens are verified.'),
  tiers: named(tier, givenName).prefault({}).describe('Classes of consumers, by name.'),
  consumers: named(consumer, z.string().min(1)).prefault({}).describe('Known clients, by name.'),
  error_pages: errorPages
    .optional()
    .describe("HTML files that browsers get for Weir's own errors, by status, or by `4xx` and `5xx`."),
  defaults: defaults.nullish().describe('Settings for every route.'),
  routes: some(route).describe('The most specific route wins, whatever the order.'),
});

export type FileSettings = z.output<typeof fileSchema>;
