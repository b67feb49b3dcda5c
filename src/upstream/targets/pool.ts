import { isDeepStrictEqual } from 'node:util';
import type { Upstream } from '../../config/model.js';
import { isCapped, slotsOf } from '../../config/schema/targets.js';
import type { Service } from '../../protect/service.js';
import type { RoutedRequest } from '../../routing/routed-request.js';
import { RetryBudget } from '../retries.js';
import { CookieAffinity, KeyAffinity, TargetTokens, type Affinity } from './affinity.js';
import { endpointsOf } from './endpoints.js';
import type { Name } from './names.js';
import { Target, type TargetEnvironment, type TargetOwner } from './target.js';

/** The targets of one upstream, and the choice between them. */
export class Pool implements TargetOwner {
  targets: Target[] = [];
  /** Whether any target has a `concurrency` of its own. */
  isCapped = false;
  readonly retryBudget = new RetryBudget();
  private secret = '';
  private knownTokens: TargetTokens | undefined;
  /** The `turnAt` of the target that was last picked. */
  private virtualTime = 0;

  constructor(
    public upstream: Upstream,
    readonly service: Service,
    private readonly environment: TargetEnvironment,
  ) {}

  get tokens(): TargetTokens {
    return (this.knownTokens ??= new TargetTokens(this, this.secret));
  }

  /** How many targets share the requests at the moment. */
  get targetsInUse(): number {
    return this.inUse.length;
  }

  /** A target keeps its connections and health unless the way to reach it has changed. */
  configure(upstream: Upstream, secret = ''): void {
    const wayOf = ({ lenient, http2, tls }: Upstream): unknown => [lenient, http2, tls];
    const isSameWay = isDeepStrictEqual(wayOf(upstream), wayOf(this.upstream));
    this.upstream = upstream;
    this.secret = secret;
    this.isCapped = upstream.url.some(isCapped);
    this.rebuild(isSameWay);
  }

  nameChanged(name: Name): void {
    if (this.targets.some((target) => target.name === name)) this.rebuild(true);
  }

  affinityOf(routed: RoutedRequest): Affinity | undefined {
    const { sticky } = this.upstream;
    return sticky && (sticky === 'cookie' ? new CookieAffinity(this, routed) : new KeyAffinity(this, sticky, routed));
  }

  /** The best of the targets that are neither down nor paused for these words. */
  pick(words: readonly number[] | undefined, avoid?: readonly Target[]): Target | undefined {
    const { availability } = this.service;
    if (!avoid && !availability.hasPauses) return this.best(isUp);
    return this.best(
      (target) => target.isUp && !avoid?.includes(target) && availability.isAvailable(target.settings.url, words),
    );
  }

  /** The target for a request that is to try whether the pause of `url` is over. */
  probed(url: string | undefined): Target | undefined {
    return url === undefined ? undefined : this.best((target) => target.isUp && target.settings.url === url);
  }

  /** Of the fit targets in the lowest tier, the one with the fewest requests for its weight. Equals take turns by weight. */
  best(isFit: (target: Target) => boolean): Target | undefined {
    let best: Target | undefined;
    for (const target of this.targets) if (isFit(target) && (!best || outranks(target, best))) best = target;
    if (!best) return undefined;
    // One that has been passed over for long does not get all those turns back.
    this.virtualTime = Math.max(this.virtualTime, best.turnAt);
    best.turnAt = this.virtualTime + 1 / best.weight;
    return best;
  }

  isLast(target: Target): boolean {
    return this.targets.every((other) => other === target || !other.isUp);
  }

  /** Tells the upstream's queue what can be reached, and how much that can take. */
  healthChanged(): void {
    const { service, targets, upstream } = this;
    const reachable = new Set(targets.flatMap(({ isUp, settings }) => (isUp ? settings.url : [])));
    for (const { url } of upstream.url) service.availability.setUp(url, reachable.has(url));
    if (!this.isCapped) return;
    // A sticky request has its target's slot before it asks for the upstream's.
    service.limitTo(upstream.sticky ? Infinity : slotsOf(this.inUse.map(({ settings }) => settings)));
    for (const target of targets) if (target.isLost) target.gate?.refuseWaiting('upstream_down');
  }

  /** Closes idle connections, so that no target has more than `count` in all. */
  keepAtMost(count: number): void {
    for (const target of this.targets) target.keepAtMost(count);
  }

  /** Requests that still wait for it go on to its targets. */
  close(): void {
    for (const target of this.targets) target.close();
  }

  private get inUse(): Target[] {
    const up = this.targets.filter(isUp);
    const lowest = Math.min(...up.map(({ tier }) => tier));
    return up.filter(({ tier }) => tier === lowest);
  }

  private rebuild(keepsTargets: boolean): void {
    const { upstream, environment, service, targets: former } = this;
    const kept = new Map(keepsTargets ? former.map((target) => [target.id, target]) : []);
    const caps = new Map<string, number>();
    this.knownTokens = undefined;
    this.targets = upstream.url.flatMap((settings) => {
      const name = 'host' in settings.socket ? environment.names.find(settings.socket.host) : undefined;
      return endpointsOf(settings, name).map((endpoint) => {
        const target = kept.get(endpoint.id) ?? new Target(settings, endpoint, name, this, environment);
        if (settings.concurrency) caps.set(endpoint.id, settings.concurrency);
        target.configure(settings, endpoint);
        return target;
      });
    });
    const current = new Set(this.targets);
    const departed = former.filter((target) => !current.has(target));
    for (const target of departed) target.retire();
    const gates = service.capTargets(caps);
    for (const target of this.targets) target.useGate(gates.get(target.id));
    this.healthChanged();
    for (const { id, gate } of departed) if (!caps.has(id)) gate?.refuseWaiting('upstream_down');
  }
}

function isUp(target: Target): boolean {
  return target.isUp;
}

function outranks(a: Target, b: Target): boolean {
  return (a.tier - b.tier || Number(b.hasRoom) - Number(a.hasRoom) || a.load - b.load || a.turnAt - b.turnAt) < 0;
}
