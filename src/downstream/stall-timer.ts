import type { Clock } from '../util/time/clock.js';
import { Deadline } from '../util/time/deadline.js';
import { KB, SECOND } from '../util/units.js';

/** Bytes a millisecond, below which a transfer that holds a slot is crawling. */
const SLOWEST = (16 * KB) / SECOND;
const FIRST_CREDIT = 10 * SECOND;

/**
 * Times a client that is sending or taking a body, and gives up on one that stalls. Once the transfer holds a slot,
 * it also gives up on one that crawls: waiting for the client spends credit, and each byte that moves earns some.
 */
export class StallTimer {
  private readonly deadline: Deadline;
  private credit = Infinity;
  private waitingSince: number | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly longestStall: number,
    giveUp: () => void,
  ) {
    this.deadline = new Deadline(clock, giveUp);
  }

  demandSpeed(): void {
    if (this.credit < Infinity) return;
    this.credit = FIRST_CREDIT;
    if (this.waitingSince !== undefined) this.wait();
  }

  tolerateSlowness(): void {
    this.credit = Infinity;
    if (this.waitingSince !== undefined) this.deadline.set(this.waitingSince + this.longestStall);
  }

  /** The next move is the client's. */
  wait(): void {
    this.waitingSince = this.clock.now();
    this.deadline.set(this.waitingSince + Math.min(this.longestStall, this.credit));
  }

  /** The client has moved, and is not being waited for until the next `wait`. */
  moved(bytes: number): void {
    if (this.credit < Infinity) {
      const waited = this.waitingSince === undefined ? 0 : this.clock.now() - this.waitingSince;
      this.credit = Math.min(this.credit - waited + bytes / SLOWEST, Math.max(this.longestStall, FIRST_CREDIT));
    }
    this.waitingSince = undefined;
    this.deadline.suspend();
  }

  stop(): void {
    this.deadline.cancel();
  }
}
