import { domainToASCII } from 'node:url';
import { z } from 'zod';
import { errorPages, redirect, respond } from './answers.js';
import { condition, conditions } from './conditions.js';
import { cors } from './cors.js';
import { method, path, regex, settableHeaderName } from './http.js';
import { limit } from './limits.js';
import {
  choice,
  complain,
  count,
  duration,
  flag,
  many,
  named,
  reject,
  scalar,
  section,
  size,
  some,
  text,
} from './parts.js';
import { MAX_SLOTS, parseTarget } from './targets.js';
import { headerTemplate, pathTemplate } from './templates.js';
import { timeout } from './upstreams.js';

export const priority = choice('high', 'normal', 'low');

const host = scalar({ title: 'host name', type: 'string' }, (written) => {
  const value = written.trim().replace(/\.$/, '');
  if (value.includes('/')) reject('give the host name alone, with no scheme or path');
  if (/:\d+$/.test(value)) reject('give the host name alone; ports are ignored in matching');
  const wildcard = value.startsWith('*.') ? '*.' : '';
  const name = domainToASCII(value.slice(wildcard.length));
  if (!/^[\w.:[\]-]+$/.test(name)) reject('write a host like api.example.com or "*.example.com", or leave it out');
  return wildcard + name;
});

/** A URL has a colon, which a name cannot have. */
export const looksLikeUrl = (value: string): boolean => value.includes(':');

const upstreamOrUrl = scalar({ title: 'name or URL', type: 'string' }, (value) =>
  looksLikeUrl(value) ? parseTarget(value) : value,
);

const headerEdits = named(z.union([z.null(), headerTemplate]), settableHeaderName);

const protocol = scalar({ title: 'protocol', type: 'string' }, (written) => {
  const value = written.trim().toLowerCase();
  if (!/^[\w.+-]+(\/[\w.+-]+)?$/.test(value)) reject('write a protocol as its Upgrade header does, such as SPDY/3.1');
  const isHttp = /^(h2c?|http|tls)(\/|$)/.test(value);
  return isHttp ? reject('the requests inside such a tunnel would escape every route and limit') : value;
});

const prefix = scalar({ title: 'path', type: 'string' }, (value) => {
  if (!value.startsWith('/') || /[?#]/.test(value)) reject('must be a path, such as / or /v2');
  return value.replace(/[^!-~]+/g, encodeURIComponent);
});

/** What `defaults` may set. None has a default here, so that a setting that a route leaves out can be inherited. */
const inheritable = {
  host: some(host).optional().describe('Host names, each exact or like `"*.example.com"`.'),
  methods: some(method).optional().describe('Methods. GET includes HEAD.'),
  when: condition.optional().describe('The route matches only if this holds.'),
  strict_path: flag.optional().describe('Letter case and a final slash matter in matching. By default they do not.'),
  upstream: upstreamOrUrl.optional().describe('The name of an upstream, or a URL.'),
  replace_prefix: prefix
    .optional()
    .describe('Sent to the upstream in place of the part that `path` or `exact` matched.'),
  rewrite: pathTemplate.optional().describe('The path that the upstream gets, such as `/items/{1}`.'),
  redirect: redirect.optional().describe("Answers with a redirect, such as `'https://{host}{uri}'`."),
  respond: respond.optional().describe("Answers in the upstream's place. `false` exempts a route from the default's."),
  error_pages: errorPages.optional().describe('Added to the top-level `error_pages`.'),
  upgrades: many(protocol).optional().describe('Protocols besides WebSocket to which a request may upgrade.'),
  limits: many(z.union([text, limit]))
    .optional()
    .describe('Names of limits, or limits written in place.'),
  skip_limits: many(text).optional().describe('Names of default limits that do not apply.'),
  deny: conditions.optional().describe('Requests that get 403.'),
  allow: condition.optional().describe('All other requests get 403.'),
  auth: choice('optional', 'required')
    .optional()
    .describe('If `required`, a request that proves no consumer gets 401.'),
  cors: cors.optional().describe('Which web pages may call the route.'),
  cost: count(1, 1e9).optional().describe('Tokens, and turns of `protect.rate`, that a request takes. By default 1.'),
  priority: priority.optional().describe("Its place in the upstream's queue. By default the tier's, else normal."),
  max_wait: duration.optional().describe("In place of the upstream's `protect.max_wait`."),
  max_slots: count(1, MAX_SLOTS)
    .optional()
    .describe("The most of this route's requests that a protected upstream has at once. The rest queue."),
  stream: flag
    .optional()
    .describe('Its requests are long polls or other subscriptions: no slot, no `timeout.read`, no buffering.'),
  timeout: timeout.optional().describe("In place of the upstream's."),
  max_body: size.optional().describe('A larger request body gets 413. By default there is no limit.'),
  request_headers: headerEdits.optional().describe('Headers to set for the upstream; `null` removes one.'),
  response_headers: headerEdits.optional().describe('Headers to set for the client; `null` removes one.'),
};

/** Of each pair, a route has at most one. Its own replaces the other in `defaults`. */
export const ALTERNATIVES = [
  ['replace_prefix', 'rewrite'],
  ['redirect', 'respond'],
] as const;

function allowOneOf<Name extends string>(
  groups: readonly (readonly Name[])[],
): (settings: Partial<Record<Name, unknown>>, context: z.RefinementCtx) => void {
  return (settings, context) => {
    for (const names of groups) {
      const [first, second] = names.filter((name) => settings[name]);
      if (second) complain(context, [second], `give ${first} or ${second}, not both`);
    }
  };
}

export const defaults = section('in a route', inheritable).superRefine(allowOneOf(ALTERNATIVES)).meta({
  id: 'Defaults',
  description:
    "Any route setting but `name`, `path`, `exact` and `regex`. Its `limits`, `deny` and `allow` apply as well as each route's own, and its headers, timeouts and error pages are merged with them.",
});

export const route = section('in a route', {
  name: text.optional().describe('For logs and metrics. By default it is made from what the route matches.'),
  path: path.optional().describe('A prefix of whole segments; `:name` matches one segment. By default `/`.'),
  exact: path.optional().describe('The whole path, in place of `path`.'),
  regex: regex.optional().describe('A pattern for the decoded path, in place of `path`. Named groups are params.'),
  ...inheritable,
})
  .superRefine(allowOneOf([['path', 'exact', 'regex'], ...ALTERNATIVES]))
  .meta({ id: 'Route', description: 'Which requests go where, and under which limits.' });

export type RouteSettings = z.output<typeof route>;
export type Priority = z.output<typeof priority>;
export type HeaderEdits = z.output<typeof headerEdits>;
