import { isDeepStrictEqual } from 'node:util';
import type { Upstream } from '../../config/model.js';
import type { Availability } from '../../protect/availability.js';
import type { Log } from '../../util/log.js';
import type { Clock } from '../../util/time/clock.js';
import { RetryBudget } from '../retries.js';
import { Target, type TargetEnvironment } from './target.js';

/** The targets of one upstream, and the choice between them. */
export class Pool {
  targets: Target[] = [];
  readonly retryBudget = new RetryBudget();
  private cursor = 0;

  constructor(
    public upstream: Upstream,
    readonly availability: Availability,
    private readonly environment: TargetEnvironment,
  ) {}

  /** A target keeps its connections and health unless the way to reach it has changed. */
  configure(upstream: Upstream): void {
    const isSameWay = upstream.lenient === this.upstream.lenient && isDeepStrictEqual(upstream.tls, this.upstream.tls);
    const former = this.targets;
    this.upstream = upstream;
    this.targets = upstream.url.map(
      (address) =>
        (isSameWay && former.find((target) => target.address.url === address.url)) ||
        new Target(address, upstream, this.availability, this.environment),
    );
    for (const target of former) if (!this.targets.includes(target)) target.retire();
    for (const target of this.targets) {
      target.configure(upstream);
      if (!former.includes(target)) this.availability.setUp(target.address.url, true);
    }
  }

  /** Of the targets that are available for these words, the one with the fewest requests, in rotation among equals. */
  pick(words: readonly number[] | undefined, avoid?: readonly Target[]): Target | undefined {
    const { targets, availability, cursor } = this;
    let best: Target | undefined;
    for (let step = 1; step <= targets.length; step++) {
      const index = (cursor + step) % targets.length;
      const target = targets[index];
      if (!target || (best && best.inProgress <= target.inProgress) || avoid?.includes(target)) continue;
      if (!availability.isAvailable(target.address.url, words)) continue;
      best = target;
      this.cursor = index;
    }
    return best;
  }

  find(url: string | undefined): Target | undefined {
    return url === undefined ? undefined : this.targets.find(({ address }) => address.url === url);
  }

  /** Closes idle connections, so that no target has more than `count` in all. */
  keepAtMost(count: number): void {
    for (const target of this.targets) target.closeIdleConnections(count - target.inProgress + target.streams);
  }

  retire(): void {
    for (const target of this.targets) target.retire();
  }
}

/** A pool for each upstream, by its id, kept across reloads. */
export class Pools implements TargetEnvironment {
  private byId = new Map<string, Pool>();
  /** A request may outlive its config. */
  private readonly byUpstream = new WeakMap<Upstream, Pool>();

  constructor(
    readonly clock: Clock,
    readonly log: Log,
    readonly isAlone: boolean,
  ) {}

  get all(): Pool[] {
    return [...this.byId.values()];
  }

  configure(upstreams: readonly Upstream[], availabilityOf: (upstream: Upstream) => Availability): void {
    const unused = this.byId;
    this.byId = new Map();
    for (const upstream of upstreams) {
      const pool = unused.get(upstream.id) ?? new Pool(upstream, availabilityOf(upstream), this);
      unused.delete(upstream.id);
      this.byId.set(upstream.id, pool);
      this.byUpstream.set(upstream, pool);
      pool.configure(upstream);
    }
    for (const pool of unused.values()) pool.retire();
  }

  of(upstream: Upstream): Pool {
    const pool = this.byUpstream.get(upstream);
    if (!pool) throw new Error(`the upstream ${upstream.name} was never configured`);
    return pool;
  }

  closeIdleConnections(): void {
    for (const { targets } of this.byId.values()) for (const target of targets) target.closeIdleConnections();
  }

  close(): void {
    for (const pool of this.byId.values()) pool.retire();
  }
}
