import type { Clock } from '../util/time/clock.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { Recent } from '../util/collections/recent.js';
import { DAY, SECOND } from '../util/units.js';
import type { Rule } from '../config/rules.js';
import { Charge, type Account } from '../limits/charge.js';
import type { Debt, Debts } from './debts.js';
import type { MemoryStore } from './memory/store.js';

/** No id of a configured limit has a space. */
const STAND_IN = ' stand-in';

const standIns = new WeakMap<Account, Account>();

/** The limit that counts in this instance's memory in place of one that is in Redis. */
export function standInLimit(limit: Account): Account {
  if (!standIns.has(limit)) standIns.set(limit, { ...limit, id: limit.id + STAND_IN, lease: false });
  return standIns.get(limit)!;
}

export function isStandIn(id: string): boolean {
  return id.endsWith(STAND_IN);
}

/** A counter that refills sooner than this is not worth copying or saving. */
export function isWorthKeeping(resetIn: number): boolean {
  return resetIn > 5 * SECOND;
}

/** An operator has cleared this counter. */
export interface Reset {
  kind: Rule['kind'];
  id: string;
  key: string;
  /** On the wall clock. */
  at: number;
}

/** What an instance keeps for the time when Redis is away: stand-in counters, and the debts that they run up. */
export interface Standby {
  /**
   * Sets a stand-in counter to have `cost` used, and to be fully refilled in `resetIn`. If `cost` fills the counter, a
   * higher existing count is kept, since another tier or config may have spent more.
   */
  mirror(standIn: Charge): void;
  /** Refunds `cost` to a stand-in counter. A negative `cost` is charged instead. */
  credit(standIn: Charge): void;
  /** @param used all that the stand-in now counts, this charge included */
  owe(charge: Charge, used: number): void;
  /** Some debts to send to Redis; or none, while they are held. */
  debts(most: number): MaybePromise<Debt[]>;
  /**
   * Holds all debts while `owner` has calls that Redis may still charge and then refund. A debt only fills a counter to
   * the brim, so a refund that came after it would leave room that has been spent.
   * @param duration 0 ends the hold
   */
  holdDebts(owner: string, duration: number): void;
  /** Clears debts that Redis has confirmed. */
  settle(debts: Debt[]): void;
  reset(reset: Reset): void;
}

export class LocalStandby implements Standby {
  /** Each reset is applied once, though every worker reports it, and a new worker reports all of the last day's. */
  private readonly heardResets = new Recent(DAY);
  private readonly startedAt: number;
  private readonly heldUntil = new Map<string, number>();

  constructor(
    private readonly store: MemoryStore,
    private readonly ledger: Debts,
    private readonly clock: Clock,
  ) {
    this.startedAt = clock.wall();
  }

  mirror(standIn: Charge): void {
    if (standIn.cost >= standIn.rule.capacity) standIn.cost = Math.max(standIn.cost, this.store.usedAt(standIn));
    this.store.overwrite(standIn);
  }

  credit(standIn: Charge): void {
    standIn.cost = this.store.usedAt(standIn) - standIn.cost;
    this.store.overwrite(standIn);
  }

  owe(charge: Charge, used: number): void {
    this.ledger.owe(charge, used);
  }

  debts(most: number): Debt[] {
    for (const [owner, until] of this.heldUntil) if (until <= this.clock.now()) this.heldUntil.delete(owner);
    return this.heldUntil.size > 0 ? [] : this.ledger.next(most);
  }

  holdDebts(owner: string, duration: number): void {
    this.heldUntil.set(owner, this.clock.now() + duration);
  }

  settle(debts: Debt[]): void {
    this.ledger.settle(debts);
  }

  reset(reset: Reset): void {
    const { kind, id, key, at } = reset;
    const name = JSON.stringify(reset);
    if (this.heardResets.get(name, this.clock.now())) return;
    this.heardResets.set(name, 1);
    if (this.ledger.forgive(reset) || at >= this.startedAt) this.store.delete(kind, id + STAND_IN, key);
  }

  /** Takes on a debt from an earlier run. Until Redis has it, the stand-in must count it. */
  inherit(debt: Debt): void {
    const { limit, rule, key, used, until } = debt;
    this.ledger.add(debt);
    const standIn = new Charge(standInLimit(limit), rule, key, used);
    standIn.resetIn = until - this.clock.wall();
    if (standIn.resetIn > 0) this.mirror(standIn);
  }
}
