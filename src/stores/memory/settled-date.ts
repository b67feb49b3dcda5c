import type { Clock } from '../../util/time/clock.js';
import { HOUR, SECOND } from '../../util/units.js';

/** The wall clock, except that a jump ahead counts only once it has lasted an hour. Quotas are forgotten by this. */
export class SettledDate {
  /** The wall clock, less the steady one. */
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
