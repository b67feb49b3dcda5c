import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Availability } from '../availability.js';
import type { Demand, Dispatcher } from '../dispatcher.js';
import type { Assessor } from '../learning/assessor.js';
import { Capacity } from './capacity.js';
import type { Coordinator, PermitGrant, PermitRequest } from './coordinator.js';
import { LeasedTurns } from './leased-turns.js';
import { intervalOf } from './pacer.js';
import { shareRegulars } from './shared-regulars.js';
import { SlotLease } from './slot-lease.js';
import type { Slots } from './slots.js';

/** A wake-up can be lost, so a process that waits also asks this often, and sooner until it knows that it must wait. */
const ASK_EVERY = 100;
const ASK_SOON = 5;
/** A process that holds slots but wants no more renews them this often. That also restores them if Redis loses data. */
const RENEW_EVERY = 500;
/** After a failure, others may still be using their shares for this long. */
const RECOVERY = SECOND;
/** The coordinator frees a silent process's slots after twice this long, so one that was frozen asks before it uses any. */
const LEASE_FOR = 4 * SECOND;
const MOST_WANTED = 500;
/** When a request this long ends, other processes that wait for room get the first chance at it. */
const LONG = 250;
const HOLD_OFF = 20;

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

/** The last request to the coordinator, what waited then, and the answer. */
interface Round {
  request: PermitRequest;
  demand: Demand;
  grant: PermitGrant;
  askedAt: number;
}

type State =
  /** The coordinator is down, so this process keeps to an equal share. */
  | { phase: 'alone' | 'closed' }
  /**
   * `current`: the coordinator is up to date. `due`: it must be asked again.
   * `asking`: a call is in flight. `overtaken`: a call is in flight, and another must follow it.
   */
  | { phase: 'current' | 'due' | 'asking' | 'overtaken'; last: Round | undefined };

/** An upstream's capacity, shared with other processes through a coordinator: slots by lease, and the pace by turns. */
export class SharedCapacity extends Capacity {
  private state: State;
  private lease: SlotLease;
  private readonly turns = new LeasedTurns();
  /** Since when requests have been waiting for more slots than it holds. */
  private shortSince = Infinity;
  /** Whether the others should hear of its next report at once. */
  private hasNews = false;
  private reservesFrom = -Infinity;
  /** Until this time, just after an outage, a request needs a permit and must also fit this process's equal share. */
  private recoveredAt = -Infinity;
  private timer: Timer | undefined;

  constructor(
    slots: Slots,
    private settings: Protection,
    private readonly upstream: string,
    private readonly coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    super(slots);
    this.lease = new SlotLease(coordinator.owner);
    this.state = coordinator.isUp ? { phase: 'current', last: undefined } : { phase: 'alone' };
    const hear = shareRegulars(user.assessor.standings, (news) => coordinator.announce(upstream, news), clock);
    coordinator.watch(upstream, (news) => (news === undefined ? this.wake() : hear(news)));
  }

  override configure(settings: Protection, now: number): void {
    this.settings = settings;
    super.configure(this.ownShare(), now);
    if (this.last || this.slots.inUse > 0) this.markDue();
  }

  override get opensAt(): number {
    const now = this.clock.now();
    const hasShare = this.slots.inUse < this.equalShare;
    if (!this.isSharing) return hasShare ? this.pacer.readyAt : Infinity;
    const hasSlot =
      this.spareSlots > 0 && (this.slots.limit === Infinity || now < (this.last?.askedAt ?? 0) + LEASE_FOR);
    const next = !hasSlot ? Infinity : this.settings.rate ? this.turns.nextAt(now) : -Infinity;
    if (now >= this.recoveredAt) return next;
    return hasShare ? Math.max(next, this.pacer.readyAt) : Infinity;
  }

  override get roomSlots(): number {
    return this.isSharing ? this.slots.limit : this.equalShare;
  }

  override get mayYield(): boolean {
    return !this.isSharing || this.lease.reserved > 0;
  }

  override get isUndecided(): boolean {
    const { last, lease } = this;
    if (!this.isSharing) return false;
    if (!last || this.isShortOfTurns) return !last;
    if (last.demand.isBlocked && last.demand.requests === 0) return this.state.phase !== 'current';
    const hasSlotsToCome = lease.shortfall > 0 && !lease.areOthersFull(this.clock.now() - this.shortSince);
    return this.shortSince === Infinity || hasSlotsToCome;
  }

  override get promised(): number {
    return this.turns.size;
  }

