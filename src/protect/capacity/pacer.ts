import type { Protection } from '../../config/schema/upstreams.js';

/**
 * How much lateness may be made up for. Timers fire a millisecond or so late, and without this a fast pace would
 * fall short; much more, and a stall would be followed by a burst.
 */
export const SLACK = 4;

/** The time between turns, or 0 if there is no pace. */
export function intervalOf(rate: Protection['rate']): number {
  return rate ? rate.period / rate.count : 0;
}

export interface Pace {
  interval: number;
  burst: number;
}

/**
 * Converts `paidAt` to a new pace. Turns spent from the old burst stay spent, up to the size of the new burst; turns
 * spent beyond the old burst all carry over.
 */
export function repaced(paidAt: number, from: Pace, to: Pace, now: number): number {
  if (paidAt <= now || (from.interval === to.interval && from.burst === to.burst)) return paidAt;
  const owed = from.interval > 0 ? (paidAt - now) / from.interval : 0;
  return now + (Math.min(owed, from.burst, to.burst) + Math.max(0, owed - from.burst)) * to.interval;
}

/** Spaces sends so that any span T holds at most `burst` + rate × (T + SLACK) of them. With no rate, it never waits. */
export class Pacer {
  interval = 0;
  burst = 1;
  /** When the pace will have caught up with everything sent so far: GCRA's theoretical arrival time. */
  paidAt = -Infinity;

  configure({ rate, burst = 1 }: Pick<Protection, 'rate' | 'burst'>, now: number): void {
    this.adopt({ interval: intervalOf(rate), burst }, now);
  }

  adopt(pace: Pace, now: number): void {
    this.paidAt = repaced(this.paidAt, this, pace, now);
    this.interval = pace.interval;
    this.burst = pace.burst;
  }

  /** Counts every turn before `time` as spent. */
  holdUntil(time: number): void {
    this.paidAt = Math.max(this.paidAt, time);
  }

  /** When the next send may go. */
  get readyAt(): number {
    return this.paidAt - (this.burst - 1) * this.interval;
  }

  /** The wait of a send with `costAhead` before it. */
  waitFor(costAhead: number, now: number): number {
    return Math.max(0, Math.max(0, this.paidAt - now) + (costAhead + 1 - this.burst) * this.interval);
  }

  /** @param slack how late this send may be considered to be */
  spend(cost: number, now: number, slack: number): void {
    if (this.interval > 0) this.paidAt = Math.max(this.paidAt, now - slack) + cost * this.interval;
  }

  /** Delays the next send if this one was written later than its turn. */
  sentLate(cost: number, now: number): void {
    if (this.interval > 0) this.paidAt = Math.max(this.paidAt, now - SLACK + cost * this.interval);
  }
}
