import { Estimate } from './estimate.js';

/** A timeout is the same each time. People who give up are not, and nothing is concluded from them. */
const MOST_DEVIATION = 1 / 4;
const NOISE = 10;

/** How long a client, or most clients, wait for a reply before they leave. */
export class Patience {
  private readonly time = new Estimate();
  private leftAt = -Infinity;

  /**
   * @param leastDepartures how many it takes to be believed
   * @param memory how long after the last they are forgotten
   */
  constructor(
    private readonly leastDepartures: number,
    private readonly memory: number,
  ) {}

  left(after: number, now: number): void {
    if (now - this.leftAt > this.memory + after) this.time.restartFrom(after);
    else this.time.add(after);
    this.leftAt = now;
  }

  /** By when a client is expected to have left; one that is still there after that is more patient. */
  endsBy(now: number): number | undefined {
    const { samples, mean, deviation } = this.time;
    const isKnown = samples >= this.leastDepartures && deviation < MOST_DEVIATION * mean;
    return isKnown && now - this.leftAt < this.memory + mean ? mean + 3 * deviation + NOISE : undefined;
  }

  /** The greatest age at which a request that takes `duration` can still be sent. */
  lastStartFor(duration: number): number {
    return this.time.mean - this.time.deviation - duration;
  }
}
