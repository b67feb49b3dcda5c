import { MAX_WAITING, type Protection } from '../config/schema/upstreams.js';
import type { ProblemCode } from '../http/problems.js';
import type { Clock } from '../util/time/clock.js';
import { Deadline, INSTANT } from '../util/time/deadline.js';
import type { Availability } from './availability.js';
import { Capacity } from './capacity/capacity.js';
import type { Coordinator } from './capacity/coordinator.js';
import { SLACK } from './capacity/pacer.js';
import { SendPacer } from './capacity/send-pacer.js';
import { SharedCapacity, type CapacityUser } from './capacity/shared-capacity.js';
import { Slots } from './capacity/slots.js';
import { Dispatcher } from './dispatcher.js';
import type { Assessment } from './learning/assessment.js';
import { Assessor, type Figures } from './learning/assessor.js';
import { parseRetryAfter, type Pause } from './pauses.js';
import { Notices } from './queue/notices.js';
import type { Ticket } from './queue/ticket.js';

/** However short its `max_wait`, a request waits this long to hear whether a shared upstream is free. */
const GRACE = 100;
/** Tickets that wait for room, or are set aside, are looked at again this often. */
const RECONSIDER_EVERY = 50;

/** The count of waiting requests in the whole process, which is bounded by MAX_WAITING. */
export interface WaitingCount {
  waiting: number;
}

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
  private readonly figures: Figures = {
    slots: Infinity,
    interval: 0,
    processes: 1,
    isFair: true,
    leavesRoom: false,
    mostSlow: Infinity,
  };
  readonly assessor = new Assessor(this.figures);
  readonly dispatcher: Dispatcher;
  private readonly notices = new Notices();
  private readonly wakeUp: Deadline;
  private coordinator: Coordinator | undefined;
  private settings: Pick<Protection, 'queue' | 'pause_on'> = { queue: 0, pause_on: [] };
  private closesAt = Infinity;
  private idleAt = 0;

  /** @param isInner whether its tickets go on to another gate, which then sees to the room for quick work */
  constructor(
    private readonly upstream: string,
    readonly availability: Availability,
    private readonly clock: Clock,
    private readonly count: WaitingCount,
    private readonly isInner = false,
  ) {
    this.dispatcher = new Dispatcher(this.assessor, availability, this);
    this.wakeUp = new Deadline(clock, () => this.reconsider());
    this.sendPacer = new SendPacer(clock, () => this.settle());
    availability.onChange = () => this.reconsider();
  }

  get waiting(): number {
    return this.dispatcher.queue.size;
  }

  get isBusy(): boolean {
    return this.waiting > 0 || this.slots.inUse > 0;
  }

  get isShared(): boolean {
    return this.coordinator !== undefined;
  }

  /** The likely wait of a request that joins behind everyone. */
  get longestWait(): number {
    return this.waitFor(this.dispatcher.queue.charge, undefined, this.clock.now());
  }

  /**
   * New figures apply at once; the queue, the slots in use, the pace and all that is learnt carry over.
   * @param coordinator through which it shares the upstream with other processes, if it does
   * @param takenSlots as for `takeSlots`
   */
  configure(settings: Protection, coordinator: Coordinator | undefined, takenSlots = 0): void {
    const { slots, upstream, clock } = this;
    const { rate, fair_by } = (this.settings = settings);
    slots.inUse += takenSlots;
    if (coordinator !== this.coordinator) {
      this.capacity.close();
      this.capacity = coordinator
        ? new SharedCapacity(slots, settings, upstream, coordinator, this, clock)
        : new Capacity(slots);
      this.coordinator = coordinator;
    }
    this.capacity.configure(settings, clock.now());
    this.sendPacer.configure(settings, clock.now());
    this.figures.interval = rate ? rate.period / rate.count : 0;
    this.figures.isFair = fair_by.some(({ source }) => source !== 'global');
    this.figures.leavesRoom = this.figures.isFair && !this.isInner && settings.concurrency !== undefined;
    this.reconsider();
  }

  /** Adds `count` to the slots in use, for requests that have no ticket. A negative count frees them. */
  takeSlots(count: number): void {
    this.slots.inUse += count;
    this.settle();
  }

  /** Why a new ticket would be refused now, if it would. */
  obstacleTo(ticket: Ticket, now = this.clock.now()): ProblemCode | undefined {
    return this.isFreeFor(ticket, now) ? undefined : this.obstacleToWaiting(ticket, now);
  }

  /** Grants, queues or refuses a new ticket. */
  enter(ticket: Ticket): void {
    const now = this.clock.now();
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

  /** Its client has gone before any reply. */
  clientLeft(ticket: Ticket, assessment: Assessment): void {
    this.assessor.left(ticket, assessment, this.clock.now());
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
      this.slots.observe(ticket, assessment.kind, reply?.status, this.waiting, this.assessor.room, now);
      if (reply?.isStream) {
        this.assessor.running.streamStarted(assessment, now);
        if (assessment.client.hasWaiters || assessment.kind.hasWaiters) this.dispatcher.reconsider(now);
      }
    }
    if (!reply) return undefined;
    const { target, status, retryAfter } = reply;
    const length = this.settings.pause_on.includes(status) ? parseRetryAfter(retryAfter, this.clock.wall()) : undefined;
    const objection = length === undefined ? undefined : { length, isOverall: status === 429 };
    const isProbe = probes?.target === target;
    const pause = this.availability.replied(target, applicant.words, objection, isProbe, now);
    if (isProbe) this.endProbe(ticket, now);
    this.settle(now);
    return pause;
  }

  /** Refuses whoever cannot start by `time`, now and from now on. */
  closeAt(time: number): void {
    const { queue } = this.dispatcher;
    const now = this.clock.now();
    this.closesAt = time;
    const isTooMany = (): boolean => now + this.waitFor(queue.charge * (1 - 1 / queue.size), undefined, now) > time;
    this.shedWhile(isTooMany, 'shutting_down', now);
    const refuseAll = (): void => {
      this.shedWhile(() => true, 'shutting_down', this.clock.now());
      this.settle();
    };
    if (time <= now) return refuseAll();
    this.clock.idly(time - now, refuseAll);
    this.settle(now);
  }

  capacityChanged(): void {
    const now = this.clock.now();
    this.grantWaiting(now);
    // The queue may exceed its length while the coordinator's answer is awaited, so any excess is shed now.
    this.shedWhile(() => this.waiting > this.room, 'queue_full', now);
    this.settle(now);
  }

  private reconsider(): void {
    const now = this.clock.now();
    this.refreshFigures(now);
    this.dispatcher.reconsider(now);
    this.settle(now);
  }

  private settle(now = this.clock.now()): void {
    this.grantWaiting(now);
    this.scheduleWakeUp(now);
    this.capacity.update();
    this.notices.deliver();
  }

  private refreshFigures(now: number): void {
    this.figures.slots = this.slots.limit;
    this.figures.mostSlow = this.slots.mostSlow;
    this.figures.processes = this.coordinator?.processes ?? 1;
    this.assessor.review(now);
  }

  private get room(): number {
    return this.capacity.isUndecided ? Infinity : this.settings.queue + this.capacity.promised;
  }

  private get isFull(): boolean {
    return this.waiting >= this.room || this.count.waiting >= MAX_WAITING;
  }

  private get opensAt(): number {
    return this.sendPacer.isCrowded ? Infinity : this.capacity.opensAt;
  }

  private isFreeFor(ticket: Ticket, now: number): boolean {
    const { dispatcher } = this;
    this.refreshFigures(now);
    dispatcher.regroup(this.assessor.assess(ticket, now), now);
    if (!dispatcher.admits(ticket, now)) return false;
    if (!ticket.applicant.needsSlot && this.figures.interval === 0) return true;
    return this.opensAt <= now + INSTANT && (this.waiting === 0 || !dispatcher.next(now));
  }

  private obstacleToWaiting(ticket: Ticket, now: number): ProblemCode | undefined {
    const { queue } = this.dispatcher;
    const { maxWait, assessment } = ticket;
    if (this.dispatcher.lacksRoom(ticket)) ticket.waitedFor = 'room';
    ticket.waitedFor ??= this.isInner
      ? 'max_slots'
      : this.slots.inUse < this.slots.limit && this.figures.interval > 0
        ? 'rate'
        : 'slots';
    // How long requests took before a quiet spell is too little to go by, if one of them would use up the wait.
    const expected = assessment?.kind.expected;
    const isStale = expected === undefined || (2 * expected > maxWait && now - this.idleAt < maxWait);
    const isUnsure =
      (isStale ||
        this.slots.isGrowingFast ||
        this.assessor.departures.areFrequent(maxWait, this.assessor.room.ordinary, now)) &&
      this.figures.interval === 0;
    const wait = this.waitFor(isUnsure ? 0 : queue.ahead(ticket), ticket, now);
    if (wait > maxWait + INSTANT || (maxWait === 0 && !this.capacity.isUndecided)) return this.lateness(ticket, now);
    if (now + wait > this.closesAt) return 'shutting_down';
    return this.isFull && queue.wouldBeWeakest(ticket, now) ? 'queue_full' : undefined;
  }

  private waitFor(chargeAhead: number, ticket: Ticket | undefined, now: number): number {
    const opensAt = this.availability.opensAt(ticket?.applicant.words);
    const start = opensAt === Infinity ? now : Math.max(now, opensAt);
    return start - now + this.capacity.waitFor(chargeAhead, start);
  }

  private lateness({ applicant }: Ticket, now: number): ProblemCode {
    if (now + 1 >= this.closesAt) return 'shutting_down';
    return this.availability.opensAt(applicant.words) > now ? 'upstream_paused' : 'wait_too_long';
  }

  private startWaiting(ticket: Ticket, now: number): void {
    const weakest = this.isFull && this.dispatcher.queue.weakest();
    if (weakest) this.refuse(weakest, 'queue_full', now);
    this.count.waiting++;
    ticket.state = 'waiting';
    ticket.expiry = this.clock.after(Math.min(ticket.maxWait, this.closesAt - now), () => this.expire(ticket));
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
      else this.refuse(ticket, this.lateness(ticket, now), now);
    }
    this.settle(now);
  }

  private grantWaiting(now: number): void {
    while (this.waiting > 0 && this.opensAt <= now + INSTANT) {
      const ticket = this.dispatcher.next(now);
      if (!ticket) return;
      this.dispatcher.take(ticket);
      this.stopWaiting(ticket, now);
      this.grant(ticket, now, SLACK);
    }
  }

  private grant(ticket: Ticket, now: number, slack: number): void {
    const { assessment, applicant } = ticket;
    ticket.grantedAt = now;
    ticket.probes = this.availability.claimProbe(applicant.words, now + INSTANT);
    this.notices.add(ticket, 'granted');
    ticket.state = applicant.needsSlot || this.figures.interval > 0 ? 'holding' : 'passing';
    if (ticket.state === 'passing' || !assessment) return;
    if (this.slots.inUse === 0) this.idleAt = now;
    ticket.load = this.capacity.take(applicant.cost, this.isShared && this.dispatcher.yields(ticket), now, slack);
    this.assessor.granted(ticket, assessment, now);
  }

  private refuse(ticket: Ticket, code: ProblemCode, now: number): void {
    this.end(ticket, now);
    this.assessor.pressed(ticket, now);
    if (ticket.assessment) this.assessor.standings.unserved(ticket, ticket.assessment, now);
    this.notices.add(ticket, { code, retryIn: this.retryInFor(ticket, now) });
  }

  /** When its client should try again: once those who stand as it does have been served. */
  retryInFor(ticket: Ticket, now = this.clock.now()): number {
    return this.waitFor(this.dispatcher.queue.chargeLike(ticket), ticket, now);
  }

  private shedWhile(isTooMany: () => boolean, code: ProblemCode, now: number): void {
    const { queue } = this.dispatcher;
    for (let ticket; queue.size > 0 && isTooMany() && (ticket = queue.weakest());) this.refuse(ticket, code, now);
  }

  private end(ticket: Ticket, now: number): void {
    const { state, assessment } = ticket;
    ticket.state = 'done';
    if (state === 'waiting') {
      this.dispatcher.remove(ticket);
      this.stopWaiting(ticket, now);
    }
    if (ticket.probes) this.endProbe(ticket, now);
    if (state !== 'holding' || !assessment) return;
    const duration = now - ticket.grantedAt;
    this.capacity.free(duration);
    this.sendPacer.leave(ticket);
    this.dispatcher.queue.correct(
      ticket,
      this.assessor.chargeFor(duration, ticket.applicant.cost) - ticket.charge,
      now,
    );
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
    const { opensAt } = this;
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
