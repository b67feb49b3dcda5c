import type { Clock } from '../util/time/clock.js';
import { Deadline, INSTANT } from '../util/time/deadline.js';
import type { ProblemCode } from '../http/problems.js';
import { MAX_WAITING, type Protection } from '../config/schema/upstreams.js';
import type { Coordinator } from './capacity/coordinator.js';
import { FairQueue, type Backlog, type Demand } from './queue/fair-queue.js';
import { SLACK } from './capacity/pacer.js';
import { parseRetryAfter, Availability } from './availability.js';
import { SharedCapacity, type CapacityUser } from './capacity/shared-capacity.js';
import type { Slots } from './capacity/slots.js';
import { Capacity } from './capacity/capacity.js';
import type { Ticket } from './queue/ticket.js';
import { Transfers } from './queue/transfers.js';
import { SendPacer } from './capacity/send-pacer.js';

/** However short its `max_wait`, a request waits this long to hear whether a shared upstream is free. */
const GRACE = 100;

/** The count of waiting requests in the whole process, which is bounded by MAX_WAITING. */
export interface WaitingCount {
  waiting: number;
}

/** Stands before one upstream: lets requests through as its pace, slots and pauses allow, and queues the rest. */
export class Gate implements CapacityUser {
  readonly slots: Slots;
  readonly pauses = new Availability();
  readonly sendPacer: SendPacer;
  private readonly queue = new FairQueue();
  private readonly capacity: Capacity;
  private readonly transfers = new Transfers(() => this.slots.limit);
  private readonly wakeUp: Deadline;
  private settings!: Protection;
  private closesAt = Infinity;
  private isGranting = false;

  /** @param coordinator through which it shares the upstream with other processes, if it does */
  constructor(
    upstream: string,
    readonly coordinator: Coordinator | undefined,
    private readonly clock: Clock,
    private readonly crowd: WaitingCount,
  ) {
    this.capacity = coordinator ? new SharedCapacity(upstream, coordinator, this, clock) : new Capacity();
    this.slots = this.capacity.slots;
    this.wakeUp = new Deadline(clock, () => this.grantWaiting());
    this.sendPacer = new SendPacer(clock, () => this.grantWaiting());
  }

  get waiting(): number {
    return this.queue.size + this.transfers.parked;
  }

  /** New figures apply at once; the queue, the slots in use and the pace carry over. */
  configure(settings: Protection, targets: readonly string[], isUp: (target: string) => boolean): void {
    this.settings = settings;
    this.capacity.configure(settings, this.clock.now());
    this.pauses.configure(targets, isUp);
    this.sendPacer.pacer.configure(settings, this.clock.now());
    this.sendPacer.advance();
  }

  /** Grants, queues or refuses a new ticket. */
  enter(ticket: Ticket): void {
    const now = this.clock.now();
    if (this.queue.size === 0 && this.isOpen(now) && !this.transfers.blocks(ticket)) {
      this.queue.record(ticket, now);
      this.grant(ticket, now, 0);
      return this.capacity.update();
    }
    const obstacle = this.obstacleTo(ticket);
    if (obstacle) return this.refuse(ticket, obstacle);
    if (this.isFull) this.refuse(this.transfers.weakest() ?? this.queue.weakest()!, 'queue_full');

    this.crowd.waiting++;
    this.enqueue(ticket, now);
    ticket.graceUntil = now + GRACE;
    const patience = Math.min(ticket.maxWait, this.closesAt - now);
    ticket.expiry = this.clock.after(patience, () => this.expire(ticket));
    this.grantWaiting();
  }

  /** Refuses a ticket that `enter` would refuse now, so that its body need not be read first. */
  screen(ticket: Ticket): void {
    if (this.queue.size === 0 && this.isOpen(this.clock.now())) return;
    const obstacle = this.obstacleTo(ticket);
    if (obstacle) this.refuse(ticket, obstacle);
  }

  /** Gives up a ticket's place or slot, whichever it has. */
  leave(ticket: Ticket): void {
    const { state } = ticket;
    this.stopWaiting(ticket);
    ticket.state = 'done';
    if (state === 'holding') {
      this.slots.inUse--;
      if (ticket.probes) this.pauses.abandonProbe(ticket.probes);
      if (ticket.transfer) this.endTransfer(ticket);
      else this.slots.recordHold(this.clock.now() - ticket.grantedAt);
    }
    this.grantWaiting();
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
    this.pauses.replied(target, asksFor, probes === target, now);
    if (probes === target) ticket.probes = undefined;
    this.grantWaiting();
  }

  countRetry(ticket: Ticket): void {
    this.capacity.owe(ticket.cost, this.clock.now());
  }

  demand(): Demand | undefined {
    return this.pauses.opensAt <= this.clock.now() + INSTANT ? this.queue.demand() : undefined;
  }

  capacityChanged(): void {
    this.grantWaiting();
    // Requests that awaited only an answer were let in beyond the queue's length.
    while (this.queue.size > 0 && this.waiting > this.room) this.refuse(this.queue.weakest()!, 'queue_full');
    this.capacity.update();
  }

  /** From now on, the client's speed decides how long this ticket holds its slot. */
  beginDownload(ticket: Ticket): void {
    if (ticket.state !== 'holding') return;
    if (!ticket.transfer) this.transfers.begin(ticket);
    ticket.transfer = 'download';
    this.grantWaiting();
  }

