import type { Protection } from '../../config/schema/upstreams.js';
import type { Backlog } from '../queue/fair-queue.js';
import { Pacer } from './pacer.js';
import type { Slots } from './slots.js';

/** What an upstream can take: its pace and its slots. This one has them all to itself. */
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

  /** Whether those who wait may only be waiting for another process to say yes. */
  get isUndecided(): boolean {
    return false;
  }

  /** How many of those who wait already have their permit. */
  get promised(): number {
    return 0;
  }

  /** Returns how many requests the upstream then has. */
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

  /** Another has taken its place. */
  close(): void {}
}
