import type { BucketState } from '../../limits/algorithms/bucket.js';
import { bucket } from '../../limits/algorithms/bucket.js';
import { doubled } from './key-cells.js';

/** Holds one state for each slot. A state that is changed must be `put` back before the next call. */
export interface Shelf<State> {
  /** A fresh state, not yet in any slot. */
  blank(): State;
  get(slot: number): State;
  put(slot: number, state: State): void;
  clear(slot: number): void;
}

export class ObjectShelf<State> implements Shelf<State> {
  private readonly states: (State | undefined)[] = [];

  constructor(readonly blank: () => State) {}

  get(slot: number): State {
    return this.states[slot]!;
  }

  put(slot: number, state: State): void {
    this.states[slot] = state;
  }

  clear(slot: number): void {
    this.states[slot] = undefined;
  }
}

const WIDTH = 4;

/**
 * Buckets as rows of a typed array: 32 bytes a key, and nothing for the garbage collector to visit.
 * `get` gives a copy, which a bucket's `assess` changes freely.
 */
export class BucketShelf implements Shelf<BucketState> {
  private rows = new Float64Array(8 * WIDTH);
  private readonly gaps = new Map<number, BucketState['gaps']>();
  private readonly stored = bucket.fresh();
  private readonly unstored = bucket.fresh();

  blank(): BucketState {
    this.unstored.level = 0;
    this.unstored.gaps = undefined;
    return this.unstored;
  }

  get(slot: number): BucketState {
    const { rows, stored } = this;
    const row = slot * WIDTH;
    stored.level = rows[row]!;
    stored.at = rows[row + 1]!;
    stored.interval = rows[row + 2]!;
    stored.capacity = rows[row + 3]!;
    stored.gaps = this.gaps.size > 0 ? this.gaps.get(slot) : undefined;
    return stored;
  }

  put(slot: number, state: BucketState): void {
    const row = slot * WIDTH;
    if (row === this.rows.length) this.rows = doubled(this.rows, Float64Array);
    const { rows } = this;
    rows[row] = state.level;
    rows[row + 1] = state.at;
    rows[row + 2] = state.interval;
    rows[row + 3] = state.capacity;
    if (state.gaps) this.gaps.set(slot, state.gaps);
    else this.clear(slot);
  }

  clear(slot: number): void {
    if (this.gaps.size > 0) this.gaps.delete(slot);
  }
}
