import type { Rule } from '../../config/rules.js';
import type { Algorithm } from '../../limits/algorithms/algorithm.js';
import type { Charge } from '../../limits/charge.js';
import { KeyIndex, NONE } from './key-index.js';
import type { Shelf } from './state-arrays.js';

/** The counter that new keys share when a table that may not evict is full. No real key looks like it. */
const OVERFLOW = '(overflow)';

/** The counters of one limit, by key. */
export class Table<R extends Rule = Rule, State = unknown> {
  /** Keys that were dropped early, or had to share a counter, because the table was full. */
  overflows = 0;
  private readonly index = new KeyIndex();
  /** What `assess` last looked at, for `spend`. */
  private slot = NONE;
  private state: State | undefined;

  /**
   * @param evicts whether a live counter may be dropped to make room
   * @param sweepTime how far the clock has certainly got, given what it reads
   */
  constructor(
    readonly name: string,
    readonly algorithm: Algorithm<R, State>,
    private readonly shelf: Shelf<State>,
    private readonly evicts: boolean,
    private readonly sweepTime: (now: number) => number = (now) => now,
  ) {}

  get size(): number {
    return this.index.size;
  }

  assess(charge: Charge, now: number): void {
    let slot = this.index.find(charge.key);
    if (slot === NONE && !this.evicts && !this.hasRoom(charge.limit.max_keys, now)) {
      charge.counter = OVERFLOW;
      this.overflows++;
      slot = this.index.find(OVERFLOW);
    }
    const state = slot === NONE ? this.shelf.blank() : this.shelf.get(slot);
    this.algorithm.assess(state, charge.rule as R, charge, now);
    this.slot = slot;
    this.state = state;
    if (slot !== NONE) this.index.touch(slot);
  }

  /** Pays the charge that was last assessed. */
  spend(charge: Charge, now: number): void {
    const state = this.state!;
    this.algorithm.spend(state, charge.rule as R, charge, now);
    charge.paid = true;
    charge.paidAt = now;
    if (this.slot === NONE) {
      if (this.evicts && !this.hasRoom(charge.limit.max_keys, now)) this.evictOldest(charge.limit.max_keys);
      this.slot = this.index.add(charge.counter);
    }
    this.shelf.put(this.slot, state);
  }

  refund(charge: Charge, now: number): void {
    const slot = this.index.find(charge.counter);
    if (slot === NONE) return;
    const state = this.shelf.get(slot);
    this.algorithm.refund(state, charge.rule as R, charge, now);
    if (this.algorithm.freshAt(state) <= this.sweepTime(now)) this.remove(slot);
    else this.shelf.put(slot, state);
  }

  delete(key: string): void {
    const slot = this.index.find(key);
    if (slot !== NONE) this.remove(slot);
  }

  /** It may be iterated in slices while the table is in use. */
  *entries(): Generator<[key: string, state: State]> {
    for (let slot = 0; slot < this.index.extent; slot++) {
      const key = this.index.keyAt(slot);
      if (key !== undefined) yield [key, this.shelf.get(slot)];
    }
  }

  get(key: string): State | undefined {
    const slot = this.index.find(key);
    return slot === NONE ? undefined : this.shelf.get(slot);
  }

  set(key: string, state: State): void {
    const slot = this.index.find(key);
    this.shelf.put(slot === NONE ? this.index.add(key) : slot, state);
  }

  /** Drops up to `most` of the oldest counters that equal fresh ones, and returns how many. */
  sweep(now: number, most: number): number {
    const time = this.sweepTime(now);
    let dropped = 0;
    for (; dropped < most && this.index.oldest !== NONE; dropped++) {
      if (this.algorithm.freshAt(this.shelf.get(this.index.oldest)) > time) break;
      this.remove(this.index.oldest);
    }
    return dropped;
  }

  private hasRoom(maxKeys: number, now: number): boolean {
    this.sweep(now, 2);
    return this.index.size < maxKeys;
  }

  /** Two at a time while above the bound, so that a table shrinks to a lowered `max_keys`. */
  private evictOldest(maxKeys: number): void {
    for (let turn = 0; turn < 2 && this.index.size >= maxKeys; turn++) {
      this.remove(this.index.oldest);
      this.overflows++;
    }
  }

  private remove(slot: number): void {
    this.index.remove(slot);
    this.shelf.clear(slot);
  }
}
