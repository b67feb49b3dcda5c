import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { MINUTE, SECOND } from '../../util/units.js';
import type { Availability } from '../availability.js';
import type { Slots } from '../capacity/slots.js';
import type { Dispatcher } from '../dispatcher.js';
import type { Assessor } from '../learning/assessor.js';
import type { Ticket } from '../queue/ticket.js';
import type { Bulletin, Coordinator } from './coordinator.js';
import { Demand, type Waiting } from './demand.js';
import { Gossip, NEWS_EVERY } from './gossip.js';
import { SHARE_KEPT_FOR } from './ledger.js';
import { Membership } from './membership.js';
import type { Report } from './report.js';
import { RoomLease } from './room-lease.js';
import { SlotLease } from './slot-lease.js';
import { SlotNeeds } from './slot-needs.js';
import { TurnLease } from './turn-lease.js';
import { TurnNeeds } from './turn-needs.js';

const ACTIVE_FOR = 5 * SECOND;
/** With no request in any process for this long, each gives up its slots and calls seldom. */
const DORMANT_AFTER = MINUTE;
/** While requests wait or slots are short, things are looked at this often. */
const REVIEW_EVERY = 5;
const MOST_IN_FLIGHT = 3;

export interface CapacityUser {
  readonly availability: Availability;
  /** A route's or a target's gate shares the upstream's Availability, whose pauses are the upstream's gate's to pass on. */
  readonly cap: string | undefined;
  readonly assessor: Assessor;
  readonly dispatcher: Dispatcher;
  onLease: ((slots: number) => void) | undefined;
  /** There may be permits now, or it may be known that there are none. */
  capacityChanged(): void;
}

/** Decides when a process calls the coordinator and what it says, and keeps its leases to what it hears. */
export class Negotiator {
  readonly membership: Membership;
  readonly demand: Demand;
  readonly slotLease: SlotLease;
  readonly turnLease = new TurnLease();
  readonly roomLease: RoomLease;
  /** Since when its queue has not been empty. */
  waitingSince = Infinity;
  /** Until when the turns are paid that were spent before this. */
  spentUntil = -Infinity;
  private readonly slotNeeds: SlotNeeds;
  private readonly turnNeeds: TurnNeeds;
  private readonly gossip: Gossip;
  /** What the next review must do, whatever waits. */
  private due: 'nothing' | 'review' | 'call' | 'closed' = 'nothing';
  private reviewedAt = -Infinity;
  /** When another process last had requests. */
  private usedElsewhereAt: number;
  /** When it last called to ask for more. */
  private bidAt = -Infinity;
  private timer: { at: number; handle: Timer } | undefined;

  constructor(
    private readonly slots: Slots,
    upstream: string,
    coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    const { assessor, dispatcher } = user;
    const membership = (this.membership = new Membership(upstream, coordinator, clock, (news) => this.hear(news)));
    this.demand = new Demand(dispatcher, assessor);
    this.slotLease = new SlotLease(slots, membership);
    this.slotNeeds = new SlotNeeds(slots, this.slotLease, this.demand, assessor.running, membership);
    this.turnNeeds = new TurnNeeds(this.turnLease, this.demand, membership);
    this.roomLease = new RoomLease(assessor.room, membership);
    this.gossip = new Gossip(assessor, slots, membership);
    this.usedElsewhereAt = clock.now();
  }

  configure(settings: Protection, now: number): void {
    this.turnLease.configure(settings);
    this.demand.configure(settings);
    this.due = 'call';
    this.divide(now);
  }

  asked(ticket: Ticket, now: number): void {
    this.demand.asked(ticket, now);
    this.gossip.asked(ticket, now);
  }

  freed(ticket: Ticket, now: number): void {
    this.gossip.finished(ticket);
    this.slotNeeds.freed(now);
    if (ticket.hasPlace) this.roomLease.finished(ticket.applicant.lane, now);
  }

