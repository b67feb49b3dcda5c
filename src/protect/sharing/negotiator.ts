import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { MINUTE, SECOND } from '../../util/units.js';
import type { Availability } from '../availability.js';
import { intervalOf, type Pace } from '../capacity/pacer.js';
import type { Slots } from '../capacity/slots.js';
import type { Dispatcher } from '../dispatcher.js';
import type { Assessor } from '../learning/assessor.js';
import type { Ticket } from '../queue/ticket.js';
import { sum } from './apportion.js';
import type { Bulletin, Coordinator } from './coordinator.js';
import { Demand, type Waiting } from './demand.js';
import { SHARE_KEPT_FOR } from './ledger.js';
import { Membership } from './membership.js';
import type { News, Report } from './report.js';
import { RoomLease } from './room-lease.js';
import { SharedClients } from './shared-clients.js';
import { SharedEstimate } from './shared-estimate.js';
import { SharedKinds } from './shared-kinds.js';
import { SlotLease } from './slot-lease.js';
import { SlotNeeds } from './slot-needs.js';
import { TurnLease } from './turn-lease.js';
import { TurnNeeds } from './turn-needs.js';

/** With no request in any process for this long, each gives up its slots and calls seldom. */
const DORMANT_AFTER = MINUTE;
/** However short slots or calls are, a process may ask for more after this long. */
const LONGEST_WAIT = SECOND / 2;
/** While anything is unsettled, it is looked at this often. */
const REVIEW_EVERY = 5;
const MOST_DRAIN = { own: SHARE_KEPT_FOR, others: 2 * SECOND };

export interface CapacityUser {
  readonly availability: Availability;
  /** A route's gate shares the upstream's Availability, whose pauses are the upstream's gate's to pass on. */
  readonly isRouteCap: boolean;
  readonly assessor: Assessor;
  readonly dispatcher: Dispatcher;
  onLease: ((slots: number) => void) | undefined;
  /** There may be permits now, or it may be known that there are none. */
  capacityChanged(): void;
}

/** Decides when a process calls the coordinator and what it says, and keeps its leases to what it hears. */
export class Negotiator {
  readonly pace: Pace = { interval: 0, burst: 1 };
  readonly membership: Membership;
  readonly demand: Demand;
  readonly slotLease: SlotLease;
  readonly turns = new TurnLease(this.pace);
  readonly places: RoomLease;
  private readonly slotNeeds: SlotNeeds;
  private readonly turnNeeds: TurnNeeds;
  private readonly clients: SharedClients;
  private readonly kinds: SharedKinds;
  private readonly estimate: SharedEstimate;
  private limits = { queue: 0, maxWait: 0 };
  /** When a request last came: to this process, and to any. */
  private askedAt = -Infinity;
  private usedAt: number;
  private bidAt = -Infinity;
  /** When requests last began to queue in any process, and when they last did. */
  private queueing = { since: -Infinity, until: -Infinity };
  /** Since when its queue has not been empty. */
  private waitingSince = Infinity;
  /** What the next review must do, whatever waits. */
  private due: 'nothing' | 'review' | 'call' = 'nothing';
  private timer: { at: number; handle: Timer } | undefined;

  constructor(
    private readonly slots: Slots,
    upstream: string,
    private readonly coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    const { room, running, standings } = user.assessor;
    const membership = (this.membership = new Membership(upstream, coordinator, clock, (news) => this.hear(news)));
    this.demand = new Demand(user.dispatcher, user.assessor);
    this.slotLease = new SlotLease(membership.roster);
    this.slotNeeds = new SlotNeeds(slots, this.slotLease, this.demand, running, membership);
    this.turnNeeds = new TurnNeeds(this.pace, this.turns, this.demand, membership);
    this.places = new RoomLease(membership.roster, room);
    this.clients = new SharedClients(standings, membership);
    this.kinds = new SharedKinds(user.assessor);
    this.estimate = new SharedEstimate(slots, membership);
    this.usedAt = clock.now();
  }

  configure({ rate, burst = 1, queue, max_wait }: Protection): void {
    if (intervalOf(rate) !== this.pace.interval) {
      this.turns.clear();
      this.turns.paidAt = 0;
    }
    Object.assign(this.pace, { interval: intervalOf(rate), burst });
    this.limits = { queue, maxWait: max_wait };
    this.due = 'call';
    this.divide(this.clock.now());
  }