  /** Refuses whoever cannot start by `time`, now and from now on. */
  closeAt(time: number): void {
    this.closesAt = time;
    const now = this.clock.now();
    while (this.queue.size > 0 && now + this.waitFor(this.queue.backlog(), now, 1) > time) {
      this.refuse(this.queue.weakest()!, 'shutting_down');
    }
    const refuseAll = (): void => {
      for (const ticket of this.transfers.allParked()) this.refuse(ticket, 'shutting_down');
      while (this.queue.size > 0) this.refuse(this.queue.weakest()!, 'shutting_down');
    };
    if (time <= now) refuseAll();
    else this.clock.idly(time - now, refuseAll);
  }

  /** The likely wait of a request that joins behind everyone. */
  get longestWait(): number {
    return this.waitFor(this.queue.backlog(), this.clock.now());
  }

  private get room(): number {
    return this.capacity.isUndecided ? Infinity : this.settings.queue + this.capacity.promised;
  }

  private get isFull(): boolean {
    return this.waiting >= this.room || this.crowd.waiting >= MAX_WAITING;
  }

  private get opensAt(): number {
    return this.sendPacer.isCrowded ? Infinity : Math.max(this.capacity.opensAt, this.pauses.opensAt);
  }

  private isOpen(now: number): boolean {
    return this.opensAt <= now + INSTANT;
  }

  private obstacleTo(ticket: Ticket): ProblemCode | undefined {
    const now = this.clock.now();
    const wait = this.waitFor(this.queue.ahead(ticket, now), now);
    if (wait > ticket.maxWait + INSTANT || (ticket.maxWait === 0 && !this.capacity.isUndecided))
      return this.lateness(now);
    if (now + wait > this.closesAt) return 'shutting_down';
    if (!this.isFull) return undefined;
    // Parked requests are of a client who has its share already, so they give way before any other.
    const givesWay = this.transfers.parked > 0 ? this.transfers.blocks(ticket) : this.queue.wouldBeWeakest(ticket, now);
    return givesWay ? 'queue_full' : undefined;
  }

  private waitFor({ requests, cost }: Backlog, now: number, less = 0): number {
    const { opensAt } = this.pauses;
    const start = opensAt === Infinity ? now : Math.max(now, opensAt);
    return start - now + this.capacity.waitFor({ requests: requests - less, cost: cost - less }, start);
  }

  private lateness(now: number): ProblemCode {
    if (now + 1 >= this.closesAt) return 'shutting_down';
    return this.pauses.opensAt > now ? 'upstream_paused' : 'wait_too_long';
  }

  private expire(ticket: Ticket): void {
    // Its turn may fall at this very moment.
    this.grantWaiting();
    if (ticket.state !== 'waiting' && ticket.state !== 'parked') return;
    if (this.capacity.isUndecided && this.demand() && this.clock.now() < ticket.graceUntil) {
      ticket.expiry = this.clock.after(1, () => this.expire(ticket));
      return;
    }
    this.refuse(ticket, this.lateness(this.clock.now()));
    this.grantWaiting();
  }

  private enqueue(ticket: Ticket, now: number): void {
    ticket.state = 'waiting';
    this.queue.add(ticket, now);
  }

  private endTransfer(ticket: Ticket): void {
    for (const parked of this.transfers.end(ticket)) this.enqueue(parked, this.clock.now());
  }

  private stopWaiting(ticket: Ticket): void {
    if (ticket.state === 'waiting') this.queue.remove(ticket);
    else if (ticket.state === 'parked') this.transfers.unpark(ticket);
    else return;
    this.crowd.waiting--;
    ticket.expiry?.cancel();
  }

  private refuse(ticket: Ticket, code: ProblemCode): void {
    this.stopWaiting(ticket);
    ticket.state = 'done';
    ticket.holder.refused(code, this.longestWait);
  }

  private grant(ticket: Ticket, now: number, slack: number): void {
    ticket.state = 'holding';
    ticket.grantedAt = now;
    ticket.load = this.capacity.take(ticket.cost, now, slack);
    ticket.probes = this.pauses.claimProbe(now + INSTANT);
    if (ticket.transfer) this.transfers.begin(ticket);
    ticket.holder.granted();
  }

  /** A holder may call back into the gate from `granted`, so only the outermost call loops. */
  private grantWaiting(): void {
    if (this.isGranting) return;
    this.isGranting = true;
    try {
      for (let ticket = this.queue.next(); ticket && this.tryGrant(ticket); ticket = this.queue.next());
    } finally {
      this.isGranting = false;
    }
    this.scheduleWakeUp();
    this.capacity.update();
  }

  private scheduleWakeUp(): void {
    if (this.queue.size === 0) return this.wakeUp.cancel();
    // A shared supply is asked only once a pause is over.
    const time = this.pauses.opensAt > this.clock.now() + INSTANT ? this.pauses.opensAt : this.opensAt;
    if (time < Infinity) this.wakeUp.set(time);
  }

  /** Returns whether it changed anything. */
  private tryGrant(ticket: Ticket): boolean {
    if (this.transfers.blocks(ticket)) {
      this.queue.remove(ticket);
      ticket.state = 'parked';
      this.transfers.park(ticket);
      return true;
    }
    const now = this.clock.now();
    if (!this.isOpen(now)) {
      const excess = this.slots.inUse >= this.slots.limit ? this.transfers.excess(ticket.client) : undefined;
      if (!excess) return false;
      excess.holder.evicted();
      this.leave(excess);
      return true;
    }
    this.queue.take(ticket);
    this.crowd.waiting--;
    ticket.expiry?.cancel();
    this.grant(ticket, now, SLACK);
    return true;
  }
}
