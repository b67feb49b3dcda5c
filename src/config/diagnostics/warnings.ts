import { LinearRegex } from '../../util/linear-regex.js';
import { segmentsOf, toWire } from '../../http/paths.js';
import { listed } from '../../util/text.js';
import { formatDuration } from '../../util/units.js';
import type { Finding } from './diagnostics.js';
import type { Config, Limit, Route } from '../model.js';
import { fingerprint } from '../schema/conditions.js';
import { DEFAULT_QUEUE } from '../schema/upstreams.js';

/** What is valid but probably not what was meant. */
export function warningsOf(config: Config): Finding[] {
  return [
    ...unreachableRoutes(config.routes),
    ...unused(config),
    ...overlongQueues(config),
    ...evadableRoutes(config.routes),
  ];
}

function* unreachableRoutes(routes: readonly Route[]): Generator<Finding> {
  // Routes that tie on everything but file order, with the first to claim each method.
  const claims = new Map<string, Route>();
  const catchAlls = routes.flatMap((route) => {
    const { pattern, methods, when } = route;
    return pattern.kind === 'regex' && !methods && !when ? { route, regex: new LinearRegex(pattern.regex) } : [];
  });
  for (const route of routes) {
    const rivals: (Route | undefined)[] = [];
    for (const host of route.host ?? ['']) {
      const cover = catchAlls.find(
        (other) => (other.route.host ?? ['']).includes(host) && covers(other.regex, route),
      )?.route;
      for (const clause of route.when ?? [undefined]) {
        for (const method of route.methods ?? ['']) {
          const id = [host, shapeOf(route), clause && fingerprint(clause), method].join(' ');
          const earlier = claims.get(id);
          rivals.push(cover ?? (earlier === route ? undefined : earlier));
          if (!earlier) claims.set(id, route);
        }
      }
    }
    if (rivals.includes(undefined)) continue;
    yield { path: route.origin, message: `is never reached: route "${rivals[0]!.name}" takes all its requests` };
  }
}

function shapeOf({ pattern, strict_path }: Route): string {
  if (pattern.kind === 'regex') return `regex ${strict_path} ${pattern.regex.source}`;
  if (strict_path) return `strict ${pattern.kind} ${pattern.path}`;
  const steps = segmentsOf(toWire(pattern.path)).map((step) => (step.startsWith(':') ? ':' : step.toLowerCase()));
  return `${pattern.kind} ${steps.join('/')}`;
}

/** Whether a regex route, which outranks every prefix, seems to match all that a prefix route does. */
function covers(regex: LinearRegex, route: Route): boolean {
  if (route.pattern.kind !== 'path') return false;
  const base = route.pattern.path.replace(/\/$/, '');
  return [base || '/', `${base}/0`, `${base}/a-z/.~`].every((path) => regex.test(path));
}

function* unused({ routes, limits, upstreams }: Config): Generator<Finding> {
  const used = new Set<object>(routes.flatMap((route) => [route.upstream, ...route.limits]));
  for (const limit of limits) if (!used.has(limit)) yield { path: limit.origin, message: 'no route uses this limit' };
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
    longestWaits.set(upstream.name, Math.max(max_wait, longestWaits.get(upstream.name) ?? 0));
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
    const isChosen = (source: string): boolean =>
      ['header', 'query', 'cookie', 'param'].includes(source) ||
      (source === 'path' && route.pattern.kind !== 'exact') ||
      (source === 'host' && (route.host?.some((host) => host.startsWith('*')) ?? true));
    const chosenParts = ({ key }: Limit): string[] =>
      key.flatMap(({ source, written }) => (isChosen(source) ? written : []));
    const parts = route.limits.filter(({ dry_run }) => !dry_run).map(chosenParts);
    if (parts.length === 0 || parts.some((chosen) => chosen.length === 0)) continue;
    const names = listed([...new Set(parts.flat())], 'or');
    yield {
      path: route.origin,
      message: `a client gets a fresh allowance by changing ${names}; add a limit by client or ip`,
    };
  }
}
