import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Rule } from '../../config/rules.js';
import { bucket } from '../../limits/algorithms/bucket.js';
import { Charge, type Account } from '../../limits/charge.js';
import { concurrency } from '../../limits/algorithms/concurrency.js';
import { quota } from '../../limits/algorithms/quota.js';
import type { Store } from '../../limits/store.js';
import { window } from '../../limits/algorithms/window.js';
import { isStandIn } from '../standby.js';
import { SettledDate } from './settled-date.js';
import { BucketArray, ObjectArray } from './state-arrays.js';
import { Table } from './table.js';

const NEW_TABLE: Record<Rule['kind'], (name: string, date: SettledDate, isCopy: boolean) => Table> = {
  bucket: (name) => new Table(name, bucket, new BucketArray(), true),
  window: (name) => new Table(name, window, new ObjectArray(() => window.fresh()), true),
  quota: (name, date, isCopy) =>
    new Table(name, quota, new ObjectArray(() => quota.fresh()), isCopy, (wall) => date.of(wall)),
  concurrency: (name) => new Table(name, concurrency, new ObjectArray(() => concurrency.fresh()), false),
};

/** Far above any count, yet small enough for sums to stay exact. */
const UNBOUNDED = 2 ** 40;
const unboundedRules = new WeakMap<Rule, Rule>();

const SWEEP_EVERY = 10 * SECOND;
/** Few enough to drop in a couple of milliseconds. */
const SWEEP_SLICE = 5000;

export interface TableUsage {
  keys: number;
  overflows: number;
}

export interface StoreObserver {
  /** A charge has been paid, or is being refunded. */
  moved(charge: Charge, isRefund: boolean): void;
}

/** Counters in this process. Every answer is immediate. */
export class MemoryStore implements Store {
  /** Rises whenever a quota is spent or refunded. */
  quotaChanges = 0;
  observer: StoreObserver | undefined;
  private readonly tables: Record<Rule['kind'], Map<string, Table>> = {
    bucket: new Map(),
    window: new Map(),
    quota: new Map(),
    concurrency: new Map(),
  };
  private sweeper: Timer | undefined;
  private readonly date: SettledDate;

  constructor(private readonly clock: Clock) {
    this.date = new SettledDate(clock);
  }

  take(charges: readonly Charge[]): boolean {
    if (charges.length === 1) return this.takeOne(charges[0]!);
    const now = this.clock.now();
    const wall = charges.some(isQuota) ? this.clock.wall() : 0;
    let admitted = true;
    for (const charge of charges) {
      this.tableFor(charge.limit, charge.rule.kind).assess(charge, isQuota(charge) ? wall : now);
      if (charge.vetoes) admitted = false;
    }
    if (!admitted) return false;
    for (const charge of charges) {
      if (charge.fits) this.spend(this.tableFor(charge.limit, charge.rule.kind), charge, isQuota(charge) ? wall : now);
    }
    return true;
  }

  takeOne(charge: Charge): boolean {
    const table = this.tableFor(charge.limit, charge.rule.kind);
    const now = this.timeFor(charge.rule.kind);
    table.assess(charge, now);
    if (charge.fits) this.spend(table, charge, now);
    return !charge.vetoes;
  }

  peek(charges: readonly Charge[]): boolean {
    for (const charge of charges) {
      this.tableFor(charge.limit, charge.rule.kind).assess(charge, this.timeFor(charge.rule.kind));
    }
    return !charges.some(({ vetoes }) => vetoes);
  }

  inspect(charge: Charge, reset: boolean): Promise<void> {
    if (reset) this.delete(charge.rule.kind, charge.limit.id, charge.key);
    return Promise.resolve(void this.peek([charge]));
  }

  delete(kind: Rule['kind'], id: string, key: string): void {
    this.tables[kind].get(id)?.delete(key);
    if (kind === 'quota') this.quotaChanged(id);
  }

  /** How much of a charge's counter is used, which may be more than its rule holds. */
  usedAt({ limit, rule, key }: Charge): number {
    if (!unboundedRules.has(rule)) unboundedRules.set(rule, { ...rule, capacity: UNBOUNDED });
    const balance = new Charge(limit, unboundedRules.get(rule)!, key, 0);
    this.peek([balance]);
    return UNBOUNDED - balance.remaining;
  }

