import { SOURCES } from '../../keys/sources.js';
import { listed } from '../../util/text.js';
import { formatDuration } from '../../util/units.js';
import type { Finding } from './diagnostics.js';
import type { Config, Limit, Route } from '../model.js';
import { unknownPlaceholder, type Template } from '../schema/templates.js';
import { DEFAULT_QUEUE } from '../schema/upstreams.js';

/** What is valid but probably not what was meant. */
export function warningsOf(config: Config): Finding[] {
  return [...unused(config), ...overlongQueues(config), ...evadableRoutes(config.routes), ...strays(config.routes)];
}

function* strays(routes: readonly Route[]): Generator<Finding> {
  // Many routes may inherit one.
  const seen = new Set<Template>();
  for (const { request_headers, response_headers, answer, origin } of routes) {
    const headers = [request_headers, response_headers, answer?.headers ?? []].flatMap((edits) => [...edits.values()]);
    for (const template of [...headers, answer?.body]) {
      const word = template?.strays[0];
      if (!word || seen.has(template)) continue;
      seen.add(template);
      yield {
        path: origin,
        message: `{${word}} stays text, which {{${word}}} would make plain: ${unknownPlaceholder(word)}`,
      };
    }
  }
}

function* unused({ routes, limits, upstreams, listen, trusted_proxies }: Config): Generator<Finding> {
  for (const [index, { proxy_protocol }] of trusted_proxies.length === 0 ? listen.entries() : []) {
    const message = 'its addresses are ignored, as trusted_proxies is empty; add your load balancer there';
    if (proxy_protocol) yield { path: ['listen', index, 'proxy_protocol'], message };
  }
  const used = new Set<object | undefined>(routes.flatMap((route) => [route.upstream, ...route.limits]));
  for (const limit of limits) if (!used.has(limit)) yield { path: limit.origin, message: 'no route uses this limit' };
  for (const { max_slots = 0, stream, upstream, origin } of routes) {
    const slots = upstream?.protect?.concurrency?.max ?? Infinity;
    if (max_slots >= slots && !stream)
      yield { path: [...origin, 'max_slots'], message: `has no effect, as the upstream's concurrency is ${slots}` };
  }
  for (const upstream of upstreams) {
    if (upstream.tls && !upstream.url.some(({ secure }) => secure)) {
      yield { path: ['upstreams', upstream.name, 'tls'], message: 'has no effect, as no url is https' };
    }
    if (!used.has(upstream)) yield { path: ['upstreams', upstream.name], message: 'no route uses this upstream' };
  }
}

function* overlongQueues({ limits, upstreams, routes }: Config): Generator<Finding> {
  const message = (reach: number, maxWait: number): string =>
    `only ${reach} can start within max_wait (${formatDuration(maxWait)}), so the queue never grows longer than that`;
  for (const { rule, queue, origin } of limits) {
    if (rule.kind !== 'bucket' || !queue) continue;
    const reach = Math.floor(rule.maxWait / rule.interval + 1e-6);
    if (queue > reach) yield { path: [...origin, 'queue'], message: message(reach, rule.maxWait) };
  }
  const longestWaits = new Map<string, number>();
  for (const { upstream, max_wait } of routes) {
    if (upstream) longestWaits.set(upstream.name, Math.max(max_wait, longestWaits.get(upstream.name) ?? 0));
  }
  for (const { name, protect } of upstreams) {
    if (!protect?.rate || protect.queue === DEFAULT_QUEUE) continue;
    const maxWait = longestWaits.get(name) ?? protect.max_wait;
    const reach = Math.floor((maxWait * protect.rate.count) / protect.rate.period + 1e-6);
    if (protect.queue > reach)
      yield { path: ['upstreams', name, 'protect', 'queue'], message: message(reach, maxWait) };
  }
}

function* evadableRoutes(routes: readonly Route[]): Generator<Finding> {
  for (const route of routes) {
    const exact = {
      path: route.pattern.kind === 'exact',
      host: route.host?.every((host) => !host.startsWith('*')) ?? false,
    };
    const chosenParts = ({ key }: Limit): string[] =>
      key.flatMap(({ source, written }) => (SOURCES[source].isChosen?.(exact) ? written : []));
    const parts = route.limits.filter(({ dry_run }) => !dry_run).map(chosenParts);
    if (parts.length === 0 || parts.some((chosen) => chosen.length === 0)) continue;
    const names = listed([...new Set(parts.flat())], 'or');
    yield {
      path: route.origin,
      message: `a client gets a fresh allowance by changing ${names}; add a limit by client or ip`,
    };
  }
}
