import type { Clock, Timer } from '../util/time/clock.js';
import type { Rule } from '../config/rules.js';
import { undo, type Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import { Purse } from './lease-cache.js';
import type { Remote } from './remote.js';

const SWEEP_EVERY = 50;
/** After waiting on this many calls of others, a request makes its own. */
const MOST_ROUNDS = 3;

/**
 * Spares a remote most of its calls. A busy key is served from a lease, a refusal is remembered until it can change,
 * and requests that come while a key's call is out share the next one. `take` rejects if the remote does.
 */
export class LeasingStore implements Store {
  /** By rule, which belongs to one limit, one tier and one config; then by key. */
  private readonly purses = new Map<Rule, Map<string, Purse>>();
  private sweeper: Timer | undefined;

  constructor(
    private readonly remote: Remote,
    private readonly clock: Clock,
  ) {}

  take(charges: readonly Charge[]): boolean | Promise<boolean> {
    const now = this.clock.now();
    return this.attempt(
      charges,
      charges.map((charge) => this.purseFor(charge, now)),
      now,
      0,
    );
  }

  /** A refusal is remembered just as for `take`, so that the time taken does not tell the two apart. */
  peek(charges: readonly Charge[]): boolean | Promise<boolean> {
    const now = this.clock.now();
    const purses = charges.map((charge) => this.purseFor(charge, now));
    const isRefused = (): boolean => charges.some(({ vetoes }) => vetoes);
    if (charges.every((charge, i) => purses[i]?.recall(charge, now)) && isRefused()) return false;
    return Promise.all(charges.map((charge) => this.remote.inspect(charge, false))).then(() => {
      if (isRefused()) charges.forEach((charge, i) => purses[i]?.remember(charge, this.clock.now()));
      return !isRefused();
    });
  }

  giveBack(charge: Charge): void {
    undo(charge);
  }

  inspect(charge: Charge, reset: boolean): Promise<void> {
    if (reset) this.purses.get(charge.rule)?.get(charge.key)?.empty();
    return this.remote.inspect(charge, reset);
  }

  /** Returns every lease. */
  close(): void {
    this.sweeper?.cancel();
    for (const ofRule of this.purses.values()) for (const purse of ofRule.values()) purse.empty();
  }

  private attempt(
    charges: readonly Charge[],
    purses: (Purse | undefined)[],
    now: number,
    round: number,
  ): boolean | Promise<boolean> {
    const funds = charges.map((charge, i) => purses[i]?.fundFor(charge, now));
    let [isAnswered, isFunded, isRefused] = [true, true, false];
    let awaited: Purse | undefined;
    charges.forEach((charge, i) => {
      if (funds[i]) return;
      const isRecalled = purses[i]?.recall(charge, now) ?? false;
      isAnswered &&= isRecalled;
      isFunded &&= isRecalled && !charge.fits;
      isRefused ||= isRecalled && charge.vetoes;
      if (purses[i]?.followers && !(isRecalled && !charge.fits)) awaited ??= purses[i];
    });
    // A refusal needs every limit's answer, or its Retry-After could be too short.
    if (isRefused && isAnswered) {
      funds.forEach((fund, i) => fund && purses[i]!.answerFrom(fund, charges[i]!));
      return false;
    }
    if (awaited && round < MOST_ROUNDS) {
      const { cost } = charges[purses.indexOf(awaited)]!;
      return new Promise((resolve) => {
        awaited!.followers!.push({
          cost,
          retry: () => resolve(this.attempt(charges, purses, this.clock.now(), round + 1)),
        });
      });
    }
    funds.forEach((fund, i) => fund && purses[i]!.pay(charges[i]!, fund));
    return (isFunded && !isRefused) || this.ask(charges, purses, now);
  }

  /** Decides the charges that no fund has paid. */
  private async ask(charges: readonly Charge[], purses: (Purse | undefined)[], askedAt: number): Promise<boolean> {
    const asked = charges.flatMap((charge, i) => {
      if (charge.paid) return [];
      const purse = purses[i];
      const leads = purse !== undefined && !purse.followers;
      if (leads) purse.followers = [];
      return { charge, purse, draws: leads ? purse.drawsFor(charge) : undefined };
    });
    let admitted = false;
    try {
      admitted = await this.remote.decide(
        asked.map(({ charge }) => charge),
        asked.flatMap(({ draws }) => draws ?? []),
      );
      const now = this.clock.now();
      for (const { charge, purse, draws } of asked) {
        charge.undo = () => (purse ?? this.remote).refund(charge);
        purse?.remember(charge, now);
        if (draws) purse!.receive(draws, askedAt);
      }
      return admitted;
    } finally {
      if (!admitted) charges.forEach(undo);
      for (const { purse, draws } of asked) if (draws) this.serveFollowers(purse!);
    }
  }

  private serveFollowers(purse: Purse): void {
    const followers = purse.followers!;
    purse.followers = undefined;
    purse.backlog = followers.reduce((sum, { cost }) => sum + cost, 0);
    for (const { cost, retry } of followers) {
      purse.backlog -= cost;
      retry();
    }
    purse.release(this.clock.now());
  }

  /** Turns in a queue and requests in progress cannot be had in advance. */
  private purseFor(charge: Charge, now: number): Purse | undefined {
    const { limit, rule, key } = charge;
    if (!limit.lease || rule.kind === 'concurrency' || (rule.kind === 'bucket' && rule.queue > 0)) return undefined;
    let ofRule = this.purses.get(rule);
    if (!ofRule) this.purses.set(rule, (ofRule = new Map<string, Purse>()));
    let purse = ofRule.get(key);
    if (!purse) {
      ofRule.set(key, (purse = new Purse(rule, this.remote, now)));
      this.sweeper ??= this.clock.idly(SWEEP_EVERY, () => this.sweep());
    }
    purse.note(charge);
    return purse;
  }

  private sweep(): void {
    const now = this.clock.now();
    for (const [rule, ofRule] of this.purses) {
      for (const [key, purse] of ofRule) if (purse.sweep(now)) ofRule.delete(key);
      if (ofRule.size === 0) this.purses.delete(rule);
    }
    this.sweeper = this.purses.size > 0 ? this.clock.idly(SWEEP_EVERY, () => this.sweep()) : undefined;
  }
}
