import type { Protection } from '../../config/schema/upstreams.js';
import { Estimator, type Sample } from '../estimator.js';

/** How many recent requests the mean time in a slot rests on. */
const MEMORY = 50;

/** An upstream's slots: how many there are, how many are in use, and how long a request holds one. */
export class Slots {
  inUse = 0;
  meanHold = 0;
  private holds = 0;
  private fixed = Infinity;
  private estimator: Estimator | undefined;

  get limit(): number {
    return this.estimator?.limit ?? this.fixed;
  }

  get isEstimated(): boolean {
    return this.estimator !== undefined;
  }

  /** Replaces this process's estimate of the limit with the leading process's. */
  follow(limit: number): void {
    if (limit > 0) this.estimator?.adopt(limit);
  }

  configure(bounds: Protection['concurrency']): void {
    this.fixed = bounds?.max ?? Infinity;
    if (!bounds || bounds.min === bounds.max) this.estimator = undefined;
    else if (this.estimator) this.estimator.setBounds(bounds.min, bounds.max);
    else this.estimator = new Estimator(bounds.min, bounds.max);
  }

  observe(sample: Sample, now: number): void {
    this.estimator?.observe(sample, now);
  }

  recordHold(duration: number): void {
    this.holds = Math.min(this.holds + 1, MEMORY);
    // One very long request should not make the next fifty look hopeless.
    const counted = this.holds < MEMORY ? duration : Math.min(duration, MEMORY * Math.max(this.meanHold, 1));
    this.meanHold += (counted - this.meanHold) / this.holds;
  }

  /** The likely wait of a request with that many before it. It errs low, since a refusal rests on it. */
  waitFor(requestsAhead: number): number {
    return this.limit === Infinity ? 0 : (requestsAhead * this.meanHold) / this.limit;
  }
}
