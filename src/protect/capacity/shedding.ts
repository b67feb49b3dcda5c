import type { Sample } from './reading.js';

const MEMORY = 64;
const LEAST_FAILURES = 4;
const LEAST_SUCCESSES = 6;

/** Spots an upstream that does not slow down beyond its capacity, but fails the excess at once. */
export class Shedding {
  private readonly samples: Sample[] = [];

  /** Returns the load from which requests fail, if there plainly is one. */
  observe(sample: Sample): number | undefined {
    const { samples } = this;
    // A run of failures must not push out the successes that they are compared with.
    const alike = samples.filter(({ failed }) => failed === sample.failed);
    if (alike.length >= MEMORY / 2) samples.splice(samples.indexOf(alike[0]!), 1);
    samples.push(sample);
    if (!sample.failed || alike.length + 1 < LEAST_FAILURES) return undefined;
    const loads = samples.flatMap(({ failed, load }) => (failed ? load : [])).sort((a, b) => a - b);
    const from = loads[loads.length >> 3]!;
    const successesBelow = samples.filter(({ failed, load }) => !failed && load < from).length;
    const successes = samples.length - loads.length;
    const isPlain =
      successesBelow >= Math.min(LEAST_SUCCESSES, 2 * from) && successes - successesBelow <= loads.length / 2;
    if (!isPlain) return undefined;
    samples.length = 0;
    return from;
  }
}
