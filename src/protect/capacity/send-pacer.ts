import type { Clock } from '../../util/time/clock.js';
import { Deadline, INSTANT } from '../../util/time/deadline.js';
import { Pacer, SLACK } from './pacer.js';

/** With more than this much waiting here, the gate lets nothing further out of its queue. */
const CROWDED = 100;

/**
 * Enforces the pace a second time, at the moment of writing. Requests leave the queue evenly, but one that has to
 * open a connection is caught up by the next, and a retry does not come from the queue at all.
 */
export class SendPacer {
  readonly pacer = new Pacer();
  private readonly line: { cost: number; send: () => void }[] = [];
  private readonly deadline: Deadline;

  constructor(
    private readonly clock: Clock,
    private readonly onMoved: () => void,
  ) {
    this.deadline = new Deadline(clock, () => this.advance());
  }

  get isCrowded(): boolean {
    return this.line.length * this.pacer.interval > CROWDED;
  }

  /** Whether a send may go now. If so, it is counted. */
  tryPass(cost: number): boolean {
    return this.line.length === 0 && this.spend(cost);
  }

  join(cost: number, send: () => void): void {
    this.line.push({ cost, send });
    this.deadline.set(this.pacer.readyAt);
  }

  advance(): void {
    while (this.line.length > 0 && this.spend(this.line[0]!.cost)) this.line.shift()!.send();
    if (this.line.length > 0) this.deadline.set(this.pacer.readyAt);
    this.onMoved();
  }

  private spend(cost: number): boolean {
    if (this.pacer.interval === 0) return true;
    const now = this.clock.now();
    if (this.pacer.readyAt > now + INSTANT) return false;
    this.pacer.spend(cost, now, SLACK);
    return true;
  }
}
