import type { BucketState } from '../../limits/algorithms/bucket.js';
import { bucket } from '../../limits/algorithms/bucket.js';
import { doubled } from './key-cells.js';

/** Holds one state for each index of a KeyIndex. A state that is changed must be `put` back before the next call. */
export interface StateArray<State> {
  /** A fresh state, not yet stored at any index. */
  blank(): State;
  get(index: number): State;
  put(index: number, state: State): void;
  clear(index: number): void;
}

export class ObjectArray<State> implements StateArray<State> {
  private readonly states: (State | undefined)[] = [];

  constructor(readonly blank: () => State) {}

  get(index: number): State {
    return this.states[index]!;
  }

  put(index: number, state: State): void {
    this.states[index] = state;
  }

  clear(index: number): void {
    this.states[index] = undefined;
  }
}

const WIDTH = 4;

/**
 * Buckets as rows of a typed array: 32 bytes a key, and nothing for the garbage collector to visit.
 * `get` gives a copy, which a bucket's `assess` changes freely.
 */
export class BucketArray implements StateArray<BucketState> {
  private rows = new Float64Array(8 * WIDTH);
  /** The fields that few buckets have. */
  private readonly extras = new Map<number, Pick<BucketState, 'gaps' | 'slower'>>();
  private readonly stored = bucket.fresh();
  private readonly unstored = bucket.fresh();

  blank(): BucketState {
    this.unstored.level = this.unstored.at = 0;
    this.unstored.gaps = this.unstored.slower = undefined;
    return this.unstored;
  }

  get(index: number): BucketState {
    const { rows, stored } = this;
    const row = index * WIDTH;
    stored.level = rows[row]!;
    stored.at = rows[row + 1]!;
    stored.interval = rows[row + 2]!;
    stored.capacity = rows[row + 3]!;
    const extras = this.extras.size > 0 ? this.extras.get(index) : undefined;
    stored.gaps = extras?.gaps;
    stored.slower = extras?.slower;
    return stored;
  }

  put(index: number, state: BucketState): void {
    const row = index * WIDTH;
    if (row === this.rows.length) this.rows = doubled(this.rows, Float64Array);
    const { rows } = this;
    rows[row] = state.level;
    rows[row + 1] = state.at;
    rows[row + 2] = state.interval;
    rows[row + 3] = state.capacity;
    const { gaps, slower } = state;
    if (gaps || slower) this.extras.set(index, { gaps, slower });
    else this.clear(index);
  }

  clear(index: number): void {
    if (this.extras.size > 0) this.extras.delete(index);
  }
}
