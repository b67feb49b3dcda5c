import { guard } from '../util/guard.js';
import type { Clock, Timer } from '../util/time/clock.js';
import type { Rule } from '../config/rules.js';
import { undo, type Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import { LeaseCache, type Lease } from './lease-cache.js';
import type { Remote } from './remote.js';

const SWEEP_EVERY = 50;
/** A request waits for at most this many calls made by other requests, and then makes its own. */
const MOST_ROUNDS = 3;

/**
 * Avoids most calls to a remote. A busy key is served from a lease, a refusal is cached for up to a second, and
 * requests that arrive during a call for their key share the next call. `take` rejects if the remote does.
 */
export class LeasingStore implements Store {
  /** By rule, which belongs to one limit, one tier and one config; then by key. */
  private readonly caches = new Map<Rule, Map<string, LeaseCache>>();
  private sweeper: Timer | undefined;

  constructor(
    private readonly remote: Remote,
    private readonly clock: Clock,
  ) {}

  take(charges: readonly Charge[]): boolean | Promise<boolean> {
    const now = this.clock.now();
    return this.attempt(
      charges,
      charges.map((charge) => this.cacheFor(charge, now)),
      now,
      0,
    );
  }

  /** Refusals are cached as in `take`, so that a client cannot tell a peek from a take by its timing. */
  peek(charges: readonly Charge[]): boolean | Promise<boolean> {
    const now = this.clock.now();
    const caches = charges.map((charge) => this.cacheFor(charge, now));
    const isRefused = (): boolean => charges.some(({ vetoes }) => vetoes);
    if (charges.every((charge, i) => caches[i]?.recall(charge, now)) && isRefused()) return false;
    return Promise.all(charges.map((charge) => this.remote.inspect(charge, false))).then(() => {
      if (isRefused()) charges.forEach((charge, i) => caches[i]?.remember(charge, this.clock.now()));
      return !isRefused();
    });
  }

  giveBack(charge: Charge): void {
    undo(charge);
  }

  inspect(charge: Charge, reset: boolean): Promise<void> {
    if (reset) this.caches.get(charge.rule)?.get(charge.key)?.empty();
    return this.remote.inspect(charge, reset);
  }

  /** Refunds the unspent tokens of every lease. */
  close(): void {
    this.sweeper?.cancel();
    for (const ofRule of this.caches.values()) for (const cache of ofRule.values()) cache.empty();
  }

  private attempt(
    charges: readonly Charge[],
    caches: (LeaseCache | undefined)[],
    now: number,
    round: number,
  ): boolean | Promise<boolean> {
    const leases = charges.map((charge, i) => caches[i]?.leaseFor(charge, now));
    let [isAnswered, isCovered, isRefused] = [true, true, false];
    let awaited: LeaseCache | undefined;
    charges.forEach((charge, i) => {
      if (leases[i]) return;
      const isRecalled = caches[i]?.recall(charge, now) ?? false;
      isAnswered &&= isRecalled;
      isCovered &&= isRecalled && !charge.fits;
      isRefused ||= isRecalled && charge.vetoes;
      if (caches[i]?.followers && !(isRecalled && !charge.fits)) awaited ??= caches[i];
    });
    // A refusal needs every limit's answer, or its Retry-After could be too short.
    if (isRefused && isAnswered) {
      leases.forEach((lease, i) => lease && caches[i]!.answerFrom(lease, charges[i]!));
      return false;
    }
    if (awaited && round < MOST_ROUNDS) {
      // Nothing is drawn for one that will make its own call, or it would count twice, and another be refused for that.
      const cost = round + 1 < MOST_ROUNDS ? charges[caches.indexOf(awaited)]!.cost : 0;
      return new Promise((resolve, reject) => {
        const owner = { crash: reject };
        const retry = (): void =>
          guard(owner, () => resolve(this.attempt(charges, caches, this.clock.now(), round + 1)));
        awaited!.followers!.push({ cost, retry });
      });
    }
    leases.forEach((lease, i) => lease && this.pay(charges[i]!, caches[i]!, lease, now));
    return (isCovered && !isRefused) || this.ask(charges, caches, now);
  }

  private pay(charge: Charge, cache: LeaseCache, lease: Lease, now: number): void {
    cache.pay(charge, lease);
    const renewal = cache.renewalFor(charge, now);
    if (!renewal) return;
    cache.followers = [];
    // If this fails, the next request that finds no lease makes its own call.
    void this.remote
      .decide([], [renewal])
      .then(
        () => cache.receive([renewal], now, this.clock.now()),
        () => {},
      )
      .then(() => this.serveFollowers(cache));
  }

  /** Asks the remote about the charges that no lease has paid. */
  private async ask(charges: readonly Charge[], caches: (LeaseCache | undefined)[], askedAt: number): Promise<boolean> {
    const asked = charges.flatMap((charge, i) => {
      if (charge.paid) return [];
      const cache = caches[i];
      const leads = cache !== undefined && !cache.followers;
      if (leads) cache.followers = [];
      return { charge, cache, draws: leads ? cache.drawsFor(charge) : undefined };
    });
    let admitted = false;
    try {
      admitted = await this.remote.decide(
        asked.map(({ charge }) => charge),
        asked.flatMap(({ draws }) => draws ?? []),
      );
      const now = this.clock.now();
      for (const { charge, cache, draws } of asked) {
        charge.undo = () => (cache ?? this.remote).refund(charge);
        cache?.remember(charge, now);
        if (draws) cache!.receive(draws, askedAt, now);
      }
      return admitted;
    } finally {
      if (!admitted) charges.forEach(undo);
      for (const { cache, draws } of asked) if (draws) this.serveFollowers(cache!);
    }
  }

  private serveFollowers(cache: LeaseCache): void {
    const followers = cache.followers!;
    cache.followers = undefined;
    cache.backlog = followers.reduce((sum, { cost }) => sum + cost, 0);
    for (const { cost, retry } of followers) {
      cache.backlog -= cost;
      retry();
    }
    cache.release(this.clock.now());
  }

  /** Undefined for a limit that is not leased. Turns at a bucket and concurrency counts cannot be taken in advance. */
  private cacheFor(charge: Charge, now: number): LeaseCache | undefined {
    const { limit, rule, key } = charge;
    if (!limit.lease || rule.kind === 'concurrency' || (rule.kind === 'bucket' && rule.queue > 0)) return undefined;
    let ofRule = this.caches.get(rule);
    if (!ofRule) this.caches.set(rule, (ofRule = new Map<string, LeaseCache>()));
    let cache = ofRule.get(key);
    if (!cache) {
      ofRule.set(key, (cache = new LeaseCache(rule, this.remote, now)));
      this.sweeper ??= this.clock.idly(SWEEP_EVERY, () => this.sweep());
    }
    cache.note(charge);
    return cache;
  }

  private sweep(): void {
    const now = this.clock.now();
    for (const [rule, ofRule] of this.caches) {
      for (const [key, cache] of ofRule) if (cache.sweep(now)) ofRule.delete(key);
      if (ofRule.size === 0) this.caches.delete(rule);
    }
    this.sweeper = this.caches.size > 0 ? this.clock.idly(SWEEP_EVERY, () => this.sweep()) : undefined;
  }
}
