import type { Protection } from '../config/schema/upstreams.js';
import type { ProblemCode } from '../http/problems.js';
import type { Clock } from '../util/time/clock.js';
import { Deadline, INSTANT } from '../util/time/deadline.js';
import { Admission, type WaitingCount } from './admission.js';
import type { Availability } from './availability.js';
import { Capacity } from './capacity/capacity.js';
import { SLACK } from './capacity/pacer.js';
import { SendPacer } from './capacity/send-pacer.js';
import { Slots } from './capacity/slots.js';
import { Dispatcher } from './dispatcher.js';
import { Assessor } from './learning/assessor.js';
import { parseRetryAfter, type Pause } from './pauses.js';
import { Notices } from './queue/notices.js';
import type { Ticket, WaitReason } from './queue/ticket.js';
import type { Coordinator } from './sharing/coordinator.js';
import type { CapacityUser } from './sharing/negotiator.js';
import { SharedCapacity } from './sharing/shared-capacity.js';

/** However short its `max_wait`, a request waits this long to hear whether a shared upstream is free. */
const GRACE = 250;
/** Tickets that wait for room, or are set aside, are looked at again this often. */
const RECONSIDER_EVERY = 50;

export type Cap = Extract<WaitReason, 'max_slots' | 'target'>;

/** The head of a reply, as far as a gate cares. */
export interface Observation {
  target: string;
  status: number;
  retryAfter: string | undefined;
  isStream: boolean;
}

/**
 * Stands before one upstream: lets requests through as its pace, slots and pauses allow, and queues the rest.
 * Whatever changes it ends in `settle`, which finishes the update and only then tells the holders of tickets.
 */
export class Gate implements CapacityUser {
  readonly slots = new Slots();
  readonly sendPacer: SendPacer;
  capacity = new Capacity(this.slots);
  /** Called when this process is left with that many of the slots, and so should keep no more connections. */
  onLease: ((slots: number) => void) | undefined;
  /** Whether it keeps room for quick work. Of the gates that a request passes, the one where it mostly waits does. */
  leavesRoom: boolean;
  readonly assessor = new Assessor();
  readonly dispatcher: Dispatcher;
  readonly admission: Admission;
  private readonly notices = new Notices();
  private readonly wakeUp: Deadline;
  private coordinator: Coordinator | undefined;
  private settings: Protection | undefined;

  /** @param cap set if it only caps a route or a target. It heeds pauses then, but leaves probing to the upstream's gate. */
  constructor(
    private readonly upstream: string,
    readonly availability: Availability,
    private readonly clock: Clock,
    private readonly count: WaitingCount,
    readonly cap: Cap | undefined,
  ) {
    this.leavesRoom = !cap;
    this.dispatcher = new Dispatcher(this.assessor, availability, this);
    this.admission = new Admission(this.dispatcher.queue, this.assessor, availability, count, this);
    this.wakeUp = new Deadline(clock, () => this.reconsider());
    this.sendPacer = new SendPacer(clock, () => this.settle());
    if (!cap) availability.onChange = () => this.reconsider();
  }

  get waiting(): number {
    return this.dispatcher.queue.size;
  }

  get isBusy(): boolean {
    return this.waiting > 0 || this.slots.inUse > 0;
  }

  get hasFreeSlot(): boolean {
    return this.waiting === 0 && this.capacity.opensAt(1) < Infinity;
  }

  get isShared(): boolean {
    return this.coordinator !== undefined;
  }

  /**
   * New figures apply at once; the queue, the slots in use, the pace and all that is learnt carry over.
   * @param coordinator through which it shares the upstream with other processes, if it does
   * @param takenSlots as for `takeSlots`
   */
  configure(settings: Protection, coordinator: Coordinator | undefined, takenSlots = 0): void {
    const { slots, upstream, clock } = this;
    this.settings = settings;
    this.admission.length = settings.queue;
    slots.inUse += takenSlots;
    const paidAt = coordinator === this.coordinator ? undefined : this.capacity.paidAt;
    if (paidAt !== undefined) {
      this.capacity.close();
      this.capacity = coordinator ? new SharedCapacity(slots, upstream, coordinator, this, clock) : new Capacity(slots);
      this.coordinator = coordinator;
    }
    this.capacity.configure(settings, clock.now());
    if (paidAt !== undefined) this.capacity.holdUntil(paidAt);
    this.sendPacer.configure(settings, clock.now());
    this.assessor.configure(settings, this.leavesRoom);
    this.reconsider();
  }

  /** For a gate that a reload has removed. A request that was already on its way here finds this process alone. */
  stopSharing(): void {
    if (this.settings) this.configure(this.settings, undefined);
  }

  /** Adds `count` to the slots in use, for requests that have no ticket. A negative count frees them. */
  takeSlots(count: number): void {
    this.slots.inUse += count;
    this.settle();
  }

