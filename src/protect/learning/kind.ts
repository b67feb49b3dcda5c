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

  /** Whether it, or the kind that it is taken to be like, is proven and has been answered in time since `time`. */
  isVouchedSince(time: number): boolean {
    if (this.isProven) return this.answeredAt > time;
    return this.similar !== undefined && Math.max(this.answeredAt, this.similar.answeredAt) > time;
  }

  /** What strangers ask changes with who they are, so without a fresh answer of their own, they go one at a time. */
  isInDoubtAt(now: number): boolean {
    const isStale = !this.isOfRegulars && now - this.answeredAt > Math.max(SECOND, 10 * this.time.mean);
    return this.isInDoubt || (isStale && this.unanswered > 0);
  }

  override answered(leastWindow: number, now: number): void {
    this.answers++;
    super.answered(leastWindow, now);
  }

  /** Another process has proved that it takes about this long. */
  adopt(duration: number, now: number): void {
    this.learn(duration);
    this.answered(KIND_WINDOW, now);
    this.answers = ANSWERS_TO_PROVE;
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
