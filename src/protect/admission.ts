import { MAX_WAITING } from '../config/schema/upstreams.js';
import type { ProblemCode } from '../http/problems.js';
import { INSTANT } from '../util/time/deadline.js';
import type { Availability } from './availability.js';
import type { Capacity } from './capacity/capacity.js';
import type { Assessor } from './learning/assessor.js';
import type { FairQueue } from './queue/fair-queue.js';
import type { Ticket } from './queue/ticket.js';

/** The count of waiting requests in the whole process, which is bounded by MAX_WAITING. */
export interface WaitingCount {
  waiting: number;
}

/** Decides whether a request that cannot go at once is worth queueing, from how long it is likely to wait. */
export class Admission {
  /** The queue's length, as configured. */
  length = 0;
  /** No request may start after this time. */
  closesAt = Infinity;
  /** When the upstream last had nothing to do. */
  idleAt = 0;

  constructor(
    private readonly queue: FairQueue,
    private readonly assessor: Assessor,
    private readonly availability: Availability,
    private readonly count: WaitingCount,
    private readonly gate: { readonly capacity: Capacity },
  ) {}

  get isFull(): boolean {
    return this.queue.size >= this.places || this.count.waiting >= MAX_WAITING;
  }

  get isOverfull(): boolean {
    return this.queue.size > this.places;
  }

  obstacleTo(ticket: Ticket, now: number): ProblemCode | undefined {
    const { maxWait } = ticket;
    const wait = this.waitFor(this.canForesee(ticket, now) ? this.queue.ahead(ticket) : 0, ticket, now);
    if (wait > maxWait + INSTANT || (maxWait === 0 && !this.gate.capacity.isUndecided))
      return this.lateness(ticket, now);
    if (now + wait > this.closesAt) return 'shutting_down';
    return this.isFull && this.queue.wouldBeWeakest(ticket, now) ? 'queue_full' : undefined;
  }

  /** Why a ticket that cannot start in time is refused. */
  lateness({ applicant }: Ticket, now: number): ProblemCode {
    if (now + 1 >= this.closesAt) return 'shutting_down';
    return this.availability.opensAt(applicant) > now ? 'upstream_paused' : 'wait_too_long';
  }

  /** When a refused client should try again. */
  retryInFor(ticket: Ticket, now: number): number {
    return this.waitFor(this.queue.chargeLike(ticket), ticket, now);
  }

  /** @param less how many to leave out of the queue; by default, the wait of a request that joins behind everyone */
  longestWait(now: number, less = 0): number {
    const { charge, size } = this.queue;
    return this.waitFor(size > 0 ? charge * (1 - less / size) : 0, undefined, now);
  }

  /** The queue may exceed its length while a coordinator's answer is awaited. */
  private get places(): number {
    const { capacity } = this.gate;
    return capacity.isUndecided ? Infinity : this.length + capacity.promised;
  }

  /** A pace is exact. The time that slots take to come free is an estimate, and a refusal must not rest on a poor one. */
  private canForesee({ assessment, maxWait }: Ticket, now: number): boolean {
    const { figures, departures, room } = this.assessor;
    const expected = assessment?.kind.expected;
    if (figures.interval > 0) return true;
    if (expected === undefined || this.gate.capacity.slots.isGrowingFast) return false;
    // How long requests took before a quiet spell is too little to go by, if one of them would use up the wait.
    if (2 * expected > maxWait && now - this.idleAt < maxWait) return false;
    return !departures.areFrequent(maxWait, room.ordinary, now);
  }

  private waitFor(chargeAhead: number, ticket: Ticket | undefined, now: number): number {
    const opensAt = this.availability.opensAt(ticket?.applicant);
    const start = opensAt === Infinity ? now : Math.max(now, opensAt);
    return start - now + this.gate.capacity.waitFor(chargeAhead, start);
  }
}
