import { digest } from '../../util/text.js';
import { unknownWord, type Finding, type Step } from '../diagnostics/diagnostics.js';
import type { Limit, Route, Upstream } from '../model.js';
import { identityHeadersOf } from './resolve-identity.js';
import { fingerprint } from '../schema/conditions.js';
import type { KeyPart } from '../../keys/sources.js';
import type { LimitSettings } from '../schema/limits.js';
import type { HeaderEdits, RouteSettings } from '../schema/routes.js';
import type { TargetAddress } from '../schema/upstreams.js';

const NO_EDITS: HeaderEdits = new Map();

/** Turns each route as written into a whole Route: defaults merged in, names followed, the parts checked together. */
export class RouteResolver {
  readonly inlineLimits: Limit[] = [];
  private readonly defaultLimits: Limit[];
  private readonly names = new Map<string, number>();

  constructor(
    private readonly defaults: RouteSettings,
    private readonly namedLimits: ReadonlyMap<string, Limit>,
    private readonly upstreamFor: (reference: string | TargetAddress) => Upstream,
    private readonly findings: Finding[],
  ) {
    // No route can have this name, so none shares counters with the limits written here.
    this.names.set('defaults', 1);
    this.defaultLimits = this.limitsOf(defaults, 'defaults', ['defaults']);
  }

  resolve(own: RouteSettings, index: number): Route | undefined {
    const { defaults } = this;
    const origin = ['routes', index];
    const settings = { ...defaults, ...own };
    if (!settings.upstream) return void this.findings.push({ path: [...origin, 'upstream'], message: 'is missing' });

    const upstream = this.upstreamFor(settings.upstream);
    const name = this.nameFor(settings, origin);
    const skipped = settings.skip_limits ?? [];
    const inherited = this.defaultLimits.filter((limit) => !skipped.includes(limit.name));
    const route: Route = {
      name,
      origin,
      host: settings.host,
      pattern: own.regex
        ? { kind: 'regex', regex: own.regex }
        : { kind: own.exact ? 'exact' : 'path', path: own.exact ?? own.path ?? '/' },
      methods: settings.methods,
      when: settings.when,
      strict_path: settings.strict_path ?? false,
      upstream,
      replace_prefix: settings.replace_prefix,
      limits: [...new Set([...inherited, ...this.limitsOf(own, name, origin)])],
      deny: [...(defaults.deny ?? []), ...(own.deny ?? [])],
      auth: settings.auth ?? 'optional',
      isPersonal:
        settings.auth === 'required' ||
        [defaults, own].some((each) => identityHeadersOf(each.request_headers, each.response_headers).length > 0),
      cors: settings.cors || undefined,
      cost: settings.cost ?? 1,
      priority: settings.priority,
      max_wait: settings.max_wait ?? upstream.protect?.max_wait ?? 0,
      max_slots: settings.max_slots,
      max_body: settings.max_body ?? Infinity,
      stream: settings.stream ?? false,
      timeout: { ...upstream.timeout, ...defaults.timeout, ...own.timeout },
      request_headers: mergeEdits(defaults.request_headers, own.request_headers),
      response_headers: mergeEdits(defaults.response_headers, own.response_headers),
    };
    for (const [setting, message] of misfits(route, own)) this.findings.push({ path: [...origin, setting], message });
    return route;
  }

  private nameFor(settings: RouteSettings, origin: Step[]): string {
    const name = settings.name ?? derivedName(settings);
    const uses = (this.names.get(name) ?? 0) + 1;
    this.names.set(name, uses);
    if (uses === 1) return name;
    if (settings.name) this.findings.push({ path: [...origin, 'name'], message: `the name "${name}" is taken` });
    return `${name} (${uses})`;
  }

  private limitsOf(settings: RouteSettings, owner: string, origin: Step[]): Limit[] {
    const ids = new Set<string>();
    return (settings.limits ?? []).map((written, index) => {
      if (typeof written === 'string') return this.namedLimits.get(written)!;
      let id = inlineId(owner, written);
      while (ids.has(id)) id += '+';
      ids.add(id);
      const limit = { ...written, id, name: `limit ${index + 1} of ${owner}`, origin: [...origin, 'limits', index] };
      this.inlineLimits.push(limit);
      return limit;
    });
  }
}

/** Independent of the limit's figures and of its place in the list, so that a reload keeps its counters. */
function inlineId(owner: string, { algorithm, key, rate }: LimitSettings): string {
  return digest(JSON.stringify([owner, algorithm, key.map(({ source, name }) => [source, name]), rate?.period]));
}

/** Independent of the route's place in the file. */
function derivedName({ methods, host, path, exact, regex, when }: RouteSettings): string {
  const pattern = regex ? `~${regex.source}` : exact ? `=${exact}` : (path ?? '/');
  const condition = when && fingerprint(when).slice(0, 5);
  return [methods?.join(','), (host?.join(',') ?? '') + pattern, condition].filter(Boolean).join(' ');
}

function mergeEdits(inherited: HeaderEdits | undefined, own: HeaderEdits | undefined): HeaderEdits {
  if (!inherited || !own) return inherited ?? own ?? NO_EDITS;
  const overridden = new Set([...own.keys()].map((name) => name.toLowerCase()));
  return new Map([...[...inherited].filter(([name]) => !overridden.has(name.toLowerCase())), ...own]);
}

function* misfits(route: Route, own: RouteSettings): Generator<[setting: string, message: string]> {
  if (route.pattern.kind === 'regex' && route.replace_prefix) {
    yield ['replace_prefix', 'a regex has no prefix to replace; use path or exact'];
  }
  for (const setting of ['priority', 'max_wait', 'max_slots'] as const) {
    if (own[setting] === undefined || route.upstream.protect) continue;
    yield [setting, `has no effect, as upstream ${route.upstream.name} has no protect`];
  }
  for (const limit of route.limits) {
    // A leaky bucket takes any cost, as that many turns; concurrency counts requests.
    if (limit.algorithm === 'leaky_bucket' || limit.algorithm === 'concurrency') continue;
    const rules = [limit.rule, ...limit.tiers.values()];
    const room = Math.floor(
      Math.min(...rules.map((rule) => (rule === 'unlimited' ? Infinity : rule.capacity))) / limit.shards,
    );
    if (route.cost > room)
      yield [
        'cost',
        `a cost of ${route.cost} never fits "${limit.name}", which holds ${room}${limit.shards > 1 ? ' in a shard' : ''}`,
      ];
  }
  const sources = (edits: HeaderEdits): KeyPart[] =>
    [...edits.values()].flatMap((edit) => (edit && typeof edit === 'object' ? edit.from : []));
  const uses: [string, KeyPart[]][] = [
    // A named limit may serve routes with and without the param, as if_missing provides.
    ['limits', route.limits.filter(({ origin }) => origin[0] === 'routes').flatMap(({ key }) => key)],
    ['request_headers', sources(own.request_headers ?? NO_EDITS)],
    ['response_headers', sources(own.response_headers ?? NO_EDITS)],
  ];
  for (const [setting, parts] of uses) {
    for (const { source, name } of parts) {
      if (source !== 'param' || paramsOf(route).includes(name)) continue;
      yield [setting, unknownWord('path parameter', name, paramsOf(route))];
    }
  }
}

function paramsOf({ pattern }: Route): string[] {
  const found =
    pattern.kind === 'regex' ? pattern.regex.source.matchAll(/\(\?<(\w+)>/g) : pattern.path.matchAll(/\/:([^/]+)/g);
  return Array.from(found, (match) => match[1]!);
}
