import { SECOND } from '../../util/units.js';

/** Another counts as being about for this long after it has asked. */
const PRESENCE = 10 * SECOND;

/** Says whether more than one client, or one kind, has asked lately. */
export class Company<Who> {
  private last: Who | undefined;
  private lastAt = -Infinity;
  private otherAt = -Infinity;

  asked(who: Who, now: number): void {
    if (who !== this.last) this.otherAt = this.lastAt;
    this.last = who;
    this.lastAt = now;
  }

  areSeveral(now: number): boolean {
    return now - this.otherAt < PRESENCE;
  }

  hasOtherThan(who: Who, now: number): boolean {
    return now - (who === this.last ? this.otherAt : this.lastAt) < PRESENCE;
  }
}
