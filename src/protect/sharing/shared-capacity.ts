import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock } from '../../util/time/clock.js';
import { Capacity } from '../capacity/capacity.js';
import { intervalOf } from '../capacity/pacer.js';
import type { Slots } from '../capacity/slots.js';
import type { Ticket } from '../queue/ticket.js';
import { sum } from './apportion.js';
import type { Coordinator } from './coordinator.js';
import { Negotiator, type CapacityUser } from './negotiator.js';

/**
 * An upstream's capacity, shared with other processes. A request uses what this process holds, and never calls the
 * coordinator itself; the Negotiator sees to what is held.
 */
export class SharedCapacity extends Capacity {
  private readonly negotiator: Negotiator;
  private settings: Protection | undefined;
  private wasUp = true;

  constructor(
    slots: Slots,
    upstream: string,
    private readonly coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    super(slots);
    this.negotiator = new Negotiator(slots, upstream, coordinator, user, clock);
  }

  override configure(settings: Protection, now: number): void {
    this.settings = settings;
    this.slots.configure(settings.concurrency);
    this.paceAlone(now);
    this.negotiator.configure(settings);
  }

  override get processes(): number {
    return this.negotiator.membership.processes;
  }

  override opensAt(cost: number): number {
    const { negotiator } = this;
    const now = this.clock.now();
    if (this.slots.inUse >= negotiator.usableSlots(now)) return Infinity;
    if (negotiator.pace.interval === 0) return -Infinity;
    return Math.min(this.turnAt(cost, now), this.coordinator.isUp ? Infinity : this.pacer.readyAt);
  }

  override get roomSlots(): number {
    return this.coordinator.isUp ? this.slots.limit : Math.max(1, this.negotiator.usableSlots(this.clock.now()));
  }

  override get mayYield(): boolean {
    return !this.coordinator.isUp || this.negotiator.places.hasPlace;
  }

  override get isUndecided(): boolean {
    return this.negotiator.isUndecided;
  }

  override get isFull(): boolean {
    return this.negotiator.slotLease.isContended || this.slots.inUse + this.othersInUse >= this.slots.limit;
  }

  override get promised(): number {
    const { turns, membership, pace } = this.negotiator;
    const isOnDemand = pace.interval > 0 && membership.roster.me?.flow === 0;
    return isOnDemand ? turns.count(membership.remote.toRemote(this.clock.now())) : 0;
  }

  override asked(ticket: Ticket, now: number): void {
    this.negotiator.asked(ticket, now);
  }

  override expect(ticket: Ticket, isExpected: boolean): void {
    this.negotiator.expect(ticket, isExpected);
  }

  override take(ticket: Ticket, now: number, slack: number): number {
    const { turns, places, demand, membership, pace } = this.negotiator;
    const { cost } = ticket.applicant;
    if (pace.interval > 0) {
      if (this.coordinator.isUp || this.turnAt(cost, now) < this.pacer.readyAt) turns.spend(cost, membership.remote.toRemote(now), slack);
      else this.pacer.spend(cost, now, slack);
    }
    ticket.hasPlace = this.user.dispatcher.yields(ticket);
    if (ticket.hasPlace) places.running++;
    demand.granted();
    return ++this.slots.inUse + (this.slots.isEstimated ? this.othersInUse : 0);
  }

  override free(ticket: Ticket, now: number): void {
    super.free(ticket, now);
    this.negotiator.freed(ticket, now);
  }

  override waitFor(chargeAhead: number, start: number): number {
    const { turns, membership, pace, slotLease } = this.negotiator;
    if (!this.coordinator.isUp) return super.waitFor(chargeAhead * this.processes, start);
    const isShared = slotLease.isContended || membership.roster.peers.some(({ asks }) => asks >= 1);
    const part = isShared ? Math.max(slotLease.exact / this.slots.limit, 1 / 2) : 1;
    const burst = (pace.burst - 1) * pace.interval;
    const turnAt = pace.interval > 0 ? Math.min(this.turnAt(1, start) + burst, membership.remote.toLocal(turns.paidAt)) : 0;
    // The time that a turn takes to come is not held against a request, even one that may not wait.
    const firstTurn = Math.max(0, turnAt - start - (this.promised > 0 || membership.roster.me?.flow ? Infinity : 0));
    return Math.max(0, firstTurn + chargeAhead / part - burst);
  }

  override update(now: number): void {
    if (this.wasUp && !this.coordinator.isUp) this.paceAlone(now);
    this.wasUp = this.coordinator.isUp;
    this.negotiator.review(now);
  }

  override close(): void {
    this.negotiator.close();
  }

  private get othersInUse(): number {
    return sum(this.negotiator.membership.roster.peers.map(({ isShort, held, inUse }) => (isShort ? held : Math.min(held, inUse))));
  }

  private turnAt(cost: number, now: number): number {
    const { turns, membership } = this.negotiator;
    return membership.remote.toLocal(turns.opensAt(cost, membership.remote.toRemote(now)));
  }

  /** Without the coordinator, it keeps to an equal share of the pace, from where the turns that were dealt end. */
  private paceAlone(now: number): void {
    const { processes, settings } = this;
    const { turns, membership } = this.negotiator;
    const burst = Math.max(1, Math.floor((settings?.burst ?? 1) / processes));
    this.pacer.adopt({ interval: intervalOf(settings?.rate) * processes, burst }, now);
    if (turns.paidAt > 0) this.pacer.holdUntil(membership.remote.toLocal(turns.paidAt));
  }
}
