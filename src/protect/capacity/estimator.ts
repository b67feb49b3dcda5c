import { SECOND } from '../../util/units.js';
import { Reading, type Sample } from './reading.js';
import { Shedding } from './shedding.js';

const FIRST_GUESS = 10;
const FIRST_STEP = 1.5;
const LARGEST_STEP = 2;
const SMALLEST_STEP = 1.2;
/** A slow service gives few readings, so until it is first seen to queue, each must count for more. */
const SLOW_SERVICE = { latency: SECOND / 2, step: 3 };
const FEWEST_SAMPLES = 16;
const MOST_SAMPLES = 128;
/** Latency that grows faster than this power of the load means that requests queue inside the upstream. */
const QUEUEING = 0.65;
/** After the upstream has shed load, the limit rests for this many readings. */
const REST = 8;

/**
 * Finds how many requests an upstream can work on at once. It only estimates; the gate enforces.
 *
 * Below the upstream's capacity, latency does not depend on load. Above it, latency grows in step with load, or
 * faster. So the limit is moved a little, again and again, and each reading is compared with the one before:
 * up while latency stays, down while it follows. There is no baseline to drift or to be fooled by one fast reply.
 */
export class Estimator {
  limit: number;
  /** Until the upstream is first seen to queue, and again after it has failed, steps are large and readings short. */
  isOpening = true;
  private step = FIRST_STEP;
  private direction: 1 | -1 = 1;
  /** Moves made in this direction. */
  private run = 0;
  private rest = 0;
  private wanted = FEWEST_SAMPLES;
  private previous: Reading | undefined;
  private reading = new Reading(-Infinity);
  private readonly shedding = new Shedding();

  constructor(
    private min: number,
    private max: number,
  ) {
    this.limit = this.bounded(FIRST_GUESS);
  }

  setBounds(min: number, max: number): void {
    this.min = min;
    this.max = max;
    this.limit = this.bounded(this.limit);
  }

  adopt(limit: number): void {
    if (this.bounded(limit) === this.limit) return;
    this.isOpening = limit >= FIRST_STEP * this.limit - 1;
    this.limit = this.bounded(limit);
    this.previous = undefined;
    this.reading = new Reading(this.reading.since);
  }

  observe(sample: Sample, now: number): void {
    const { reading, limit } = this;
    const shedsFrom = this.shedding.observe(sample);
    if (shedsFrom && shedsFrom <= limit) return this.settleAt(shedsFrom - 1, REST, now);
    if (sample.grantedAt < reading.since) return;
    reading.add(sample);

    const { count, failures, load } = reading;
    if (failures * 2 > count) {
      if (failures < Math.min(FEWEST_SAMPLES / 2, limit)) return;
      // Failures at a load well below the limit are not the limit's doing.
      return 2 * load > limit ? this.retreat(now) : this.restart(now);
    }
    const capacity = this.isOpening && count <= FEWEST_SAMPLES ? reading.evidentCapacity() : undefined;
    if (capacity && capacity < limit / 2) return this.settleAt(Math.round(capacity), 0, now);
    if (!this.isComplete(now)) return;

    // While the limit is not what holds the load down, nothing can be learnt by moving it.
    const isBinding =
      reading.heldBack >= count / 3 && (load > 0.7 * limit || reading.medianLatency > SLOW_SERVICE.latency);
    if (!isBinding || this.rest-- > 0) return this.restart(now);
    const growth = this.latencyGrowth();
    this.previous = reading;
    if (this.isOpening) this.open(growth, now);
    else this.move(growth === undefined ? (limit >= this.max ? -1 : 1) : growth > QUEUEING ? -1 : 1, now);
  }

  /** A service that answers seldom cannot be waited on for a long reading. */
  private isComplete(now: number): boolean {
    const { limit, reading, wanted } = this;
    const { count, since } = reading;
    if (this.isOpening && limit < FIRST_GUESS) return count >= limit;
    if (this.isOpening && count === Math.ceil(limit / 2) && reading.medianLatency > SLOW_SERVICE.latency) return true;
    const isOld = since > -Infinity && now - since > 10 * SECOND;
    return count >= Math.max(limit, isOld ? Math.min(wanted, 8 * limit) : wanted);
  }

  /** The power of the load with which latency has grown since the previous reading. */
  private latencyGrowth(): number | undefined {
    const { reading, previous } = this;
    const loadChange = previous ? Math.log(reading.load / previous.load) : 0;
    // A load that seldom reaches the limit hardly follows it, and so small a change would only magnify noise.
    const least = reading.load < 0.9 * this.limit ? 0.15 : 1e-4;
    return previous && Math.abs(loadChange) >= least ? reading.slowdownFrom(previous) / loadChange : undefined;
  }

  private open(growth: number | undefined, now: number): void {
    const { reading, limit } = this;
    const isSlow = reading.medianLatency > SLOW_SERVICE.latency;
    if (isSlow && (growth ?? 0) < QUEUEING / 4 && limit < this.max) {
      this.limit = this.bounded(limit * SLOW_SERVICE.step);
      return this.restart(now);
    }
    this.isOpening = limit < FIRST_GUESS && (growth ?? 0) <= QUEUEING && limit < this.max;
    if (isSlow && growth !== undefined && growth >= QUEUEING / 4) {
      // Throughput has stopped growing somewhere within the last step.
      this.limit = this.bounded(Math.round(limit / SLOW_SERVICE.step ** Math.min(growth, 1)));
      return this.restart(now);
    }
    this.move((growth ?? 0) > QUEUEING || limit >= this.max ? -1 : 1, now);
  }

  /** Near the answer, steps shrink and readings lengthen; on a long run one way, the reverse. */
  private move(direction: 1 | -1, now: number): void {
    this.run = direction === this.direction ? this.run + 1 : 1;
    if (direction !== this.direction) {
      this.step = Math.max(SMALLEST_STEP, Math.sqrt(this.step));
      this.wanted = Math.min(MOST_SAMPLES, this.wanted * 2);
    } else if (this.run > 3) {
      this.step = Math.min(LARGEST_STEP, this.step ** 1.5);
      this.wanted = Math.max(FEWEST_SAMPLES, this.wanted / 2);
    }
    this.direction = direction;
    const stepped = Math.round(this.limit * this.step ** direction);
    this.limit = this.bounded(stepped === this.limit ? stepped + direction : stepped);
    this.restart(now);
  }

  private retreat(now: number): void {
    this.settleAt(Math.floor(this.limit * 0.6), 0, now);
    this.isOpening = true;
  }

  private settleAt(limit: number, rest: number, now: number): void {
    this.limit = this.bounded(limit);
    this.isOpening = false;
    this.rest = rest;
    this.previous = undefined;
    this.step = SMALLEST_STEP;
    this.wanted = FEWEST_SAMPLES;
    this.direction = 1;
    this.run = 0;
    this.restart(now);
  }

  private restart(now: number): void {
    this.reading = new Reading(now);
  }

  private bounded(limit: number): number {
    return Math.min(Math.max(limit, this.min), this.max);
  }
}
