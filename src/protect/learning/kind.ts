import { SECOND } from '../../util/units.js';
import { Estimate } from './estimate.js';
import { Progress } from './progress.js';

export const KIND_WINDOW = 2;
/** A request is late beyond this many times what was expected, plus the timers' and the network's noise. */
const LATE_FACTOR = 4;
const NOISE = 20;
const ANSWERS_TO_PROVE = 3;

export function lateAfter(expected: number, deviation: number): number {
  return LATE_FACTOR * (expected + deviation) + NOISE;
}

/** What is known of requests that look alike. */
export class Kind extends Progress {
  /** How long they hold a slot. */
  readonly time = new Estimate();
  /** Replies in a row that were errors. */
  failures = 0;
  /** The most similar kind that is proven. This one is taken to be like it until it is proven itself. */
  similar: Kind | undefined;
  private answers = 0;
  /** Samples in a row that were far above the mean, or, if negative, far below it. */
  private outliers = 0;

  constructor(readonly isOfRegulars: boolean) {
    super(1);
  }

  get isKnown(): boolean {
    return this.time.samples > 0;
  }

  get isProven(): boolean {
    return this.answers >= ANSWERS_TO_PROVE;
  }

  get expected(): number | undefined {
    return this.isKnown ? this.time.mean : this.similar?.time.mean;
  }

  isLate(duration: number): boolean {
    return this.isKnown && duration > lateAfter(this.time.mean, this.time.deviation);
  }

  /** Whether its time can be relied on. What strangers ask changes with who they are, so their evidence must be fresh. */
  isTrusted(now: number): boolean {
    const witness = this.isProven ? this : this.similar;
    if (!witness || witness.isOfRegulars !== this.isOfRegulars) return false;
    return this.isOfRegulars || now - witness.answeredAt < Math.max(SECOND, 10 * witness.time.mean);
  }

  override answered(leastWindow: number, now: number): void {
    this.answers++;
    super.answered(leastWindow, now);
  }

  /** One outlier moves the estimate little. A run of them means that the kind has changed, and replaces it. */
  learn(duration: number): void {
    const { time } = this;
    const late = lateAfter(time.mean, time.deviation);
    const side = duration > late ? 1 : lateAfter(duration, 0) < time.mean ? -1 : 0;
    this.outliers = side * this.outliers > 0 ? this.outliers + side : side;
    if (!this.isKnown || this.outliers >= 2 || this.outliers <= -3) {
      time.restartFrom(duration);
      this.outliers = 0;
    } else {
      time.add(Math.min(duration, late));
    }
  }
}
