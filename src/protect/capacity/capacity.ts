import type { Protection } from '../../config/schema/upstreams.js';
import type { Backlog } from '../queue/fair-queue.js';
import { Pacer } from './pacer.js';
import type { Slots } from './slots.js';

/** What an upstream can take: its pace and its slots. This base class is for a process that does not share them. */
export class Capacity {
  protected readonly pacer = new Pacer();

  constructor(protected readonly slots: Slots) {}

  configure(settings: Protection, now: number): void {
    this.slots.configure(settings.concurrency);
    this.pacer.configure(settings, now);
  }

  /** When the next request may go; Infinity while that depends on something other than time. */
  get opensAt(): number {
    return this.slots.inUse < this.slots.limit ? this.pacer.readyAt : Infinity;
  }

  /** Whether queued requests may be waiting only for the coordinator's answer, rather than for capacity. */
  get isUndecided(): boolean {
    return false;
  }

  /** How many of those who wait already have their permit. */
  get promised(): number {
    return 0;
  }

  /** Takes a slot and a turn. Returns how many requests are then in progress at the upstream. */
  take(cost: number, now: number, slack: number): number {
    this.pacer.spend(cost, now, slack);
    return ++this.slots.inUse;
  }

  /** The likely wait of a request with `backlog` before it, from `start` on. */
  waitFor({ requests, cost }: Backlog, start: number): number {
    return Math.max(this.pacer.waitFor(cost, start), this.slots.waitFor(requests));
  }

  /** Slots have been freed, or the queue has changed. */
  update(): void {}

  /** Called when a reload replaces this capacity with another. */
  close(): void {}
}