  /** Called after every change at the gate. */
  review(now: number): void {
    const { slotLease, membership, user } = this;
    const isQueueing = user.dispatcher.queue.size > 0;
    this.waitingSince = isQueueing ? Math.min(this.waitingSince, now) : Infinity;
    if (this.canSkipReview(isQueueing, now)) return;
    if (this.due === 'review') this.due = 'nothing';
    this.reviewedAt = now;
    if (membership.remote.toRemote(now) >= membership.roster.changesAt) this.divide(now);
    if (isQueueing) this.gossip.queued(now);

    if (this.demand.hasStopped(now) && membership.roster.peers.some(({ isShort, asks }) => isShort || asks >= 1)) {
      this.demand.forget();
      this.due = 'call';
    }
    const waiting = this.demand.waiting();
    this.slotNeeds.review(waiting, now);
    if (this.isDormant(now)) slotLease.ceiling = 0;
    if (slotLease.settle(now)) {
      // Connections are closed before the coordinator hears of it, so the upstream never has more than its slots.
      user.onLease?.(slotLease.held);
      this.due = 'call';
    }
    if (membership.mayCall && membership.callsInFlight < MOST_IN_FLIGHT) {
      const isBid = this.mayBid(now) && this.wantsMore(waiting, now);
      if (isBid) this.bidAt = now;
      if (isBid || this.mustCall(waiting, now)) this.call(waiting, now);
    }
    this.schedule(isQueueing || this.demand.expected.size > 0 || slotLease.isContended, now);
  }

  close(): void {
    this.due = 'closed';
    this.membership.leave();
    this.gossip.close();
    this.timer?.handle.cancel();
    this.user.assessor.room.forgetOthers();
  }

  private get unsharedPauses(): Availability['unshared'] {
    return this.user.cap ? [] : this.user.availability.unshared;
  }

  /** Most changes at a busy gate are nothing to the others, and the timer sees to them soon enough. */
  private canSkipReview(isQueueing: boolean, now: number): boolean {
    const { slotLease, timer, due } = this;
    if (due !== 'nothing' || !timer) return due === 'closed';
    const isSettled = slotLease.held === slotLease.ceiling && this.slots.inUse <= slotLease.held;
    if ((!isSettled && this.slots.limit < Infinity) || this.unsharedPauses.length > 0) return false;
    if (isQueueing) return this.waitingSince < this.reviewedAt && now - this.reviewedAt < 1;
    const isWatched = slotLease.isContended || this.roomLease.isWatched;
    return !isWatched && this.demand.expected.size === 0 && timer.at <= now + NEWS_EVERY;
  }

  private isDormant(now: number): boolean {
    const isIdle = this.slots.inUse === 0 && this.waitingSince === Infinity;
    return isIdle && now - Math.max(this.demand.askedAt, this.usedElsewhereAt) >= DORMANT_AFTER;
  }

  /** One bid at a time. However short calls are, it may make one before its requests run out of patience. */
  private mayBid(now: number): boolean {
    const { callsInFlight, calledAt, last, budget } = this.membership;
    if (callsInFlight > 0 && (this.bidAt >= calledAt || last?.asks)) return false;
    const hasIdleSlots = this.slotNeeds.isShort && !this.slotLease.isContended;
    return budget.allows(now) || now - this.bidAt >= this.demand.patience / (hasIdleSlots ? 8 : 1);
  }

  private wantsMore(waiting: Waiting, now: number): boolean {
    const { slotNeeds, turnNeeds, roomLease, membership } = this;
    if (slotNeeds.hasGrown(waiting, now) || turnNeeds.lacks(waiting, now) || roomLease.lacks(waiting, now)) return true;
    return membership.callsInFlight === 0 && roomLease.hasNews(waiting, now);
  }

  private mustCall(waiting: Waiting, now: number): boolean {
    const { membership, slotLease, slotNeeds } = this;
    const { callsInFlight, calledAt, renewsAt, isLeased, budget, remote, roster, tenure } = membership;
    if (this.due === 'call' || this.unsharedPauses.length > 0) return true;
    if (callsInFlight > 0) return false;
    if (now >= renewsAt || (!isLeased && !this.isDormant(now))) return true;
    // If its own last call left them free, then asking again at once would only spin.
    const isWorthAsking = roster.version > (roster.me?.seenAt ?? 0) || now - calledAt > 2 * remote.roundTrip + 1;
    if (slotLease.hasFree && isWorthAsking) return true;
    // Nobody tells it of a slot that release 0.1 has set aside.
    if (slotNeeds.isShort && roster.hasOldPeer && now - calledAt > Math.max(20, remote.roundTrip)) return true;
    // The slot that it asked for has come too late, and the others take it for used.
    if (roster.me?.isShort && !slotNeeds.isShort && this.slots.inUse === 0 && budget.allows(now)) return true;
    // The others wait for a slot that it cannot give up soon.
    if (slotLease.held > slotLease.ceiling && slotNeeds.isUnderstated) return true;
    // Slots go round by credit, which the others know only from its reports.
    const isRotating =
      slotNeeds.isShort && roster.members.some(({ isShort, held, pinned }) => isShort && held <= pinned);
    const rotatesAfter = Math.max(tenure, this.user.assessor.room.ordinary / 4);
    if (isRotating && slotLease.isContended && now - calledAt >= rotatesAfter && budget.allows(now)) return true;
    return this.turnNeeds.isDue(waiting, now) || this.gossip.isDue(now);
  }

