import { MAX_WAITING, type Protection } from '../config/schema/upstreams.js';
import type { ProblemCode } from '../http/problems.js';
import type { Clock } from '../util/time/clock.js';
import { Deadline, INSTANT } from '../util/time/deadline.js';
import { parseRetryAfter, type Availability } from './availability.js';
import { Capacity } from './capacity/capacity.js';
import type { Coordinator } from './capacity/coordinator.js';
import { SLACK } from './capacity/pacer.js';
import { SendPacer } from './capacity/send-pacer.js';
import { SharedCapacity, type CapacityUser } from './capacity/shared-capacity.js';
import { Slots } from './capacity/slots.js';
import { FairQueue, type Backlog, type Demand } from './queue/fair-queue.js';
import { Notices } from './queue/notices.js';
import type { Ticket } from './queue/ticket.js';
import { Transfers } from './queue/transfers.js';

/** However short its `max_wait`, a request waits this long to hear whether a shared upstream is free. */
const GRACE = 100;

/** The count of waiting requests in the whole process, which is bounded by MAX_WAITING. */
export interface WaitingCount {
  waiting: number;
}

/**
 * Stands before one upstream: lets requests through as its pace, slots and pauses allow, and queues the rest.
 * Whatever changes it ends in `settle`, which finishes the update and only then tells the holders of tickets.
 */
export class Gate implements CapacityUser {
  readonly slots = new Slots();
  readonly sendPacer: SendPacer;
  private readonly queue = new FairQueue();
  private readonly transfers = new Transfers(() => this.slots.limit);
  private readonly notices = new Notices();
  private readonly wakeUp: Deadline;
  private capacity = new Capacity(this.slots);
  private coordinator: Coordinator | undefined;
  private settings: Pick<Protection, 'queue' | 'pause_on'> = { queue: 0, pause_on: [] };
  private closesAt = Infinity;

  constructor(
    private readonly upstream: string,
    readonly availability: Availability,
    private readonly clock: Clock,
    private readonly count: WaitingCount,
  ) {
    this.wakeUp = new Deadline(clock, () => this.settle());
    this.sendPacer = new SendPacer(clock, () => this.settle());
    availability.onChange = () => this.settle();
  }

  get waiting(): number {
    return this.queue.size + this.transfers.parked;
  }

  get isBusy(): boolean {
    return this.waiting > 0 || this.slots.inUse > 0;
  }

  get isShared(): boolean {
    return this.coordinator !== undefined;
  }

  /** The likely wait of a request that joins behind everyone. */
  get longestWait(): number {
    return this.waitFor(this.queue.backlog(), this.clock.now());
  }

  /**
   * New figures apply at once; the queue, the slots in use and the pace carry over.
   * @param coordinator through which it shares the upstream with other processes, if it does
   * @param takenSlots as for `takeSlots`
   */
  configure(settings: Protection, coordinator: Coordinator | undefined, takenSlots: number): void {
    const { slots, upstream, clock } = this;
    this.settings = settings;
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
    this.settle();
  }

  /** Adds `count` to the slots in use, for requests that have no ticket. A negative count frees them. */
  takeSlots(count: number): void {
    this.slots.inUse += count;
    this.settle();
  }

  /** Why a new ticket would be refused now, if it would. */
  obstacleTo(ticket: Ticket, now = this.clock.now()): ProblemCode | undefined {
    if (this.isFreeFor(ticket, now)) return undefined;
    const wait = this.waitFor(this.queue.ahead(ticket, now), now);
    if (wait > ticket.maxWait + INSTANT || (ticket.maxWait === 0 && !this.capacity.isUndecided))
      return this.lateness(now);
    if (now + wait > this.closesAt) return 'shutting_down';
    if (!this.isFull) return undefined;
    // Parked requests are of a client who has its share already, so they give way before any other.
    const givesWay = this.transfers.parked > 0 ? this.transfers.blocks(ticket) : this.queue.wouldBeWeakest(ticket, now);
    return givesWay ? 'queue_full' : undefined;
  }

