import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock } from '../../util/time/clock.js';
import { Capacity } from '../capacity/capacity.js';
import type { Slots } from '../capacity/slots.js';
import type { Ticket } from '../queue/ticket.js';
import { sum } from './apportion.js';
import type { Coordinator } from './coordinator.js';
import { Negotiator, type CapacityUser } from './negotiator.js';

/**
 * An upstream's capacity, shared with other processes. A request uses what this process holds, and never calls the
 * coordinator itself: the Negotiator sees to what is held. The base class's pacer serves while the coordinator is down.
 */
export class SharedCapacity extends Capacity {
  private readonly negotiator: Negotiator;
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
    this.slots.configure(settings.concurrency);
    this.negotiator.configure(settings, now);
    this.paceAlone(now);
  }

  override get paidAt(): number {
    const { turnLease, membership, spentUntil } = this.negotiator;
    return Math.max(super.paidAt, spentUntil, turnLease.paidAt > 0 ? membership.remote.toLocal(turnLease.paidAt) : 0);
  }

  override holdUntil(time: number): void {
    this.negotiator.spentUntil = time;
  }

  override get processes(): number {
    return this.negotiator.membership.processes;
  }

  override opensAt(cost: number): number {
    const { slotLease, turnLease } = this.negotiator;
    const now = this.clock.now();
    if (this.slots.inUse >= slotLease.usable(now)) return Infinity;
    if (turnLease.interval === 0) return -Infinity;
    return Math.min(this.turnAt(cost, now), this.coordinator.isUp ? Infinity : this.pacer.readyAt);
  }

  override get roomSlots(): number {
    return this.coordinator.isUp ? this.slots.limit : Math.max(1, this.negotiator.slotLease.usable(this.clock.now()));
  }

  override get mayYield(): boolean {
    return !this.coordinator.isUp || this.negotiator.roomLease.hasPlace;
  }

  override get isUndecided(): boolean {
    const { membership, slotLease, turnLease, waitingSince } = this.negotiator;
    const { roster, remote, isLeased } = membership;
    const now = this.clock.now();
    if (!this.coordinator.isUp) return false;
    if (!roster.me || !isLeased) return true;
    // That is time enough to ask twice, and for another process to give up what it does not use.
    if (now - waitingSince > 5 * remote.roundTrip + remote.lead + 5) return false;
    if (roster.me.isShort && slotLease.isContended && this.inUseByAll >= this.slots.limit) return false;
    if (turnLease.interval === 0 || roster.me.flow > 0) return true;
    return Math.min(this.turnAt(1, now), remote.toLocal(turnLease.undealtAt)) <= now + remote.lead;
  }

  override get isFull(): boolean {
    return this.negotiator.slotLease.isContended || this.inUseByAll >= this.slots.limit;
  }

  override get promised(): number {
    const { turnLease, membership } = this.negotiator;
    const isOnDemand = turnLease.interval > 0 && membership.roster.me?.flow === 0;
    return isOnDemand ? turnLease.count(membership.remote.toRemote(this.clock.now())) : 0;
  }

  override asked(ticket: Ticket, now: number): void {
    this.negotiator.asked(ticket, now);
  }

  override expect(ticket: Ticket, isExpected: boolean): void {
    const { demand } = this.negotiator;
    if (isExpected) demand.expect(ticket, this.clock.now());
    else if (demand.expected.size > 0) demand.expected.delete(ticket);
  }

  override take(ticket: Ticket, now: number, slack: number): number {
    const { roomLease, demand, turnLease, membership } = this.negotiator;
    const { cost } = ticket.applicant;
    if (!this.coordinator.isUp && this.pacer.readyAt <= this.turnAt(cost, now)) this.pacer.spend(cost, now, slack);
    else if (turnLease.interval > 0) turnLease.spend(cost, membership.remote.toRemote(now), slack);
    ticket.hasPlace = this.user.dispatcher.yields(ticket);
    if (ticket.hasPlace) roomLease.started();
    demand.granted();
    this.slots.inUse++;
    return this.slots.isEstimated ? this.inUseByAll : this.slots.inUse;
  }

  override free(ticket: Ticket, now: number): void {
    super.free(ticket, now);
    this.negotiator.freed(ticket, now);
  }

  override waitFor(chargeAhead: number, start: number): number {
    const { turnLease, membership, slotLease } = this.negotiator;
    const { roster, remote } = membership;
    if (!this.coordinator.isUp) return super.waitFor(chargeAhead * this.processes, start);
    const isShared = slotLease.isContended || roster.peers.some(({ asks }) => asks >= 1);
    const part = isShared ? Math.max(slotLease.exact / this.slots.limit, 1 / 2) : 1;
    // The time that a turn takes to come is not held against a request, even one that may not wait.
    const hasTurns = turnLease.interval === 0 || this.promised > 0 || roster.me?.flow;
    const firstTurn = hasTurns ? 0 : Math.max(0, remote.toLocal(turnLease.paidAt) - start);
    return Math.max(0, firstTurn + chargeAhead / part - turnLease.advance);
  }

  override update(now: number): void {
    if (this.wasUp && !this.coordinator.isUp) this.paceAlone(now);
    this.wasUp = this.coordinator.isUp;
    this.negotiator.review(now);
  }

  override close(): void {
    this.negotiator.close();
  }

  private get inUseByAll(): number {
    const { peers } = this.negotiator.membership.roster;
    return this.slots.inUse + sum(peers.map(({ isShort, held, inUse }) => (isShort ? held : Math.min(held, inUse))));
  }

  private turnAt(cost: number, now: number): number {
    const { turnLease, membership } = this.negotiator;
    return membership.remote.toLocal(turnLease.opensAt(cost, membership.remote.toRemote(now)));
  }

  /** Without the coordinator, it keeps to an equal share of the pace, from where the turns that were dealt end. */
  private paceAlone(now: number): void {
    const { turnLease, membership } = this.negotiator;
    const { interval, burst, paidAt } = turnLease;
    const { processes } = this;
    this.pacer.adopt({ interval: interval * processes, burst: Math.max(1, Math.floor(burst / processes)) }, now);
    if (paidAt > 0) this.pacer.holdUntil(membership.remote.toLocal(paidAt));
  }
}
