import { isDeepStrictEqual } from 'node:util';
import type { Clock } from '../../util/time/clock.js';
import type { Log } from '../../util/log.js';
import type { Upstream } from '../../config/model.js';
import type { Availability } from '../../protect/availability.js';
import { Target, type TargetHost } from './target.js';

/** Each request earns this much of a retry, so that retries add at most a fifth to an outage's load. */
const RETRY_SHARE = 0.2;
const FIRST_RETRIES = 10;
const MOST_SAVED_RETRIES = 100;

/** The targets of one upstream, and the choice between them. */
export class Pool {
  targets: Target[] = [];
  retries = 0;
  private savedRetries = FIRST_RETRIES;
  private cursor = 0;

  constructor(
    public upstream: Upstream,
    private readonly host: TargetHost,
  ) {
    this.configure(upstream);
  }

  /** A target keeps its connections and health unless the way to reach it has changed. */
  configure(upstream: Upstream): void {
    const isSameWay = upstream.lenient === this.upstream.lenient && isDeepStrictEqual(upstream.tls, this.upstream.tls);
    const former = this.targets;
    this.upstream = upstream;
    this.targets = upstream.url.map(
      (address) =>
        (isSameWay && former.find((target) => target.address.url === address.url)) ||
        new Target(address, upstream, this.host, () => !this.hasOtherThan(address.url)),
    );
    for (const target of this.targets) target.configure(upstream);
    for (const target of former) if (!this.targets.includes(target)) target.retire();
  }

  /** The healthy target with the fewest requests in progress; equals take turns. */
  pick(pauses: Availability | undefined, avoid: readonly Target[] | undefined): Target | undefined {
    const { targets } = this;
    let best: Target | undefined;
    const start = this.cursor;
    for (let step = 1; step <= targets.length; step++) {
      const index = (start + step) % targets.length;
      const target = targets[index]!;
      if (!target.health.isUp || avoid?.includes(target) || pauses?.has(target.address.url)) continue;
      if (best && best.inProgress <= target.inProgress) continue;
      best = target;
      this.cursor = index;
    }
    return best;
  }

  find(url: string): Target | undefined {
    return this.targets.find(({ address }) => address.url === url);
  }

  private hasOtherThan(url: string): boolean {
    return this.targets.some((other) => other.address.url !== url && other.health.isUp);
  }

  earnRetry(): void {
    this.savedRetries = Math.min(this.savedRetries + RETRY_SHARE, MOST_SAVED_RETRIES);
  }

  spendRetry(): boolean {
    if (this.savedRetries < 1) return false;
    this.savedRetries--;
    return true;
  }

  retire(): void {
    for (const target of this.targets) target.retire();
  }
}

/** A pool for each upstream, by name, kept across reloads. */
export class Pools implements TargetHost {
  readonly clock: Clock;
  readonly log: Log;
  readonly isAlone: boolean;
  readonly byName = new Map<string, Pool>();
  /** For requests that were waiting when a reload removed their upstream. */
  private readonly byConfig = new WeakMap<Upstream, Pool>();

  constructor({ clock, log, isAlone }: Pick<TargetHost, 'clock' | 'log' | 'isAlone'>) {
    [this.clock, this.log, this.isAlone] = [clock, log, isAlone];
  }

  closeIdleConnections(): void {
    for (const { targets } of this.byName.values()) for (const target of targets) target.closeIdleConnections();
  }

  configure(upstreams: readonly Upstream[]): void {
    const unused = new Map(this.byName);
    this.byName.clear();
    for (const upstream of upstreams) {
      const kept = unused.get(upstream.name);
      kept?.configure(upstream);
      const pool = kept ?? new Pool(upstream, this);
      unused.delete(upstream.name);
      this.byName.set(upstream.name, pool);
      this.byConfig.set(upstream, pool);
    }
    for (const pool of unused.values()) pool.retire();
  }

  of(upstream: Upstream): Pool {
    return this.byConfig.get(upstream)!;
  }
}