  /** Grants, queues or refuses a new ticket. */
  enter(ticket: Ticket): void {
    const now = this.clock.now();
    if (this.isFreeFor(ticket, now)) {
      this.queue.record(ticket, now);
      this.grant(ticket, now, 0);
    } else {
      const obstacle = this.obstacleTo(ticket, now);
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

  /** Takes note of a reply's head, or with no `status`, of a failure to get one. */
  observe(ticket: Ticket, target: string, status: number | undefined, retryAfter?: string): void {
    const now = this.clock.now();
    const { grantedAt, load, probes } = ticket;
    const failed = status === undefined || (status >= 502 && status <= 504);
    if (!ticket.transfer) this.slots.observe({ grantedAt, latency: now - grantedAt, load, failed }, now);
    if (status === undefined) return;
    const asksFor = this.settings.pause_on.includes(status)
      ? parseRetryAfter(retryAfter, this.clock.wall())
      : undefined;
    this.availability.replied(target, asksFor, probes === target, now);
    if (probes === target) ticket.probes = undefined;
    this.settle(now);
  }

  /** From now on, the client's speed decides how long this ticket holds its slot. */
  beginDownload(ticket: Ticket): void {
    if (ticket.state !== 'holding') return;
    if (!ticket.transfer) this.transfers.begin(ticket);
    ticket.transfer = 'download';
    this.settle();
  }

  /** Refuses whoever cannot start by `time`, now and from now on. */
  closeAt(time: number): void {
    const now = this.clock.now();
    this.closesAt = time;
    this.shedWhile(() => now + this.waitFor(this.queue.backlog(), now, 1) > time, 'shutting_down', now);
    const refuseAll = (): void => {
      for (const ticket of this.transfers.allParked()) this.refuse(ticket, 'shutting_down', this.clock.now());
      this.shedWhile(() => true, 'shutting_down', this.clock.now());
      this.settle();
    };
    if (time <= now) return refuseAll();
    this.clock.idly(time - now, refuseAll);
    this.settle(now);
  }

  demand(): Demand | undefined {
    return this.availability.opensAt <= this.clock.now() + INSTANT ? this.queue.demand() : undefined;
  }

  capacityChanged(): void {
    const now = this.clock.now();
    this.grantWaiting(now);
    // The queue may exceed its length while the coordinator's answer is awaited, so any excess is shed now.
    this.shedWhile(() => this.waiting > this.room, 'queue_full', now);
    this.settle(now);
  }

  private settle(now = this.clock.now()): void {
    this.grantWaiting(now);
    this.scheduleWakeUp(now);
    this.capacity.update();
    this.notices.deliver();
  }

  private get room(): number {
    return this.capacity.isUndecided ? Infinity : this.settings.queue + this.capacity.promised;
  }

  private get isFull(): boolean {
    return this.waiting >= this.room || this.count.waiting >= MAX_WAITING;
  }

  private get opensAt(): number {
    return this.sendPacer.isCrowded ? Infinity : Math.max(this.capacity.opensAt, this.availability.opensAt);
  }

  private isFreeFor(ticket: Ticket, now: number): boolean {
    return this.queue.size === 0 && this.opensAt <= now + INSTANT && !this.transfers.blocks(ticket);
  }

  /** @param less how many requests to leave out of the backlog */
  private waitFor({ requests, cost }: Backlog, now: number, less = 0): number {
    const { opensAt } = this.availability;
    const start = opensAt === Infinity ? now : Math.max(now, opensAt);
    return start - now + this.capacity.waitFor({ requests: requests - less, cost: cost - less }, start);
  }

  private lateness(now: number): ProblemCode {
    if (now + 1 >= this.closesAt) return 'shutting_down';
    return this.availability.opensAt > now ? 'upstream_paused' : 'wait_too_long';
  }

  private startWaiting(ticket: Ticket, now: number): void {
    const weakest = this.isFull && (this.transfers.weakest() ?? this.queue.weakest());
    if (weakest) this.refuse(weakest, 'queue_full', now);
    this.count.waiting++;
    this.enqueue(ticket, now);
    ticket.queuedAt = now;
    ticket.expiry = this.clock.after(Math.min(ticket.maxWait, this.closesAt - now), () => this.expire(ticket));
  }

  private enqueue(ticket: Ticket, now: number): void {
    ticket.state = 'waiting';
    this.queue.add(ticket, now);
  }

  private expire(ticket: Ticket): void {
    const now = this.clock.now();
    // Its turn may fall at this very moment.
    this.grantWaiting(now);
    if (ticket.state === 'waiting' || ticket.state === 'parked') {
      const awaitsAnswer = this.capacity.isUndecided && this.demand() && now < ticket.queuedAt + GRACE;
      if (awaitsAnswer) ticket.expiry = this.clock.after(1, () => this.expire(ticket));
      else this.refuse(ticket, this.lateness(now), now);
    }
    this.settle(now);
  }

  private grantWaiting(now: number): void {
    for (let ticket = this.queue.next(); ticket; ticket = this.queue.next()) {
      if (this.transfers.blocks(ticket)) {
        this.queue.remove(ticket);
        ticket.state = 'parked';
        this.transfers.park(ticket);
      } else if (this.opensAt <= now + INSTANT) {
        this.queue.take(ticket);
        this.stopWaiting(ticket, now);
        this.grant(ticket, now, SLACK);
      } else {
        const excess = this.slots.inUse >= this.slots.limit && this.transfers.excess(ticket.client);
        if (!excess) return;
        this.end(excess, now);
        this.notices.add(excess, 'evicted');
      }
    }
  }

  private grant(ticket: Ticket, now: number, slack: number): void {
    ticket.state = 'holding';
    ticket.grantedAt = now;
    ticket.load = this.capacity.take(ticket.cost, now, slack);
    ticket.probes = this.availability.claimProbe(now + INSTANT);
    if (ticket.transfer) this.transfers.begin(ticket);
    this.notices.add(ticket, 'granted');
  }

  private refuse(ticket: Ticket, code: ProblemCode, now: number): void {
    this.end(ticket, now);
    this.notices.add(ticket, { code, retryIn: this.waitFor(this.queue.backlog(), now) });
  }

  private shedWhile(isTooMany: () => boolean, code: ProblemCode, now: number): void {
    for (let ticket = this.queue.weakest(); ticket && isTooMany(); ticket = this.queue.weakest())
      this.refuse(ticket, code, now);
  }

  private end(ticket: Ticket, now: number): void {
    const { state } = ticket;
    if (state === 'waiting') this.queue.remove(ticket);
    else if (state === 'parked') this.transfers.unpark(ticket);
    if (state === 'waiting' || state === 'parked') this.stopWaiting(ticket, now);
    ticket.state = 'done';
    if (state !== 'holding') return;
    this.slots.inUse--;
    this.sendPacer.leave(ticket);
    if (ticket.probes) this.availability.abandonProbe(ticket.probes);
    if (ticket.transfer) for (const parked of this.transfers.end(ticket)) this.enqueue(parked, now);
    else this.slots.recordHold(now - ticket.grantedAt);
  }

  private stopWaiting(ticket: Ticket, now: number): void {
    this.count.waiting--;
    ticket.expiry?.cancel();
    ticket.waited = now - ticket.queuedAt;
  }

  private scheduleWakeUp(now: number): void {
    if (this.queue.size === 0) return this.wakeUp.cancel();
    // A shared capacity is asked only once a pause is over.
    const pauseEndsAt = this.availability.opensAt;
    const time = pauseEndsAt > now + INSTANT ? pauseEndsAt : this.opensAt;
    if (time < Infinity) this.wakeUp.set(time);
  }
}
