import type { Protection } from '../../config/schema/upstreams.js';
import type { Ticket } from '../queue/ticket.js';
import { Pacer } from './pacer.js';
import type { Slots } from './slots.js';

/** What an upstream can take: its pace and its slots. This base class is for a process that does not share them. */
export class Capacity {
  protected readonly pacer = new Pacer();

  constructor(readonly slots: Slots) {}

  configure(settings: Protection, now: number): void {
    this.slots.configure(settings.concurrency);
    this.pacer.configure(settings, now);
  }

  /** When the pace will have caught up with all that has been sent. */
  get paidAt(): number {
    return this.pacer.paidAt;
  }

  /** Takes over the `paidAt` of the capacity that it replaces. */
  holdUntil(time: number): void {
    this.pacer.holdUntil(time);
  }

  /** How many processes share it. */
  get processes(): number {
    return 1;
  }

  get isFull(): boolean {
    return this.slots.inUse >= this.slots.limit;
  }

  /** When a request of this cost may go; Infinity while that depends on something other than time. */
  opensAt(_cost: number): number {
    return this.slots.inUse < this.slots.limit ? this.pacer.readyAt : Infinity;
  }

  /** The slots within which room is left for quick work. */
  get roomSlots(): number {
    return this.slots.limit;
  }

  /** Whether work that leaves room may start, if it has room. */
  get mayYield(): boolean {
    return true;
  }

  /** Whether queued requests may be waiting only for the coordinator's answer, rather than for capacity. */
  get isUndecided(): boolean {
    return false;
  }

  /** How many of those who wait already have their permit. */
  get promised(): number {
    return 0;
  }

  /** A request has come, and has been assessed. */
  asked(_ticket: Ticket, _now: number): void {}

  /** A request is likely to come at any moment, or no longer is. */
  expect(_ticket: Ticket, _isExpected: boolean): void {}

  /** Takes a slot and a turn. Returns how many requests are then in progress at the upstream. */
  take({ applicant }: Ticket, now: number, slack: number): number {
    this.pacer.spend(applicant.cost, now, slack);
    return ++this.slots.inUse;
  }

  free(_ticket: Ticket, _now: number): void {
    this.slots.inUse--;
  }

  /** The likely wait, from `start` on, of a request with these charges before it. It errs low: a refusal rests on it. */
  waitFor(chargeAhead: number, start: number): number {
    const { interval } = this.pacer;
    return interval > 0 ? this.pacer.waitFor(chargeAhead / interval, start) : chargeAhead;
  }

  /** Slots have been freed, or the queue has changed. */
  update(_now: number): void {}

  /** Called when a reload replaces or removes it. */
  close(): void {}
}