  /**
   * Once its lease has run out, a process may be cut off, and keeps to an equal share. It grows to that share only
   * when the others have had time to notice its silence and make way.
   */
  usableSlots(now: number): number {
    const { slotLease, membership, coordinator } = this;
    const { leasedUntil, roster, processes } = membership;
    if (this.slots.limit === Infinity) return Infinity;
    if (now < leasedUntil) return slotLease.ceiling;
    const share = Math.floor(this.slots.limit / processes);
    if (coordinator.isUp) return now < leasedUntil + SHARE_KEPT_FOR ? Math.min(slotLease.held, share) : 0;
    const drain = Math.min(MOST_DRAIN.others, Math.max(0, ...roster.members.map(({ drainsIn }) => drainsIn)));
    return Math.min(Math.max(1, share), now < leasedUntil + drain ? slotLease.held : Infinity);
  }

  /** Whether waiting requests may only be waiting to hear that the upstream is free. */
  get isUndecided(): boolean {
    const { membership, slotLease, slots, turns, pace } = this;
    const { me } = membership.roster;
    const { roundTrip, lead } = membership.remote;
    const now = this.clock.now();
    if (!this.coordinator.isUp) return false;
    if (!me || this.isDormant) return true;
    if (now - this.waitingSince > 5 * roundTrip + lead + 5) return false;
    const inUse = sum(membership.roster.peers.map((peer) => Math.min(peer.inUse, peer.held)));
    if (me.isShort && slotLease.isContended && slots.inUse + inUse >= slots.limit) return false;
    const soon = membership.remote.toRemote(now) + lead;
    const nextTurn = Math.min(turns.opensAt(1, soon - lead), turns.paidAt - (pace.burst - 1) * pace.interval);
    return pace.interval === 0 || me.flow > 0 || nextTurn <= soon;
  }

  asked(ticket: Ticket, now: number): void {
    const { client } = ticket.assessment!;
    this.askedAt = this.usedAt = now;
    this.demand.asked(ticket, now);
    if (now - this.queueing.until < SECOND && this.membership.processes > 1) this.clients.asked(client.key);
  }

  expect(ticket: Ticket, isExpected: boolean): void {
    if (!isExpected) return void this.demand.expected.delete(ticket);
    this.askedAt = this.usedAt = this.clock.now();
    this.demand.expected.add(ticket);
  }

  freed(ticket: Ticket, now: number): void {
    this.kinds.finished(ticket);
    this.slotNeeds.freed(now);
    if (ticket.hasPlace) this.places.finished(this.tenure, this.membership.remote.roundTrip, now);
  }

  /** Called after every change at the gate, so it is quick while nothing waits. */
  review(now: number): void {
    const { slots, slotLease, membership, user, demand } = this;
    const isCalm = user.dispatcher.queue.size === 0 && demand.expected.size === 0;
    this.waitingSince = user.dispatcher.queue.size === 0 ? Infinity : Math.min(this.waitingSince, now);
    const isSettled = !slotLease.isContended && slotLease.held === slotLease.ceiling && slots.inUse <= slotLease.held;
    const isTimed = this.due === 'nothing' && this.timer !== undefined && this.timer.at <= now + 20 * REVIEW_EVERY;
    if (isCalm && isSettled && isTimed && !this.places.isWatched && this.unsharedPauses.length === 0) return;

    if (membership.remote.toRemote(now) >= membership.roster.changesAt) this.divide(now);
    if (this.due === 'review') this.due = 'nothing';
    const waiting = demand.waiting();
    if (user.dispatcher.queue.size > 0) this.noteQueueing(now);
    this.giveUpSlots(waiting, now);
    if (membership.mayCall && this.shouldCall(waiting, now)) this.call(waiting, now);
    this.schedule(!isCalm || slotLease.isContended, now);
  }

  close(): void {
    this.membership.leave();
    this.clients.close();
    this.estimate.close();
    this.timer?.handle.cancel();
    this.timer = { at: -Infinity, handle: { cancel: () => {} } };
    this.user.assessor.room.forgetOthers();
  }

  private get isDormant(): boolean {
    return this.membership.leasedUntil === -Infinity;
  }

  /** How long a slot or a place stays with one process while others want it, so that moving it wastes little. */
  private get tenure(): number {
    return Math.max(5 * this.coordinator.requestsPerCall, 12 * this.membership.remote.roundTrip, 20);
  }

