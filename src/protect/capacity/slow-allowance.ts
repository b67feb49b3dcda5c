import { SECOND } from '../../util/units.js';
import { Estimate } from '../learning/estimate.js';

/** Beside slow work, quick requests may take this many times as long as without it; beyond `TOO_SLOW`, it is cut back. */
const HARMLESS = 1.15;
const TOO_SLOW = 1.5;
const SAMPLES_A_STEP = 16;

/**
 * With an estimated limit, how many slots slow work may hold while quick work is about. The limit may be above the
 * truth, and a slow request cannot be taken back. So this starts at one, and grows a step at a time while slow work is
 * being answered and quick work is no slower for it.
 */
export class SlowAllowance {
  slots = 1;
  /** Logarithms of quick requests' latency: with at most one slow request running, and lately. */
  private readonly alone = new Estimate();
  private readonly lately = new Estimate();
  private samplesSinceStep = 0;
  private steppedAt = -Infinity;

  quickAnswered(latency: number, slowRunning: number): void {
    const sample = Math.log(latency + 1);
    if (slowRunning <= 1 || this.alone.samples === 0) this.alone.add(sample);
    this.lately.add(sample);
    if (++this.samplesSinceStep < SAMPLES_A_STEP || this.slowdown < TOO_SLOW || slowRunning <= 1) return;
    this.slots = Math.max(1, Math.min(this.slots, slowRunning - 1));
    this.samplesSinceStep = 0;
  }

  slowAnswered(slowRunning: number, now: number): void {
    const hasEvidence = this.samplesSinceStep >= SAMPLES_A_STEP || now - this.steppedAt > SECOND;
    if (slowRunning < this.slots || !hasEvidence || this.slowdown > HARMLESS) return;
    this.slots += Math.ceil(this.slots / 4);
    this.samplesSinceStep = 0;
    this.steppedAt = now;
  }

  private get slowdown(): number {
    return Math.exp(this.lately.mean - this.alone.mean);
  }
}
