import { INSTANT } from '../util/time/deadline.js';
import type { Availability } from './availability.js';
import type { Capacity } from './capacity/capacity.js';
import type { Assessment } from './learning/assessment.js';
import type { Assessor } from './learning/assessor.js';
import { FLOODERS } from './learning/standings.js';
import { Branch } from './queue/branch.js';
import { FairQueue } from './queue/fair-queue.js';
import { DOUBTFUL, SET_ASIDE } from './queue/levels.js';
import { LANE_COUNT, type Ticket } from './queue/ticket.js';

/** A share pays for at most this many ordinary requests at a time. */
const MOST_FOR_SHARE = 8;

/** Keeps the waiting tickets, and chooses the next that may go: the fairest that has room and is not set aside. */
export class Dispatcher {
  readonly queue = new FairQueue();
  /** Those whose level may fall while they wait. */
  private readonly passedOver = new Set<Ticket>();

  constructor(
    private readonly assessor: Assessor,
    private readonly availability: Availability,
    private readonly gate: { readonly capacity: Capacity },
  ) {}

  get hasPassedOver(): boolean {
    return this.passedOver.size > 0;
  }

  /** Sets a ticket's level, and returns whether it may take a free slot. It must not be in the queue. */
  admits(ticket: Ticket, now: number): boolean {
    ticket.level = this.levelOf(ticket, now);
    return ticket.level <= this.highestLevel(ticket.applicant.lane);
  }

  add(ticket: Ticket, now: number): void {
    this.queue.add(ticket, now);
    if (ticket.level >= DOUBTFUL) this.passedOver.add(ticket);
    const { client } = ticket.assessment!;
    client.waiting++;
    if (this.assessor.standings.isLight(client, now)) (client.inLightLine ??= []).push(ticket);
  }

  remove(ticket: Ticket): void {
    this.queue.remove(ticket);
    this.forget(ticket);
  }

  /** Removes `next()` and counts it as served. */
  take(ticket: Ticket): void {
    this.queue.take(ticket, MOST_FOR_SHARE * this.assessor.charge);
    this.forget(ticket);
  }

  /** Charges a finished ticket's client for the time that it really took. */
  correct(ticket: Ticket, now: number): void {
    const charge = this.assessor.chargeFor(now - ticket.grantedAt, ticket.applicant.cost);
    this.queue.correct(ticket, charge - ticket.charge, now);
  }

  next(now: number): Ticket | undefined {
    for (let lane = 0; lane < LANE_COUNT; lane++) {
      const branch = this.queue.lanes[lane]!;
      if (branch.backlog.size === 0) continue;
      const highest = this.highestLevel(lane);
      for (let ticket = branch.next(highest); ticket; ticket = branch.next(highest)) {
        this.relevel(ticket, now);
        if (ticket.level <= highest) return ticket;
      }
    }
    return undefined;
  }

  /** Looks again at the tickets that were passed over. */
  reconsider(now: number): void {
    for (const ticket of [...this.passedOver]) this.relevel(ticket, now);
  }

  /** A client that has turned out to be heavy takes all its tickets out of the light clients' line. */
  regroup({ client }: Assessment, now: number): void {
    const { standings } = this.assessor;
    if (!client.inLightLine?.length || standings.isLight(client, now) || !this.assessor.figures.isFair) return;
    for (const ticket of [...client.inLightLine]) {
      this.remove(ticket);
      ticket.groups = standings.groupsOf(ticket.assessment!, now);
      this.add(ticket, now);
    }
  }

  /** A client that is no longer taken for a flooder takes its tickets along, or its newer ones would overtake them for good. */
  reinstate({ applicant, groups, assessment }: Ticket, now: number): void {
    const { client, standing } = assessment!;
    if (client.waiting === 0 || standing === 'stranger' || groups[0] === FLOODERS) return;
    const flooders = this.queue.lanes[applicant.lane]!.nodeOf(FLOODERS.key);
    const own = flooders instanceof Branch ? flooders.nodeOf(client.key) : undefined;
    for (let ticket; own?.backlog.size && (ticket = own.next(DOUBTFUL));) {
      this.remove(ticket);
      ticket.groups = groups;
      ticket.assessment!.standing = standing;
      this.add(ticket, now);
    }
  }

  /** Whether more of its share wait than chance would explain, at a service that keeps up. */
  isInLongLine({ applicant, groups }: Ticket): boolean {
    const waiting = this.queue.lanes[applicant.lane]!.nodeOf(groups[0]!.key)?.backlog.size ?? 0;
    return waiting > 2 + Math.sqrt(Math.min(this.gate.capacity.roomSlots, 1000));
  }

  /** Whether this ticket waits for room, rather than only for a slot. */
  lacksRoom({ applicant, level }: Ticket): boolean {
    return level > this.openLevel(applicant.lane) && level < SET_ASIDE;
  }

  /** Whether it is work that leaves room for something that is about. */
  yields({ applicant, level }: Ticket): boolean {
    return level > this.unyieldingLevel(applicant.lane);
  }

  /** The highest level that has room in `lane`. */
  openLevel(lane: number): number {
    const { capacity } = this.gate;
    if (!this.assessor.leavesRoom) return DOUBTFUL;
    return this.assessor.room.openLevel(lane, capacity.roomSlots, capacity.slots.mostSlow);
  }

  /** The highest level in `lane` that leaves room for nothing. */
  unyieldingLevel(lane: number): number {
    const { leavesRoom, room } = this.assessor;
    return leavesRoom ? room.unyieldingLevel(lane, this.gate.capacity.roomSlots) : DOUBTFUL;
  }

  private highestLevel(lane: number): number {
    const open = this.openLevel(lane);
    return this.gate.capacity.mayYield ? open : Math.min(open, this.unyieldingLevel(lane));
  }

  private levelOf(ticket: Ticket, now: number): number {
    if (this.availability.opensAt(ticket.applicant) <= now + INSTANT)
      return this.assessor.levelOf(ticket, ticket.assessment!, now);
    ticket.waitedFor = 'pause';
    return SET_ASIDE;
  }

  private relevel(ticket: Ticket, now: number): void {
    const level = this.levelOf(ticket, now);
    if (level === ticket.level) return;
    this.remove(ticket);
    ticket.level = level;
    this.assessor.expect(ticket, ticket.assessment!);
    this.assessor.countDemand(ticket, ticket.assessment!, now);
    if (this.lacksRoom(ticket)) ticket.waitedFor = 'room';
    this.add(ticket, now);
  }

  private forget(ticket: Ticket): void {
    const { client } = ticket.assessment!;
    const index = client.inLightLine?.indexOf(ticket) ?? -1;
    client.waiting--;
    if (index >= 0) client.inLightLine?.splice(index, 1);
    if (this.passedOver.size > 0) this.passedOver.delete(ticket);
  }
}
