import type { PermitGrant } from './coordinator.js';
import { SLACK } from './pacer.js';

/** After missing its turns this many times in a row, a process sends late, so that an overloaded one is not starved. */
const MOST_MISSED = 3;

/** The turns of a shared pace that one process has been given, on its own clock. */
export class LeasedTurns {
  /** Turns that requests have taken beyond what was paid for. */
  extra = 0;
  /** Our clock minus the coordinator's, estimated from the quickest answer. */
  clockOffset = Infinity;
  private times: number[] = [];
  private missed = 0;

  get size(): number {
    return this.times.length;
  }

  /** When the next request may be sent. One sent late would crowd the one that another process sends next. */
  nextAt(now: number): number {
    const isMissed = (): boolean => (this.times[0] ?? Infinity) < now - SLACK;
    if (isMissed() && this.missed < MOST_MISSED) {
      while (isMissed()) this.times.shift();
      this.missed++;
    }
    return this.times[0] ?? Infinity;
  }

  spend(unpaid: number): void {
    this.times.shift();
    this.missed = 0;
    this.extra += Math.max(0, unpaid);
  }

  accept({ turns, now }: PermitGrant, askedAt: number, answeredAt: number): void {
    // The coordinator read its clock between our asking and its answer, which also corrects for any drift or jump.
    this.clockOffset = Math.min(Math.max(this.clockOffset, askedAt - now), answeredAt - now);
    for (const turn of turns) this.times.push(turn + this.clockOffset);
  }

  clear(): void {
    this.times = [];
  }
}
