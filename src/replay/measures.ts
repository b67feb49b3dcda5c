import { SECOND } from '../util/units.js';

/** Ways of summing up any number of requests in a fixed amount of memory. */

export interface Counts {
  requests: number;
  /** Those that were delayed first are included. */
  forwarded: number;
  delayed: number;
  refused: number;
}

export const noCounts = (): Counts => ({ requests: 0, forwarded: 0, delayed: 0, refused: 0 });

const STEP = Math.log(1.01);

/** Durations, to within 1%. */
export class Waits {
  private readonly counts: number[] = [];
  private total = 0;
  private longest = 0;

  add(wait: number): void {
    const bucket = Math.round(Math.log1p(wait) / STEP);
    this.counts[bucket] = (this.counts[bucket] ?? 0) + 1;
    this.total++;
    this.longest = Math.max(this.longest, wait);
  }

  summary(): { median_ms: number; p99_ms: number; max_ms: number } {
    return { median_ms: this.quantile(0.5), p99_ms: this.quantile(0.99), max_ms: Math.round(this.longest) };
  }

  private quantile(share: number): number {
    let seen = 0;
    const bucket = this.counts.findIndex((count = 0) => (seen += count) >= share * this.total);
    return bucket < 0 ? 0 : Math.round(Math.min(Math.expm1(bucket * STEP), this.longest));
  }
}

/** The most events in any one second of the clock. They must come in order. */
export class Peak {
  perSecond = 0;
  private second = NaN;
  private count = 0;

  /** Returns the count of this second so far. */
  add(time: number): number {
    const second = Math.floor((time + 1e-3) / SECOND);
    this.count = second === this.second ? this.count + 1 : 1;
    this.second = second;
    this.perSecond = Math.max(this.perSecond, this.count);
    return this.count;
  }
}

const MOST_BINS = 600;

export interface Bin {
  forwarded: number;
  delayed: number;
  refused: number;
  peak_before: number;
  peak_after: number;
}

const emptyBin = (): Bin => ({ forwarded: 0, delayed: 0, refused: 0, peak_before: 0, peak_after: 0 });

/** Figures over time. Its bins grow wider as the log grows longer. */
export class Timeline {
  bins: Bin[] = [];
  width = SECOND;

  /** @param elapsed since the start of the log */
  at(elapsed: number): Bin {
    while (elapsed >= MOST_BINS * this.width) this.widen();
    const index = Math.floor(elapsed / this.width);
    while (this.bins.length <= index) this.bins.push(emptyBin());
    return this.bins[index]!;
  }

  private widen(): void {
    this.width *= 2;
    this.bins = this.bins.flatMap((a, i) => {
      const b = this.bins[i + 1] ?? emptyBin();
      if (i % 2 === 1) return [];
      const [peak_before, peak_after] = [Math.max(a.peak_before, b.peak_before), Math.max(a.peak_after, b.peak_after)];
      return {
        forwarded: a.forwarded + b.forwarded,
        delayed: a.delayed + b.delayed,
        refused: a.refused + b.refused,
        peak_before,
        peak_after,
      };
    });
  }
}