  private get longestWait(): number {
    return Math.min(LONGEST_WAIT, this.limits.maxWait / 2);
  }

  private get unsharedPauses(): Availability['unshared'] {
    return this.user.isRouteCap ? [] : this.user.availability.unshared;
  }

  private isShort({ requests }: Waiting, now: number): boolean {
    return requests > 0 && this.slots.inUse >= this.usableSlots(now);
  }

  /** Whether requests would be refused before this process's own slots came free. */
  private isUrgent({ next }: Waiting): boolean {
    const { roundTrip } = this.membership.remote;
    return this.user.dispatcher.queue.size >= this.limits.queue || (next?.maxWait ?? Infinity) < 20 + 4 * roundTrip;
  }

  private noteQueueing(now: number): void {
    if (now - this.queueing.until > 5 * SECOND) this.queueing.since = now;
    this.queueing.until = now;
  }

  private divide(now: number): void {
    const { roster, remote } = this.membership;
    roster.review(remote.toRemote(now));
    if (this.slots.limit < Infinity) this.slotLease.divide(this.slots.limit, this.tenure, this.user.assessor.room.ordinary > 2 * remote.roundTrip);
    this.places.countOthers();
  }

  /** Their connections are closed before the coordinator hears of it, so the upstream never has more than its slots. */
  private giveUpSlots(waiting: Waiting, now: number): void {
    const { slots, slotLease, slotNeeds, membership } = this;
    if (slots.limit === Infinity) return void slotLease.shrink(0, 0);
    const usable = this.usableSlots(now);
    // Requests from before `protect` was turned on, and those sent while cut off, have slots that it was never given.
    const had = Math.max(slots.inUse, now < membership.leasedUntil ? 0 : usable);
    if (had > slotLease.held) [slotLease.held, this.due] = [had, 'call'];
    let dropped = slotLease.shrink(usable, slots.inUse);
    const isIdle = waiting.requests === 0 && slotLease.isContended && membership.roster.peers.some(({ isShort }) => isShort);
    if (isIdle && now < membership.leasedUntil) {
      const idle = slotLease.shrink(slotNeeds.kept + slotNeeds.pinned, slots.inUse);
      slotLease.allowance -= idle * 2 * membership.remote.roundTrip;
      dropped += idle;
    }
    slotLease.review(isIdle ? slotLease.held - slots.inUse : 0, this.tenure, this.longestWait, now);
    if (dropped === 0) return;
    this.user.onLease?.(slotLease.held);
    this.due = 'call';
  }

  private shouldCall(waiting: Waiting, now: number): boolean {
    const { membership, slotLease, slotNeeds, turnNeeds, estimate } = this;
    const { callsInFlight, calledAt, budget, remote, roster, last } = membership;
    const [isPaced, remoteNow] = [this.pace.interval > 0, remote.toRemote(now)];
    if (callsInFlight > 2) return false;
    if (this.due === 'call' || this.unsharedPauses.length > 0) return true;
    const mayBid = budget.allows(now) || now - this.bidAt >= this.longestWait;
    const isFirstBid = callsInFlight === 0 || (this.bidAt < calledAt && !last?.asks);
    const lacks =
      slotNeeds.hasGrown(waiting, this.isShort(waiting, now), this.isUrgent(waiting), now) ||
      (isPaced && turnNeeds.lacks(waiting, remoteNow)) ||
      this.places.lacks(waiting, now);
    if (lacks && mayBid && isFirstBid) return Boolean((this.bidAt = now) + 1);
    if (callsInFlight > 0) return false;

    const since = now - calledAt;
    if (now >= membership.renewsAt || (this.isDormant && now - this.usedAt < DORMANT_AFTER)) return true;
    if (estimate.hasMoved || (slotLease.hasFree && (roster.version > (roster.me?.seenAt ?? 0) || since >= 2 * remote.roundTrip + 1))) return true;
    if (slotLease.held > slotLease.ceiling && slotNeeds.isUnderstated) return true;
    if (isPaced && since >= 1 && (remoteNow >= turnNeeds.refillsAt || turnNeeds.hasSurplus(waiting, remoteNow))) return true;
    // As an overload begins, the others must soon hear who is behind it.
    const age = now - this.queueing.since;
    if (now - this.queueing.until < since && since >= Math.max(100, age / 2) && roster.peers.length > 0) return true;
    if (this.places.hasNews(waiting, now) && mayBid) return Boolean((this.bidAt = now) + 1);
    const isRotating = slotLease.isContended && roster.members.some(({ isShort, held, pinned }) => isShort && held <= pinned);
    if (isRotating && since >= this.tenure && budget.allows(now) && this.isShort(waiting, now)) return true;
    return budget.allows(now) && (((this.clients.hasRegulars || this.kinds.hasNews) && since >= 100) || estimate.hasSamples);
  }

