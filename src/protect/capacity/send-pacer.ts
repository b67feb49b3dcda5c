import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock } from '../../util/time/clock.js';
import { Deadline, INSTANT } from '../../util/time/deadline.js';
import type { Ticket } from '../queue/ticket.js';
import { Pacer, SLACK } from './pacer.js';

/** With more than this many milliseconds of requests held here, the gate grants no more. */
const CROWDED = 100;

interface Held {
  since: number;
  send: (waited: number) => void;
}

/**
 * Spaces out granted requests again just before they are written. They leave the gate evenly, but one that must open a
 * connection is late, and would bunch up with the next. It never reorders them, and the gate bounds their number.
 */
export class SendPacer {
  private readonly pacer = new Pacer();
  private readonly held = new Map<Ticket, Held>();
  private heldCost = 0;
  private readonly deadline: Deadline;

  constructor(
    private readonly clock: Clock,
    private readonly onRoom: () => void,
  ) {
    this.deadline = new Deadline(clock, () => this.release());
  }

  get size(): number {
    return this.held.size;
  }

  get isCrowded(): boolean {
    return this.held.size * this.pacer.interval > CROWDED;
  }

  configure(settings: Protection, now: number): void {
    this.pacer.configure(settings, now);
    this.schedule();
  }

  /** Whether a request may be written now. If so, it is counted. */
  tryPass(cost: number): boolean {
    return this.held.size === 0 && this.spend(cost);
  }

  /** Returns false, and holds nothing, if the wait would be longer than `maxWait`. `send` must not throw. */
  join(ticket: Ticket, maxWait: number, send: Held['send']): boolean {
    const since = this.clock.now();
    if (this.pacer.waitFor(this.heldCost, since) > maxWait) return false;
    this.held.set(ticket, { since, send });
    this.heldCost += ticket.applicant.cost;
    this.schedule();
    return true;
  }

  leave(ticket: Ticket): void {
    if (this.held.size === 0 || !this.held.delete(ticket)) return;
    this.heldCost -= ticket.applicant.cost;
    this.schedule();
  }

  /** Corrects for a request that was written later than it passed. */
  sentAt(cost: number, now: number): void {
    this.pacer.sentLate(cost, now);
  }

  private release(): void {
    for (const [ticket, { since, send }] of this.held) {
      if (!this.spend(ticket.applicant.cost)) break;
      this.leave(ticket);
      send(this.clock.now() - since);
    }
    this.schedule();
    this.onRoom();
  }

  private schedule(): void {
    if (this.held.size > 0) this.deadline.set(this.pacer.readyAt);
    else this.deadline.cancel();
  }

  private spend(cost: number): boolean {
    if (this.pacer.interval === 0) return true;
    const now = this.clock.now();
    if (this.pacer.readyAt > now + INSTANT) return false;
    this.pacer.spend(cost, now, SLACK);
    return true;
  }
}