  /** Replaces a counter with one that has the charge's `cost` used, and is whole again in its `resetIn`. */
  overwrite(charge: Charge): void {
    const { rule, key, cost, resetIn } = charge;
    const table = this.tableFor(charge.limit, rule.kind);
    const now = this.timeFor(rule.kind);
    table.delete(key);
    table.assess(charge, now);
    // The times of a window's requests are not known, so all are dated with the latest.
    if (rule.kind === 'window') charge.hold = resetIn - rule.rate.period;
    if (cost > 0) table.spend(charge, now);
  }

  /** Takes up to `cost` tokens, but no more than the fraction `part` of what remains. Sets `cost` to what it took. */
  draw(draw: Charge): void {
    const wanted = draw.cost;
    const table = this.tableFor(draw.limit, draw.rule.kind);
    const now = this.timeFor(draw.rule.kind);
    draw.cost = 1;
    table.assess(draw, now);
    draw.cost = Math.min(wanted, Math.floor(draw.remaining * draw.part));
    if (draw.cost > 0) this.spend(table, draw, now);
  }

  /** Pays a charge that another store has admitted, whether or not it fits here. */
  force(charge: Charge): void {
    const table = this.tableFor(charge.limit, charge.rule.kind);
    const now = this.timeFor(charge.rule.kind);
    table.assess(charge, now);
    this.spend(table, charge, now);
  }

  giveBack(charge: Charge): void {
    if (!charge.paid) return;
    charge.paid = false;
    const { kind } = charge.rule;
    if (kind === 'quota') this.quotaChanged(charge.limit.id);
    this.tables[kind].get(charge.limit.id)?.refund(charge, this.timeFor(kind));
    this.observer?.moved(charge, true);
  }

  /** By the limit's id. Stand-ins are left out, since what they count belongs to Redis. */
  tablesOf(kind: Rule['kind']): [id: string, table: Table][] {
    return [...this.tables[kind]].filter(([id]) => !isStandIn(id));
  }

  /** By the limit's name. */
  usage(): Record<string, TableUsage> {
    const usage = new Map<string, TableUsage>();
    for (const { name, size, overflows } of Object.values(this.tables).flatMap((ofKind) => [...ofKind.values()])) {
      const other = usage.get(name);
      usage.set(name, { keys: size + (other?.keys ?? 0), overflows: overflows + (other?.overflows ?? 0) });
    }
    return Object.fromEntries(usage);
  }

  close(): void {
    this.sweeper?.cancel();
  }

  private spend(table: Table, charge: Charge, now: number): void {
    if (isQuota(charge)) this.quotaChanged(charge.limit.id);
    table.spend(charge, now);
    this.observer?.moved(charge, false);
  }

  private quotaChanged(id: string): void {
    if (!isStandIn(id)) this.quotaChanges++;
  }

  private timeFor(kind: Rule['kind']): number {
    return kind === 'quota' ? this.clock.wall() : this.clock.now();
  }

  tableFor(limit: Pick<Account, 'id' | 'name'>, kind: Rule['kind']): Table {
    let table = this.tables[kind].get(limit.id);
    if (!table) {
      this.tables[kind].set(limit.id, (table = NEW_TABLE[kind](limit.name, this.date, isStandIn(limit.id))));
      this.sweeper ??= this.clock.idly(SWEEP_EVERY, () => this.sweep());
    }
    return table;
  }

  /** Gives memory back after a flood, and drops the tables of limits that a reload removed. */
  private sweep(): void {
    let allowance = SWEEP_SLICE;
    let tablesLeft = 0;
    for (const [kind, tables] of Object.entries(this.tables)) {
      const now = this.timeFor(kind as Rule['kind']);
      for (const [id, table] of tables) {
        allowance -= table.sweep(now, allowance);
        if (table.size === 0) tables.delete(id);
      }
      tablesLeft += tables.size;
    }
    this.sweeper = tablesLeft > 0 ? this.clock.idly(allowance > 0 ? SWEEP_EVERY : 10, () => this.sweep()) : undefined;
  }
}

function isQuota(charge: Charge): boolean {
  return charge.rule.kind === 'quota';
}
