import type { Rule } from '../../config/rules.js';
import type { Algorithm } from '../../limits/algorithms/algorithm.js';
import type { Charge } from '../../limits/charge.js';
import { KeyIndex, NONE } from './key-index.js';
import type { StateArray } from './state-arrays.js';

/** The counter that new keys share when a table that may not evict is full. No real key looks like it. */
const OVERFLOW = '(overflow)';

/** The counters of one limit, by key. */
export class Table<R extends Rule = Rule, State = unknown> {
  /** Keys that were dropped early, or had to share a counter, because the table was full. */
  overflows = 0;
  private readonly keys = new KeyIndex();
  /** What `assess` last looked at, for `spend`. */
  private index = NONE;
  private state: State | undefined;

  /**
   * @param evicts whether a live counter may be dropped to make room
   * @param sweepTime how far the clock has certainly got, given what it reads
   */
  constructor(
    readonly name: string,
    readonly algorithm: Algorithm<R, State>,
    private readonly states: StateArray<State>,
    private readonly evicts: boolean,
    private readonly sweepTime: (now: number) => number = (now) => now,
  ) {}

  get size(): number {
    return this.keys.size;
  }

  assess(charge: Charge, now: number): void {
    let index = this.keys.find(charge.key);
    if (index === NONE && !this.evicts && !this.hasRoom(charge.limit.max_keys, now)) {
      charge.counter = OVERFLOW;
      this.overflows++;
      index = this.keys.find(OVERFLOW);
    }
    const state = index === NONE ? this.states.blank() : this.states.get(index);
    this.algorithm.assess(state, charge.rule as R, charge, now);
    this.index = index;
    this.state = state;
    if (index !== NONE) this.keys.touch(index);
  }

  /** Pays the charge that was last assessed. */
  spend(charge: Charge, now: number): void {
    const state = this.state!;
    this.algorithm.spend(state, charge.rule as R, charge, now);
    charge.paid = true;
    charge.paidAt = now;
    if (this.index === NONE) {
      if (this.evicts && !this.hasRoom(charge.limit.max_keys, now)) this.evictOldest(charge.limit.max_keys);
      this.index = this.keys.add(charge.counter);
    }
    this.states.put(this.index, state);
  }

  refund(charge: Charge, now: number): void {
    const index = this.keys.find(charge.counter);
    if (index === NONE) return;
    const state = this.states.get(index);
    this.algorithm.refund(state, charge.rule as R, charge, now);
    if (this.algorithm.freshAt(state) <= this.sweepTime(now)) this.remove(index);
    else this.states.put(index, state);
  }

  delete(key: string): void {
    const index = this.keys.find(key);
    if (index !== NONE) this.remove(index);
  }

  /** It may be iterated in slices while the table is in use. */
  *entries(): Generator<[key: string, state: State]> {
    for (let index = 0; index < this.keys.extent; index++) {
      const key = this.keys.keyAt(index);
      if (key !== undefined) yield [key, this.states.get(index)];
    }
  }

  get(key: string): State | undefined {
    const index = this.keys.find(key);
    return index === NONE ? undefined : this.states.get(index);
  }

  set(key: string, state: State): void {
    const index = this.keys.find(key);
    this.states.put(index === NONE ? this.keys.add(key) : index, state);
  }

  /** Drops up to `most` of the oldest counters, stopping at one that has not fully refilled. Returns how many. */
  sweep(now: number, most: number): number {
    const time = this.sweepTime(now);
    let dropped = 0;
    for (; dropped < most && this.keys.oldest !== NONE; dropped++) {
      if (this.algorithm.freshAt(this.states.get(this.keys.oldest)) > time) break;
      this.remove(this.keys.oldest);
    }
    return dropped;
  }

  private hasRoom(maxKeys: number, now: number): boolean {
    this.sweep(now, 2);
    return this.keys.size < maxKeys;
  }

  /** Two at a time while above the bound, so that a table shrinks to a lowered `max_keys`. */
  private evictOldest(maxKeys: number): void {
    for (let evicted = 0; evicted < 2 && this.keys.size >= maxKeys; evicted++) {
      this.remove(this.keys.oldest);
      this.overflows++;
    }
  }

  private remove(index: number): void {
    this.keys.remove(index);
    this.states.clear(index);
  }
}
