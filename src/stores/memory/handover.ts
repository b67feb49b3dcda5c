/**
 * Carries a memory store's counters to a successor while both are in use. First every counter is copied, and copied
 * again if it changes meanwhile. From then on the successor decides too, so it is sent each payment and refund instead.
 */
import type { Rule } from '../../config/rules.js';
import type { ConcurrencyState } from '../../limits/algorithms/concurrency.js';
import { accountOf, Charge, type Account } from '../../limits/charge.js';
import { inBatches } from '../disk/state-file.js';
import type { MemoryStore, StoreObserver } from './store.js';
import type { Table } from './table.js';
import { isStandIn } from '../standby.js';

const KINDS = ['bucket', 'window', 'quota', 'concurrency'] as const;

export interface CounterCopies {
  kind: Rule['kind'];
  id: string;
  name: string;
  /** A state of null is a counter that has gone. */
  counters: [key: string, state: unknown][];
}

export interface Movement extends Pick<Charge, 'rule' | 'key' | 'cost' | 'hold' | 'wait' | 'paidAt' | 'mark'> {
  isRefund: boolean;
  limit: Account;
}

export interface CounterReceiver {
  copy(copies: CounterCopies): Promise<void>;
  move(movement: Movement): void;
}

export class CounterSender implements StoreObserver {
  /** The keys that have changed since the copying began, until it is over. */
  private changed: Map<string, { limit: Account; kind: Rule['kind']; keys: Set<string> }> | undefined = new Map();

  constructor(
    private readonly store: MemoryStore,
    private readonly receiver: CounterReceiver,
  ) {}

  /** Resolves once the receiver has been sent all that it needs to start deciding. */
  async start(): Promise<void> {
    const { store, receiver } = this;
    store.observer = this;
    for (const kind of KINDS) {
      for (const [id, table] of store.tablesOf(kind)) {
        for (const counters of inBatches(table.entries(), copyOf))
          await receiver.copy({ kind, id, name: table.name, counters });
      }
    }
    const last = Array.from(this.changed?.values() ?? [], ({ limit, kind, keys }) => {
      const table = store.tableFor(limit, kind);
      const counters = Array.from(keys, (key) => copyOf([key, table.get(key) ?? null]));
      return receiver.copy({ kind, id: limit.id, name: limit.name, counters });
    });
    this.changed = undefined;
    await Promise.all(last);
  }

  stop(): void {
    this.store.observer = undefined;
  }

  moved({ limit, rule, counter: key, cost, hold, wait, paidAt, mark }: Charge, isRefund: boolean): void {
    const { changed } = this;
    if (isStandIn(limit.id)) return;
    if (!changed)
      return this.receiver.move({ isRefund, limit: accountOf(limit), rule, key, cost, hold, wait, paidAt, mark });
    const id = `${rule.kind} ${limit.id}`;
    const entry = changed.get(id) ?? { limit, kind: rule.kind, keys: new Set() };
    changed.set(id, entry);
    entry.keys.add(key);
  }
}

/** A message is serialised later than it is sent, and a state may change in between. */
function copyOf([key, state]: [string, unknown]): [string, unknown] {
  return [key, JSON.parse(JSON.stringify(state))];
}

/** Puts a predecessor's counters into this process's store. */
export class CounterHeir {
  /** The predecessor's requests that `concurrency` limits count, by the limit's id and the key. */
  private readonly inProgress = new Map<string, { limit: Pick<Account, 'id' | 'name'>; key: string; count: number }>();

  /** @param shift what turns a time of the predecessor's into one of this process's */
  constructor(
    private readonly store: MemoryStore,
    private readonly shift: number,
  ) {}

  copy({ kind, id, name, counters }: CounterCopies): void {
    const table = this.store.tableFor({ id, name }, kind);
    for (const [key, state] of counters) {
      if (state === null) table.delete(key);
      else table.set(key, table.algorithm.shifted?.(state, this.shift) ?? state);
      if (kind === 'concurrency') this.entryOf({ id, name }, key).count = inProgressAt(table, key);
    }
    if (kind === 'quota') this.store.quotaChanges++;
  }

  move({ isRefund, limit, rule, key, cost, hold, wait, paidAt, mark }: Movement): void {
    // A quota is on the wall clock.
    const shift = rule.kind === 'quota' ? 0 : this.shift;
    const receipt = { hold, wait, paid: true, paidAt: paidAt + shift, mark: mark + shift };
    const charge = Object.assign(new Charge(limit, rule, key, cost), receipt);
    if (isRefund) this.store.giveBack(charge);
    else this.store.force(charge);
    if (rule.kind === 'concurrency') this.entryOf(limit, key).count += isRefund ? -1 : 1;
  }

  /** The predecessor has ended. If it was killed, it has left requests that would count as in progress for ever. */
  close(): void {
    for (const { limit, key, count } of this.inProgress.values()) {
      const table = this.store.tableFor(limit, 'concurrency');
      const inProgress = inProgressAt(table, key) - count;
      if (inProgress > 0) table.set(key, { inProgress });
      else table.delete(key);
    }
  }

  private entryOf(limit: Pick<Account, 'id' | 'name'>, key: string): { count: number } {
    const id = `${limit.id} ${key}`;
    const entry = this.inProgress.get(id) ?? { limit, key, count: 0 };
    this.inProgress.set(id, entry);
    return entry;
  }
}

function inProgressAt(table: Table, key: string): number {
  return (table.get(key) as ConcurrencyState | undefined)?.inProgress ?? 0;
}