  private call(waiting: Waiting, now: number): void {
    const { slots, slotLease, membership } = this;
    const report = this.report(waiting, now);
    const [isDormant, isBounded] = [report.state === 'dormant', slots.limit < Infinity];
    const me = membership.roster.me && { ...membership.roster.me, ...report };
    this.due = 'nothing';
    membership.call(
      {
        slots: isBounded ? slots.limit : 0,
        isEstimated: slots.isEstimated,
        share: isBounded && !isDormant ? slotLease.share : 0,
        drainsIn: report.drainsIn,
        held: slotLease.held,
        received: slotLease.received,
        lacks:
          report.isShort && membership.roster.hasOldPeer
            ? Math.max(1, Math.floor(slotLease.exact) - slotLease.held)
            : 0,
        targets: isBounded && me ? slotLease.targets(me) : [],
        ...this.turnNeeds.figures(waiting, report, now),
        spentFor: Math.max(0, this.spentUntil - now),
        pauses: this.unsharedPauses.splice(0).map(([name, until]) => [name, until - now]),
        report: JSON.stringify(report),
        news: this.gossip.tell(this.waitingSince < Infinity, now),
      },
      isDormant,
    );
  }

  private report(waiting: Waiting, now: number): Report {
    const { demand, slots } = this;
    demand.fade(now);
    return {
      ...this.slotNeeds.report(waiting, now),
      ...this.roomLease.report(waiting, now),
      state: this.isDormant(now) ? 'dormant' : now - demand.askedAt < ACTIVE_FOR || slots.inUse > 0 ? 'active' : 'idle',
      inUse: slots.inUse,
      credit: Math.round(this.slotLease.credit),
      served: demand.served,
      drainsIn: Math.min(SHARE_KEPT_FOR, 50 + 2 * this.user.assessor.running.longest),
    };
  }

  private hear(bulletin: Bulletin | undefined): void {
    if (bulletin) this.takeIn(bulletin, this.clock.now());
    if (this.due === 'nothing') this.due = 'review';
    this.user.capacityChanged();
  }

  private takeIn(bulletin: Bulletin, now: number): void {
    const { roster, remote, callsInFlight, coordinator } = this.membership;
    const me = roster.members.find(({ owner }) => owner === coordinator.owner);
    if (me) {
      this.slotLease.receive(me);
      this.turnLease.receive(bulletin, me, bulletin.version === roster.version);
    }
    if (bulletin.caller === coordinator.owner && callsInFlight === 0) this.roomLease.confirm(now);
    for (const [name, until] of bulletin.pauses) this.user.availability.learn(name, remote.toLocal(until), now);
    this.gossip.hear(bulletin, now);
    this.divide(now);
    if (roster.peers.some(({ state }) => state === 'active')) this.usedElsewhereAt = now;
  }

  private divide(now: number): void {
    const { roster, remote } = this.membership;
    roster.review(remote.toRemote(now));
    this.slotLease.divide(this.user.assessor.room.ordinary > 2 * remote.roundTrip);
    this.roomLease.countOthers();
  }

  private schedule(isUnsettled: boolean, now: number): void {
    const { roster, remote, renewsAt, leasedUntil } = this.membership;
    const isBusy = now - this.demand.askedAt < NEWS_EVERY || (this.gossip.hasNews && roster.peers.length > 0);
    const soon = now + (isUnsettled ? REVIEW_EVERY : isBusy ? NEWS_EVERY : Infinity);
    const times = [soon, renewsAt, leasedUntil, remote.toLocal(roster.changesAt), this.turnNeeds.refillsAt];
    const at = Math.min(...times.filter((time) => time > now));
    if (at >= (this.timer?.at ?? Infinity)) return;
    this.timer?.handle.cancel();
    const handle = this.clock.idly(Math.max(at - now, 0.1), () => {
      this.timer = undefined;
      this.user.capacityChanged();
    });
    this.timer = { at, handle };
  }
}
