import { digest } from '../../util/text.js';
import { unknownWord, type Finding, type Step } from '../diagnostics/diagnostics.js';
import type { Answer, ErrorPages, Limit, Route, Upstream } from '../model.js';
import type { ConfigFiles } from './files.js';
import { resolveAnswer, resolveErrorPages } from './resolve-answers.js';
import { showsIdentity } from './resolve-identity.js';
import { fingerprint, type Clause } from '../schema/conditions.js';
import type { KeyPart } from '../../keys/sources.js';
import type { LimitSettings } from '../schema/limits.js';
import { ALTERNATIVES, type HeaderEdits, type RouteSettings } from '../schema/routes.js';
import type { TargetSettings } from '../schema/targets.js';
import { keysIn, type Template } from '../schema/templates.js';
import { DEFAULT_TIMEOUTS } from '../schema/upstreams.js';

const NO_EDITS: HeaderEdits = new Map();
const NO_UPGRADES: readonly string[] = [];

/** What routes may refer to, and inherit. */
export interface Surroundings {
  limits: ReadonlyMap<string, Limit>;
  upstreamFor: (reference: string | TargetSettings, path: Step[]) => Upstream;
  errorPages: ErrorPages;
  files: ConfigFiles;
}

/** Turns each route as written into a whole Route: defaults merged in, names followed, the parts checked together. */
export class RouteResolver {
  readonly inlineLimits: Limit[] = [];
  private readonly defaultLimits: Limit[];
  private readonly defaultAnswer: Answer | undefined;
  private readonly defaultPages: ErrorPages;
  private readonly names = new Map<string, number>();

  constructor(
    private readonly defaults: RouteSettings,
    private readonly surroundings: Surroundings,
    private readonly findings: Finding[],
  ) {
    // No route can have this name, so none shares counters with the limits written here.
    this.names.set('defaults', 1);
    this.defaultLimits = this.limitsOf(defaults, 'defaults', ['defaults']);
    const { errorPages, files } = surroundings;
    this.defaultAnswer = resolveAnswer(defaults, ['defaults'], files);
    this.defaultPages = resolveErrorPages(errorPages, defaults.error_pages, ['defaults'], files);
  }

  resolve(own: RouteSettings, index: number): Route | undefined {
    const { defaults } = this;
    const origin = ['routes', index];
    const settings = { ...defaults, ...own };
    const { upstreamFor, files } = this.surroundings;
    for (const [one, other] of ALTERNATIVES) {
      if (own[one] !== undefined && own[other] === undefined) settings[other] = undefined;
      if (own[other] !== undefined && own[one] === undefined) settings[one] = undefined;
    }
    const answer = (own.redirect ?? own.respond) === undefined ? this.defaultAnswer : resolveAnswer(own, origin, files);
    const upstream = settings.upstream
      ? upstreamFor(settings.upstream, own.upstream ? origin : ['defaults'])
      : undefined;
    if (!upstream && !answer) return void this.findings.push({ path: [...origin, 'upstream'], message: 'is missing' });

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
      answer,
      error_pages: resolveErrorPages(this.defaultPages, own.error_pages, origin, files),
      upgrades: settings.upgrades ?? NO_UPGRADES,
      replace_prefix: settings.replace_prefix,
      rewrite: settings.rewrite,
      limits: [...new Set([...inherited, ...this.limitsOf(own, name, origin)])],
      deny: given(defaults.deny, own.deny),
      allow: given(defaults.allow, own.allow),
      auth: settings.auth ?? 'optional',
      isPersonal:
        settings.auth === 'required' || showsIdentity([defaults, own].flatMap(templatesOf).flatMap(([, all]) => all)),
      cors: settings.cors || undefined,
      cost: settings.cost ?? 1,
      priority: settings.priority,
      max_wait: settings.max_wait ?? upstream?.protect?.max_wait ?? 0,
      max_slots: settings.max_slots,
      max_body: settings.max_body ?? Infinity,
      stream: settings.stream ?? false,
      timeout: { ...(upstream?.timeout ?? DEFAULT_TIMEOUTS), ...defaults.timeout, ...own.timeout },
      request_headers: mergeEdits(defaults.request_headers, own.request_headers),
      response_headers: mergeEdits(defaults.response_headers, own.response_headers),
    };
    for (const [setting, message] of misfits(route, own, settings))
      this.findings.push({ path: [...origin, setting], message });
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
      if (typeof written === 'string') return this.surroundings.limits.get(written)!;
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

function given(...conditions: (Clause[] | undefined)[]): Clause[][] {
  return conditions.filter((clauses): clauses is Clause[] => Boolean(clauses?.length));
}

/** Every template of some settings, by the setting that has it. */
export function templatesOf(settings: RouteSettings): [setting: string, templates: Template[]][] {
  const { request_headers, response_headers, rewrite, redirect, respond } = settings;
  const { headers, body } = respond || {};
  const all = {
    request_headers: [...(request_headers?.values() ?? [])],
    response_headers: [...(response_headers?.values() ?? [])],
    rewrite: [rewrite],
    redirect: [redirect?.to],
    respond: [...(headers?.values() ?? []), body],
  };
  return Object.entries(all).map(([setting, templates]) => [setting, templates.filter((each) => !!each)]);
}

/** @param merged its own settings over the defaults */
function* misfits(
  route: Route,
  own: RouteSettings,
  merged: RouteSettings,
): Generator<[setting: string, message: string]> {
  if (route.pattern.kind === 'regex' && route.replace_prefix) {
    yield ['replace_prefix', 'a regex has no prefix to replace; use rewrite, or path or exact'];
  }
  for (const setting of ['priority', 'max_wait', 'max_slots'] as const) {
    const { upstream } = route;
    if (own[setting] === undefined || upstream?.protect) continue;
    yield [
      setting,
      `has no effect, as ${upstream ? `upstream ${upstream.name} has no protect` : 'it has no upstream'}`,
    ];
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
  // A header from `defaults` may serve routes with and without the param. A URL cannot do without it.
  const templates = templatesOf({ ...own, rewrite: merged.rewrite, redirect: merged.redirect });
  const uses: [string, KeyPart[]][] = [
    // A named limit may serve routes with and without the param, as if_missing provides.
    ['limits', route.limits.filter(({ origin }) => origin[0] === 'routes').flatMap(({ key }) => key)],
    ...templates.map(([setting, all]): [string, KeyPart[]] => [setting, keysIn(all)]),
  ];
  for (const [setting, parts] of uses) {
    for (const { source, name } of parts) {
      if (source !== 'param' || paramsOf(route).includes(name)) continue;
      yield [setting, unknownWord('path parameter', name, paramsOf(route))];
    }
  }
}

function paramsOf({ pattern }: Route): string[] {
  if (pattern.kind !== 'regex') return Array.from(pattern.path.matchAll(/\/:([^/]+)/g), (match) => match[1]!);
  // The empty alternative always matches, and the match then lists every group.
  const { length, groups } = new RegExp(`|${pattern.regex.source}`).exec('')!;
  return [...Object.keys(groups ?? {}), ...Array.from({ length: length - 1 }, (_, i) => String(i + 1))];
}
