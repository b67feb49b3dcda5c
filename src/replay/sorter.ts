import { RankedSet } from '../util/collections/ranked-set.js';
import { SECOND } from '../util/units.js';
import type { Entry } from './entry.js';

/** How far out of order a line may be, in seconds. */
const WINDOW = 65;
/** The most entries held at once. A busier minute than this is sorted in a shorter window. */
const MOST_HELD = 500_000;
/** After this many late lines in a row, it is the log that has gone back in time. */
const JUMP_AFTER = 100;

/** Puts a log's entries in order of time, and spreads those that have only a second evenly within it. */
export class Sorter {
  /** Entries that came too late to be put in their place. */
  late = 0;
  jumps = 0;
  /** Sorted, and ready to be taken. */
  ready: Entry[] = [];
  private readonly bySecond = new Map<number, Entry[]>();
  private readonly seconds = new RankedSet<Entry[]>();
  private held = 0;
  private newest = -Infinity;
  private released = -Infinity;
  private stragglers: Entry[] = [];

  add(entry: Entry): void {
    const second = Math.floor(entry.time / SECOND);
    if (second <= this.released || second < this.newest - WINDOW) return this.addLate(entry);
    if (this.stragglers.length > 0) this.admitStragglers();
    this.hold(entry, second);
    this.newest = Math.max(this.newest, second);
    while (this.seconds.first()!.rank < this.newest - WINDOW || this.held > MOST_HELD) if (!this.releaseOldest()) break;
  }

  finish(): void {
    this.admitStragglers();
    while (this.releaseOldest());
  }

  private hold(entry: Entry, second: number): void {
    const entries = this.bySecond.get(second);
    if (entries) entries.push(entry);
    else this.bySecond.set(second, this.seconds.add([entry], second, 0).item);
    this.held++;
  }

  private addLate(entry: Entry): void {
    if (this.stragglers.push(entry) < JUMP_AFTER) return;
    const { stragglers } = this;
    this.stragglers = [];
    this.finish();
    this.jumps++;
    this.newest = this.released = -Infinity;
    for (const straggler of stragglers) this.add(straggler);
  }

  /** They go in the earliest second that is still open. */
  private admitStragglers(): void {
    const second = Math.max(this.released + 1, this.newest - WINDOW);
    for (const entry of this.stragglers)
      this.hold(Object.assign(entry, { time: second * SECOND, isCoarse: true }), second);
    this.late += this.stragglers.length;
    this.stragglers = [];
  }

  /** Returns whether any is left. */
  private releaseOldest(): boolean {
    const oldest = this.seconds.first();
    if (!oldest) return false;
    const { item: entries, rank: second } = oldest;
    this.seconds.delete(oldest);
    this.bySecond.delete(second);
    this.held -= entries.length;
    this.released = second;
    entries.forEach((entry, i) => entry.isCoarse && (entry.time += (i * SECOND) / entries.length));
    if (!entries.every(({ isCoarse }) => isCoarse)) entries.sort((a, b) => a.time - b.time);
    for (const entry of entries) this.ready.push(entry);
    return this.seconds.size > 0;
  }
}
