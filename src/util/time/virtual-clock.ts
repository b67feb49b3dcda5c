import type { Clock, Timer } from './clock.js';
import { RankedSet } from '../collections/ranked-set.js';

/** A clock that moves only when told to. Timers fire in order, each at its exact time. */
export class VirtualClock implements Clock {
  private time = 0;
  private created = 0;
  private readonly timers = new RankedSet<() => void>();

  /** @param epoch what `wall()` reads when `now()` is 0 */
  constructor(public epoch = 0) {}

  get pendingTimers(): number {
    return this.timers.size;
  }

  now(): number {
    return this.time;
  }

  wall(): number {
    return this.epoch + this.time;
  }

  after(delay: number, fire: () => void): Timer {
    const entry = this.timers.add(fire, this.time + Math.max(delay, 0), this.created++);
    return { cancel: () => this.timers.delete(entry) };
  }

  idly(delay: number, fire: () => void): Timer {
    return this.after(delay, fire);
  }

  advance(duration: number): void {
    this.advanceTo(this.time + duration);
  }

  advanceTo(time: number): void {
    for (let next = this.timers.first(); next && next.rank <= time; next = this.timers.first()) {
      this.timers.delete(next);
      this.time = Math.max(this.time, next.rank);
      next.item();
    }
    this.time = Math.max(this.time, time);
  }

  /** Lets time pass with no timer firing, as when the event loop is blocked. */
  stall(duration: number): void {
    this.time += duration;
  }
}
