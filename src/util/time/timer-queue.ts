import type { Clock } from './clock.js';
import { Deadline, INSTANT } from './deadline.js';
import { RankedSet, type Ranked } from '../collections/ranked-set.js';

/** Hands over items at their times, strictly in order, which Node's own timers do not promise. */
export class TimerQueue<T> {
  private readonly entries = new RankedSet<T>();
  private readonly deadline: Deadline;
  private added = 0;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: (item: T) => void,
  ) {
    this.deadline = new Deadline(clock, () => this.run());
  }

  get size(): number {
    return this.entries.size;
  }

  latest(): Ranked<T> | undefined {
    return this.entries.last();
  }

  add(item: T, time: number): Ranked<T> {
    const entry = this.entries.add(item, time, this.added++);
    this.schedule();
    return entry;
  }

  remove(entry: Ranked<T>): void {
    this.entries.delete(entry);
    this.schedule();
  }

  private schedule(): void {
    const next = this.entries.first();
    if (next) this.deadline.set(next.rank);
    else this.deadline.cancel();
  }

  private run(): void {
    const now = this.clock.now() + INSTANT;
    for (let next = this.entries.first(); next && next.rank <= now; next = this.entries.first()) {
      this.entries.delete(next);
      this.onDue(next.item);
    }
    this.schedule();
  }
}
