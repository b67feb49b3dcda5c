import type { Clock } from '../../util/time/clock.js';
import { HOUR, SECOND } from '../../util/units.js';

/**
 * The wall clock, but ignoring a jump ahead until it has lasted an hour. Quota counts expire by this clock, so that a
 * briefly wrong date does not wipe them.
 */
export class SettledDate {
  /** The wall clock minus the monotonic one. */
  private offset: number;
  private aheadSince: number | undefined;

  constructor(private readonly clock: Clock) {
    this.offset = clock.wall() - clock.now();
  }

  of(wall: number): number {
    const now = this.clock.now();
    if (wall - now > this.offset + SECOND && now - (this.aheadSince ??= now) < HOUR) return now + this.offset;
    this.offset = wall - now;
    this.aheadSince = undefined;
    return wall;
  }
}