  /** Gets ready for a ticket that may enter soon, so that any call to the coordinator is on its way by then. */
  expect(ticket: Ticket): void {
    if (!this.isShared || this.waiting > 0 || this.passesFreely(ticket)) return;
    ticket.level = this.assessor.foresee(ticket);
    this.capacity.expect(ticket, true);
    this.settle();
  }

  /** Why a new ticket would be refused now, if it would. */
  obstacleTo(ticket: Ticket, now = this.clock.now()): ProblemCode | undefined {
    return this.isFreeFor(ticket, now) ? undefined : this.obstacleToWaiting(ticket, now);
  }

  /** Grants, queues or refuses a new ticket. */
  enter(ticket: Ticket): void {
    const now = this.clock.now();
    this.capacity.expect(ticket, false);
    if (this.isFreeFor(ticket, now)) {
      this.grant(ticket, now, 0);
    } else {
      const obstacle = this.obstacleToWaiting(ticket, now);
      if (obstacle) this.refuse(ticket, obstacle, now);
      else this.startWaiting(ticket, now);
    }
    this.settle(now);
  }

  /** Gives up a ticket's place or slot, whichever it has. Its holder is told nothing more. */
  leave(ticket: Ticket): void {
    ticket.notice = undefined;
    if (ticket.state === 'done') return;
    const now = this.clock.now();
    this.end(ticket, now);
    this.settle(now);
  }

  /**
   * Takes note of a reply's head, or of a failure to get one.
   * @returns the pause that it starts, if it does
   */
  observe(ticket: Ticket, reply: Observation | undefined): Pause | undefined {
    const now = this.clock.now();
    const { assessment, applicant, probes } = ticket;
    ticket.isAnswered = true;
    if (assessment && ticket.state === 'holding') {
      this.slots.observe(ticket, assessment.kind, reply?.status, this, this.assessor.room, now);
      if (reply?.isStream) this.streamStarted(ticket);
    }
    if (!reply || this.cap) return undefined;
    const { target, status, retryAfter } = reply;
    const length = this.settings?.pause_on.includes(status)
      ? parseRetryAfter(retryAfter, this.clock.wall())
      : undefined;
    const objection = length === undefined ? undefined : { length, isOverall: status === 429 };
    const isProbe = probes?.target === target;
    const pause = this.availability.replied(target, applicant.words, objection, isProbe, now);
    if (isProbe) this.endProbe(ticket, now);
    this.settle(now);
    return pause;
  }

  streamStarted({ assessment, state }: Ticket): void {
    if (!assessment || state !== 'holding') return;
    this.assessor.running.streamStarted(assessment, this.clock.now());
    if (assessment.client.hasWaiters || assessment.kind.hasWaiters) this.reconsider();
  }

  /** Refuses whoever cannot start by `time`, now and from now on. */
  closeAt(time: number): void {
    const now = this.clock.now();
    this.admission.closesAt = time;
    this.shedWhile(() => now + this.admission.longestWait(now, 1) > time, 'shutting_down', now);
    const refuseAll = (): void => this.refuseWaiting('shutting_down');
    if (time <= now) return refuseAll();
    this.clock.idly(time - now, refuseAll);
    this.settle(now);
  }

  refuseWaiting(code: ProblemCode): void {
    this.shedWhile(() => true, code, this.clock.now());
    this.settle();
  }

  capacityChanged(): void {
    const now = this.clock.now();
    this.assessor.review(this.slots, this.capacity.processes, now);
    this.grantWaiting(now);
    this.shedWhile(() => this.admission.isOverfull, 'queue_full', now);
    this.settle(now);
  }

  private reconsider(): void {
    const now = this.clock.now();
    this.assessor.review(this.slots, this.capacity.processes, now);
    this.dispatcher.reconsider(now);
    this.settle(now);
  }

  private settle(now = this.clock.now()): void {
    this.grantWaiting(now);
    this.scheduleWakeUp(now);
    this.capacity.update(now);
    this.notices.deliver();
  }

  private opensAt(cost = 1): number {
    return this.sendPacer.isCrowded ? Infinity : this.capacity.opensAt(cost);
  }

  private isFreeFor(ticket: Ticket, now: number): boolean {
    const { dispatcher } = this;
    const isNew = !ticket.assessment;
    this.assessor.review(this.slots, this.capacity.processes, now);
    dispatcher.regroup(this.assessor.assess(ticket, now), now);
    dispatcher.reinstate(ticket, now);
    const isAdmitted = dispatcher.admits(ticket, now);
    if (this.passesFreely(ticket)) return isAdmitted;
    if (isNew) this.capacity.asked(ticket, now);
    return (
      isAdmitted &&
      this.opensAt(ticket.applicant.cost) <= now + INSTANT &&
      (this.waiting === 0 || !dispatcher.next(now))
    );
  }

  private passesFreely({ applicant }: Ticket): boolean {
    return !applicant.needsSlot && this.assessor.figures.interval === 0;
  }