  override take(cost: number, yields: boolean, now: number, slack: number): number {
    const { last, lease, slots } = this;
    if (!last || now < this.recoveredAt) this.pacer.spend(cost, now, slack);
    lease.used(++slots.inUse);
    if (!last) return slots.inUse * this.coordinator.processes;
    if (this.settings.rate) this.turns.spend(cost - last.request.cost);
    if (yields) lease.reserved--;
    return slots.inUse + lease.othersInUse;
  }

  override free(heldFor: number): void {
    super.free(heldFor);
    if (heldFor < LONG || !this.lease.othersAreBlocked) return;
    this.reservesFrom = this.clock.now() + HOLD_OFF;
    this.tellOthers();
  }

  override waitFor(chargeAhead: number, start: number): number {
    const { last, interval } = this;
    if (!this.isSharing) return super.waitFor(chargeAhead * this.coordinator.processes, start);
    if (!last || !this.isShortOfTurns) {
      const burst = ((this.settings.burst ?? 1) - 1) * interval;
      return Math.max(0, chargeAhead / this.lease.shareOf(this.slots.limit) - burst);
    }
    const { askAgainAt, clients } = last.grant;
    const firstTurn = askAgainAt > 0 ? Math.max(0, askAgainAt + this.turns.clockOffset - start) : 0;
    return firstTurn + chargeAhead * Math.max(1, clients / last.request.clients);
  }

  override update(): void {
    const { state, lease, slots } = this;
    if (!this.isSharing) return;
    this.giveBack();
    const demand = this.user.dispatcher.demand();
    if (this.clock.now() < this.reservesFrom) demand.reserves = undefined;
    // Turns that no request here can use are dropped.
    if (!demand.next) this.turns.clear();
    if (demand.requests <= this.spareSlots) this.shortSince = Infinity;
    if (state.phase === 'asking' || state.phase === 'overtaken') return;
    const hasIdleSlot = slots.inUse < lease.slots && demand.requests === 0 && lease.othersAreShort;
    // What seems to leave no room may have ended long ago, if this process has been quiet.
    const isNewlyBlocked = demand.isBlocked && !this.last?.demand.isBlocked;
    if (isNewlyBlocked || this.wantsMoreSlots(demand)) this.hasNews = true;
    const isDue = state.phase === 'due' || this.hasNews || hasIdleSlot || this.unsharedPauses.length > 0;
    if (isDue || (demand.reserves && lease.reserved === 0) || this.wantsOtherTurns(demand)) void this.ask(demand);
  }

  override close(): void {
    this.state = { phase: 'closed' };
    this.timer?.cancel();
    this.user.assessor.standings.onRegular = undefined;
    this.user.assessor.room.forgetOthers();
  }

  private get isSharing(): boolean {
    return 'last' in this.state;
  }

  private get last(): Round | undefined {
    return 'last' in this.state ? this.state.last : undefined;
  }

  private get unsharedPauses(): Availability['unshared'] {
    return this.user.isRouteCap ? [] : this.user.availability.unshared;
  }

  private get spareSlots(): number {
    const { slots, lease } = this;
    // A turn in hand keeps its slot, since the turn would otherwise be lost.
    const usable = Math.max(lease.ceiling, slots.inUse + this.turns.size);
    return slots.limit === Infinity ? Infinity : Math.min(lease.slots, usable) - slots.inUse;
  }

  private get equalShare(): number {
    return Math.max(1, Math.floor(this.slots.limit / this.coordinator.processes));
  }

  private get isShortOfTurns(): boolean {
    const { last } = this;
    return last !== undefined && last.grant.turns.length < last.request.wants;
  }

  private get interval(): number {
    return intervalOf(this.settings.rate);
  }

  private ownShare(): Protection {
    const { rate, burst = 1 } = this.settings;
    const { processes } = this.coordinator;
    const ownRate = rate && { ...rate, count: rate.count / processes };
    return { ...this.settings, rate: ownRate, burst: Math.max(1, Math.floor(burst / processes)) };
  }

  /** Whether it has newly run short, or has something more urgent waiting and few slots of its own to turn over. */
  private wantsMoreSlots({ requests, next }: Demand): boolean {
    const before = this.last?.demand.next;
    if (!next || requests <= this.spareSlots) return false;
    if (this.shortSince === Infinity || !before) return true;
    return next.lane < before.lane || (next.weight > 2 * before.weight && this.lease.slots < this.equalShare);
  }

  private wantsOtherTurns(demand: Demand): boolean {
    const wants = this.turnsWanted(demand);
    if (this.turns.extra > 0) return true;
    return this.isShortOfTurns ? wants === 0 || demand.next?.lane !== this.last?.request.lane : wants > 0;
  }

  private turnsWanted({ next }: Demand, slotsToCome = 0): number {
    const requests = this.settings.rate ? Math.min(next?.requests ?? 0, this.spareSlots + slotsToCome) : 0;
    return Math.max(0, Math.min(requests - this.turns.size, MOST_WANTED));
  }