  private call(waiting: Waiting, now: number): void {
    const { slots, slotLease, slotNeeds, demand, membership } = this;
    const { roster, remote, processes } = membership;
    const isDormant = now - this.usedAt >= DORMANT_AFTER && slots.inUse === 0 && waiting.requests === 0;
    const limit = slots.limit < Infinity ? slots.limit : 0;
    demand.fade(now);
    if (isDormant) slotLease.shrink(0, 0);
    const report: Report = {
      ...slotNeeds.report(waiting, this.isShort(waiting, now), this.isUrgent(waiting), now),
      ...this.places.report(waiting, now),
      state: isDormant ? 'dormant' : now - this.askedAt < 5 * SECOND || slots.inUse > 0 ? 'active' : 'idle',
      inUse: slots.inUse,
      credit: Math.round(slotLease.credit),
      served: demand.served,
      drainsIn: Math.min(MOST_DRAIN.own, 50 + 2 * this.user.assessor.running.longest),
    };
    const { owner } = this.coordinator;
    const news: News = { ...this.clients.tell(now), ...this.kinds.tell(), ...this.estimate.tell() };
    const me = roster.me && { ...roster.me, ...report, held: slotLease.held };
    this.due = 'nothing';
    membership.call(
      {
        ...this.pace,
        ...this.turnNeeds.figures(waiting, { owner, ...report }, remote.toRemote(now)),
        slots: limit,
        isEstimated: slots.isEstimated,
        share: isDormant ? 0 : Math.floor(limit / processes),
        drainsIn: report.drainsIn,
        held: slotLease.held,
        received: slotLease.received,
        targets: me && limit > 0 ? slotLease.targets(limit, me, this.tenure) : [],
        pauses: this.unsharedPauses.splice(0).map(([name, until]) => [name, until - now]),
        report: JSON.stringify(report),
        news: JSON.stringify(news),
      },
      isDormant,
    );
  }

  private hear(bulletin: Bulletin | undefined): void {
    const now = this.clock.now();
    if (bulletin) this.takeIn(bulletin, now);
    if (this.due === 'nothing') this.due = 'review';
    this.user.capacityChanged();
  }

  private takeIn(bulletin: Bulletin, now: number): void {
    const { roster, remote, callsInFlight } = this.membership;
    const { owner } = this.coordinator;
    const news = JSON.parse(bulletin.news || '{}') as News;
    const me = roster.members.find((member) => member.owner === owner);
    if (me) this.slotLease.receive(me);
    this.turns.dealt = Math.max(this.turns.dealt, me?.dealt ?? 0);
    if (bulletin.version === roster.version) this.turns.paidAt = bulletin.paidAt;
    for (const [taker, ...span] of bulletin.turns) if (taker === owner && this.pace.interval > 0) this.turns.receive(span);
    for (const [name, until] of bulletin.pauses) this.user.availability.learn(name, remote.toLocal(until), now);
    if (bulletin.caller === owner && callsInFlight === 0) this.places.confirm(now);
    if (news.asked?.length) this.noteQueueing(now);
    this.clients.hear(news, now);
    this.kinds.hear(news, now);
    this.estimate.hear(bulletin, news, now);
    this.divide(now);
    if (roster.peers.some(({ state }) => state === 'active')) this.usedAt = now;
  }

  private schedule(isUnsettled: boolean, now: number): void {
    const { roster, remote, renewsAt, leasedUntil } = this.membership;
    const isRecent = now - this.askedAt < 20 * REVIEW_EVERY;
    const times = [
      renewsAt,
      leasedUntil,
      remote.toLocal(roster.changesAt),
      this.pace.interval > 0 ? remote.toLocal(this.turnNeeds.refillsAt) : Infinity,
      isUnsettled ? now + REVIEW_EVERY : isRecent || this.clients.hasRegulars ? now + 20 * REVIEW_EVERY : Infinity,
    ];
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
