import { randomBytes } from 'node:crypto';
import type { Clock } from '../util/time/clock.js';
import type { Log } from '../util/log.js';
import { detached } from '../util/text.js';
import { DAY } from '../util/units.js';
import type { Rule } from '../config/rules.js';
import { accountOf, type Account, type Charge } from '../limits/charge.js';
import type { Reset } from './standby.js';

const MAX_DEBTS = 1_000_000;

/** What one key has spent at one limit without Redis, and Redis has yet to count. Times are on the wall clock. */
export interface Debt {
  /** Redis keeps a receipt under it, so that sending a debt twice adds it once. */
  id: string;
  /** Rises with each change. */
  version: number;
  limit: Account;
  rule: Rule;
  key: string;
  /** The total so far. Below zero, it is a refund of quota that Redis has already counted. */
  cost: number;
  /** All that the key was known to have used, in Redis too. */
  used: number;
  spentAt: number;
  /** From this time on it no longer matters. */
  until: number;
  /** For how long after it is added it might be sent again. */
  receiptTime: number;
}

/** The debts of one instance. */
export class Debts {
  /** Rises whenever a debt is added, changed or removed. */
  changes = 0;
  /** By id, oldest first. */
  private readonly all = new Map<string, Debt>();
  /** For each counter, the debt that its new spending is added to. */
  private readonly open = new Map<string, Debt>();
  private readonly accounts = new WeakMap<Account, Account>();
  private readonly run = randomBytes(8).toString('base64url');
  private numbered = 0;
  private hasOverflowed = false;

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
  ) {}

  get size(): number {
    return this.all.size;
  }

  owe(charge: Charge, used: number): void {
    const { limit, rule, key, cost, mark, resetIn } = charge;
    const wall = this.clock.wall();
    const isQuota = rule.kind === 'quota';
    let debt = this.open.get(counterOf(charge));
    if (!debt || debt.until <= wall || (isQuota && debt.until !== mark)) debt = this.begin(limit, rule, key);
    if (!debt) return;
    // What a bucket or a window has earned back meanwhile is not owed.
    debt.cost = isQuota ? debt.cost + cost : Math.min(debt.cost + cost, used);
    Object.assign(debt, { rule, used, spentAt: wall, until: isQuota ? mark : wall + resetIn });
    debt.version++;
    this.changes++;
  }

  /** Adds a debt saved by another run. If its id is known already, the higher version wins. */
  add(debt: Debt): void {
    if (debt.version <= (this.all.get(debt.id)?.version ?? 0)) return;
    this.all.set(debt.id, debt);
    this.changes++;
  }

  /** Copies of some debts. Each goes to the back of the line, so that one which Redis refuses holds up no other. */
  next(most: number): Debt[] {
    const debts: Debt[] = [];
    for (const debt of this.unexpired()) if (debts.push(debt) === most) break;
    for (const debt of debts) if (this.all.delete(debt.id)) this.all.set(debt.id, debt);
    return debts.map((debt) => ({ ...debt }));
  }

  /** Removes debts that Redis has confirmed. One that has changed since it was sent stays, to be sent again. */
  settle(debts: readonly Debt[]): void {
    for (const { id, version } of debts) {
      const debt = this.all.get(id);
      if (debt?.version === version) this.remove(debt);
    }
  }

  /** Drops a counter's debts from before its reset. Returns whether there were any. */
  forgive({ id, key, at }: Reset): boolean {
    const { changes } = this;
    for (const debt of this.all.values()) {
      if (debt.key === key && debt.limit.id === id && debt.spentAt <= at) this.remove(debt);
    }
    return this.changes > changes;
  }

  /** Yields the debts that still matter, and removes expired ones on the way. */
  *unexpired(): Generator<Debt> {
    const wall = this.clock.wall();
    for (const debt of this.all.values()) {
      if (debt.until > wall) yield debt;
      else this.remove(debt);
    }
  }

  private begin(limit: Account, rule: Rule, key: string): Debt | undefined {
    if (this.all.size >= MAX_DEBTS) {
      if (!this.hasOverflowed) this.log.error({}, 'A million counts await Redis; further keys are counted only here');
      this.hasOverflowed = true;
      return undefined;
    }
    if (!this.accounts.has(limit)) this.accounts.set(limit, accountOf(limit));
    const id = `${this.run}.${++this.numbered}`;
    const figures = { version: 0, cost: 0, used: 0, spentAt: 0, until: 0, receiptTime: DAY };
    const debt = { id, limit: this.accounts.get(limit)!, rule, key: detached(key), ...figures };
    this.all.set(id, debt);
    this.open.set(counterOf(debt), debt);
    return debt;
  }

  private remove(debt: Debt): void {
    this.all.delete(debt.id);
    if (this.open.get(counterOf(debt)) === debt) this.open.delete(counterOf(debt));
    this.changes++;
  }
}

function counterOf({ rule, limit, key }: Pick<Debt, 'rule' | 'limit' | 'key'>): string {
  return `${rule.kind} ${limit.id} ${key}`;
}