  private obstacleToWaiting(ticket: Ticket, now: number): ProblemCode | undefined {
    ticket.waitedFor = this.dispatcher.lacksRoom(ticket) ? 'room' : (ticket.waitedFor ?? this.shortage);
    return this.admission.obstacleTo(ticket, now);
  }

  private get shortage(): WaitReason {
    if (this.cap) return this.cap;
    return this.assessor.figures.interval > 0 && this.slots.inUse < this.slots.limit ? 'rate' : 'slots';
  }

  private startWaiting(ticket: Ticket, now: number): void {
    const weakest = this.admission.isFull && this.dispatcher.queue.weakest();
    if (weakest) this.refuse(weakest, 'queue_full', now);
    this.count.waiting++;
    ticket.state = 'waiting';
    ticket.expiry = this.clock.after(Math.min(ticket.maxWait, this.admission.closesAt - now), () =>
      this.expire(ticket),
    );
    this.dispatcher.add(ticket, now);
    if (this.dispatcher.isInLongLine(ticket)) this.assessor.pressed(ticket, now);
  }

  private expire(ticket: Ticket): void {
    const now = this.clock.now();
    // Its turn may fall at this very moment.
    this.grantWaiting(now);
    if (ticket.state === 'waiting') {
      const awaitsAnswer = this.capacity.isUndecided && now < ticket.arrivedAt + GRACE;
      if (awaitsAnswer) ticket.expiry = this.clock.after(1, () => this.expire(ticket));
      else this.refuse(ticket, this.admission.lateness(ticket, now), now);
    }
    this.settle(now);
  }

  private grantWaiting(now: number): void {
    while (this.waiting > 0 && this.opensAt() <= now + INSTANT) {
      const ticket = this.dispatcher.next(now);
      if (!ticket || (ticket.applicant.cost > 1 && this.opensAt(ticket.applicant.cost) > now + INSTANT)) return;
      this.dispatcher.take(ticket);
      this.stopWaiting(ticket, now);
      this.grant(ticket, now, SLACK);
    }
  }

  private grant(ticket: Ticket, now: number, slack: number): void {
    const { assessment, applicant } = ticket;
    ticket.grantedAt = now;
    if (!this.cap) ticket.probes = this.availability.claimProbe(applicant, now + INSTANT);
    this.notices.add(ticket, 'granted');
    ticket.state = this.passesFreely(ticket) ? 'passing' : 'holding';
    if (ticket.state === 'passing' || !assessment) return;
    if (this.slots.inUse === 0) this.admission.idleAt = now;
    ticket.load = this.capacity.take(ticket, now, slack);
    this.assessor.granted(ticket, assessment, now);
  }

  private refuse(ticket: Ticket, code: ProblemCode, now: number): void {
    this.end(ticket, now);
    if (ticket.assessment) this.assessor.refused(ticket, ticket.assessment, now);
    this.notices.add(ticket, { code, retryIn: this.admission.retryInFor(ticket, now) });
  }

  private shedWhile(isTooMany: () => boolean, code: ProblemCode, now: number): void {
    const { queue } = this.dispatcher;
    for (let ticket; queue.size > 0 && isTooMany() && (ticket = queue.weakest());) this.refuse(ticket, code, now);
  }

  private end(ticket: Ticket, now: number): void {
    const { state, assessment } = ticket;
    ticket.state = 'done';
    if (state === 'new') this.capacity.expect(ticket, false);
    if (state === 'waiting') {
      this.dispatcher.remove(ticket);
      this.stopWaiting(ticket, now);
    }
    if (ticket.probes) this.endProbe(ticket, now);
    if (state !== 'holding' || !assessment) return;
    this.capacity.free(ticket, now);
    this.sendPacer.leave(ticket);
    this.dispatcher.correct(ticket, now);
    if (this.assessor.finished(ticket, assessment, now)) this.dispatcher.reconsider(now);
  }

  /** Whether or not it got a reply, another request may now try. */
  private endProbe(ticket: Ticket, now: number): void {
    if (ticket.probes) ticket.probes.isProbing = false;
    ticket.probes = undefined;
    this.dispatcher.reconsider(now);
  }

  private stopWaiting(ticket: Ticket, now: number): void {
    this.count.waiting--;
    ticket.expiry?.cancel();
    ticket.waited = now - ticket.arrivedAt;
  }

  private scheduleWakeUp(now: number): void {
    if (this.waiting === 0) return this.wakeUp.cancel();
    const soonest = this.opensAt();
    const opensAt = soonest > now + INSTANT ? soonest : this.opensAt(this.dispatcher.next(now)?.applicant.cost);
    const isPolled = this.dispatcher.hasPassedOver || opensAt <= now + INSTANT;
    const pauseEndsAt = this.availability.nextPauseEnd(now);
    const time = Math.min(
      opensAt > now + INSTANT ? opensAt : Infinity,
      pauseEndsAt,
      isPolled ? now + RECONSIDER_EVERY : Infinity,
    );
    if (time < this.wakeUp.time) this.wakeUp.set(time);
  }
}