  /** Their connections are closed before the coordinator hears of it, so the upstream never has more than its slots. */
  private giveBack(): void {
    if (this.slots.limit === Infinity || !this.lease.shrink(this.slots.inUse + this.turns.size)) return;
    this.user.onLease?.(this.lease.slots);
    this.tellOthers();
  }

  private tellOthers(): void {
    this.hasNews = true;
    this.markDue();
  }

  private markDue(): void {
    const { state } = this;
    if (state.phase === 'current') state.phase = 'due';
    else if (state.phase === 'asking') state.phase = 'overtaken';
  }

  /** Another process has news, or the coordinator has gone down or come back, or it is time to ask again. */
  private wake(): void {
    const now = this.clock.now();
    if (this.state.phase === 'closed') return;
    if (!this.coordinator.isUp) {
      this.state = { phase: 'alone' };
      this.turns.clear();
      this.lease = new SlotLease(this.coordinator.owner);
      this.user.assessor.room.forgetOthers();
      this.pacer.configure(this.ownShare(), now);
    } else if (this.state.phase === 'alone') {
      this.state = { phase: 'due', last: undefined };
      this.recoveredAt = now + RECOVERY;
    } else {
      this.markDue();
    }
    this.user.capacityChanged();
  }

  private async ask(demand: Demand): Promise<void> {
    const askedAt = this.clock.now();
    const request = this.requestFor(demand, askedAt);
    const asking: State = { phase: 'asking', last: this.last };
    this.state = asking;
    this.turns.extra = 0;
    this.hasNews = false;
    const grant = await this.coordinator.allot(this.upstream, request).catch(() => undefined);
    // After a failure, asking again at once could spin.
    if (!grant) await new Promise<void>((resolve) => this.clock.idly(ASK_EVERY, resolve));
    // An answer from before an outage says nothing of the state after it.
    if (this.state !== asking) return;
    const round = grant && { request, demand, grant, askedAt };
    const isDue = asking.phase === 'overtaken' || !grant;
    this.state = { phase: isDue ? 'due' : 'current', last: round ?? asking.last };
    if (round) this.accept(round);
    this.user.capacityChanged();
  }

  private requestFor(demand: Demand, now: number): PermitRequest {
    const { slots, lease, user } = this;
    const limit = slots.limit < Infinity ? slots.limit : 0;
    const report = lease.report(user.dispatcher.claims(), demand, user.assessor.room, slots.inUse, limit, now);
    this.giveBack();
    return {
      owner: this.coordinator.owner,
      slots: limit,
      isEstimated: slots.isEstimated,
      interval: this.interval,
      burst: this.settings.burst ?? 1,
      held: limit > 0 ? lease.slots : 0,
      takes: lease.shortfall,
      report,
      wakes: this.hasNews,
      wants: this.turnsWanted(demand, Math.min(lease.shortfall, Math.max(0, lease.free))),
      lane: demand.next?.lane ?? 0,
      clients: demand.next?.weight ?? 1,
      cost: demand.next?.cost ?? 1,
      extraTurns: this.turns.extra,
      pauses: this.unsharedPauses.splice(0).map(([name, until]) => [name, until - now]),
    };
  }

  private accept({ request, demand, grant, askedAt }: Round): void {
    const { lease, slots, turns, user } = this;
    const now = this.clock.now();
    turns.accept(grant, askedAt, now);
    if (!grant.leads) slots.follow(grant.slots);
    lease.accept(grant.given, grant.peers, demand.reserves?.count ?? 0, user.assessor.room, grant.slots);
    for (const [name, until] of grant.pauses) user.availability.learn(name, until + turns.clockOffset, now);
    if (demand.requests > this.spareSlots) this.shortSince = Math.min(this.shortSince, askedAt);
    if (lease.shortfall > 0 && lease.free > 0) this.markDue();
    // Those who hold its part may not know yet.
    else if (lease.shortfall > request.takes) this.tellOthers();

    this.timer?.cancel();
    const isWaiting = this.shortSince < Infinity || this.isShortOfTurns || demand.isBlocked;
    const isSoon = now < this.reservesFrom || (this.shortSince > now - ASK_EVERY && isWaiting && this.isUndecided);
    const pacedIn = grant.askAgainAt > 0 && this.isShortOfTurns ? grant.askAgainAt - grant.now : Infinity;
    const delay = Math.min(pacedIn, isSoon ? ASK_SOON : isWaiting ? ASK_EVERY : RENEW_EVERY);
    if (isWaiting || isSoon || lease.slots > 0) this.timer = this.clock.idly(delay, () => this.wake());
  }
}
