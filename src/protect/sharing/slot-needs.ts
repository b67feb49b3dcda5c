import { SECOND } from '../../util/units.js';
import type { Slots } from '../capacity/slots.js';
import type { Running } from '../learning/running.js';
import { slotsOf } from './apportion.js';
import type { Demand, Waiting } from './demand.js';
import type { Membership } from './membership.js';
import type { Report } from './report.js';
import type { SlotLease } from './slot-lease.js';

/** A process asks for the slots that would work off its queue in this long: at the least, and on a busy upstream. */
const WITHIN = { least: 10, busy: SECOND / 4 };
/** While slots are short, this much of their time may be spent idle or on the way between processes. */
const WASTE = 0.045;
/** A process that has had no request for this long is a newcomer. */
const QUIET_AFTER = SECOND;

/**
 * How many slots one process should claim, apart from those that slow work holds. A slot that moves is idle for a round
 * trip, and one that stays with a quiet process is idle too. So while others are short, each process has an allowance
 * of idle time. Past that, it keeps no idle slot and claims no more, and so serves its requests in batches.
 */
export class SlotNeeds {
  /** In slots × milliseconds. */
  private allowance = 0;
  private idle = { slots: 0, since: 0 };
  /** Since when requests have waited for a slot, and since when none of those in use has come free. */
  private shortSince = Infinity;
  private stuckSince = Infinity;
  private freedAt = -Infinity;
  /** What the last report claimed, and the best rank that it had waiting. */
  private claimed = { slots: 0, rank: Infinity };

  constructor(
    private readonly slots: Slots,
    private readonly lease: SlotLease,
    private readonly demand: Demand,
    private readonly running: Running,
    private readonly membership: Membership,
  ) {}

  get isShort(): boolean {
    return this.shortSince < Infinity;
  }

  /** Whether it has more in use than the others know of. */
  get isUnderstated(): boolean {
    return this.quick > this.claimed.slots || this.running.stuck > (this.membership.roster.me?.pinned ?? 0);
  }

  freed(now: number): void {
    this.stuckSince = Infinity;
    this.freedAt = now;
  }

  /** Brings it up to date, and lowers the lease's ceiling if it has idle slots that it should give up. */
  review({ requests }: Waiting, now: number): void {
    const { lease, slots, idleShare, membership } = this;
    const isShort = requests > 0 && slots.inUse >= lease.usable(now);
    this.shortSince = isShort ? Math.min(this.shortSince, now) : Infinity;
    this.stuckSince = isShort && this.quick > 0 ? Math.min(this.stuckSince, now) : Infinity;
    if (slots.limit === Infinity) return;
    this.allowance += (idleShare - this.idle.slots) * (now - this.idle.since);
    const isIdle = requests === 0 && this.areOthersShort;
    const surplus = isIdle ? Math.max(0, lease.ceiling - this.running.stuck - this.kept) : 0;
    lease.ceiling -= surplus;
    this.allowance -= surplus * 2 * membership.remote.roundTrip;
    this.allowance = Math.max(-idleShare * this.demand.patience, Math.min(idleShare * SECOND, this.allowance));
    this.idle = { slots: isIdle ? Math.max(0, lease.ceiling - slots.inUse) : 0, since: now };
  }

  /** Whether the others should hear that it needs more. */
  hasGrown(waiting: Waiting, now: number): boolean {
    const { claimed, lease } = this;
    const needed = this.isShort ? this.needed(waiting, now) : 0;
    if (needed <= this.quick) return false;
    const isAllGranted = claimed.slots <= lease.held - this.running.stuck;
    return isAllGranted || waiting.rank < claimed.rank || (needed > 2 * claimed.slots && !lease.isContended);
  }

  report(waiting: Waiting, now: number): Pick<Report, 'claims' | 'pinned' | 'isShort' | 'isNewcomer'> {
    const needed = this.slots.limit === Infinity ? 0 : this.needed(waiting, now);
    const isShort = this.isShort && needed > this.quick;
    const isStarved = isShort && this.quick === 0;
    const claims = this.demand.claims(needed, this.within, isStarved ? waiting.rank : undefined);
    this.claimed = { slots: Math.round(slotsOf(claims)), rank: isShort ? waiting.rank : Infinity };
    const isNewcomer = isStarved && this.shortSince - this.freedAt > QUIET_AFTER;
    return { claims, pinned: this.running.stuck, isShort, isNewcomer };
  }

  private get quick(): number {
    return this.slots.inUse - this.running.stuck;
  }

  /** The slots that it may leave idle, on average. */
  private get idleShare(): number {
    const others = this.membership.roster.peers.filter(({ state }) => state === 'active');
    return (WASTE * this.slots.limit) / Math.max(1, others.length);
  }

  private get areOthersShort(): boolean {
    return this.lease.isContended && this.membership.roster.peers.some(({ isShort }) => isShort);
  }

  private get isInDebt(): boolean {
    return this.allowance < 0 && this.areOthersShort;
  }

  /** The slots that it claims while nothing waits. */
  private get kept(): number {
    const { lease, quick } = this;
    const flow = this.demand.flow * this.slots.limit;
    const least = Math.floor(flow + Math.max(1 / 2, this.idleShare));
    const usual = this.isInDebt ? 0 : lease.isContended || flow < 1 / 2 ? least : Math.ceil(flow + 1 / 4);
    return Math.max(quick, Math.min(usual, lease.held - this.running.stuck));
  }

  private get within(): number {
    const { remote, budget } = this.membership;
    if (!this.areOthersShort && !budget.isRationed) return Math.max(WITHIN.least, 4 * remote.roundTrip);
    if (!this.lease.isContended) return Math.max(WITHIN.busy / 5, 2 * remote.roundTrip);
    return Math.max(WITHIN.busy, 12 * remote.roundTrip);
  }

  /** A queue that its own slots will have worked off within this long is not worth asking for another. */
  private get bearableWait(): number {
    const { remote, budget } = this.membership;
    if (!budget.isRationed) return Math.max(WITHIN.least / 2, 2 * remote.roundTrip);
    return this.areOthersShort ? this.within : Math.max(WITHIN.busy / 10, 2 * remote.roundTrip);
  }

  private needed({ requests, charge, next, isFull }: Waiting, now: number): number {
    const { quick } = this;
    if (!this.isShort) return Math.max(this.kept, quick + Math.min(requests, 1));
    const work = Math.max(charge * this.slots.limit, requests * (now - this.stuckSince));
    const isUrgent = isFull || (next?.maxWait ?? Infinity) < 2 * WITHIN.least + 4 * this.membership.remote.roundTrip;
    const isWorthIt = isUrgent || work > quick * this.bearableWait;
    const wanted = isUrgent && !this.lease.isContended ? requests : Math.ceil(work / this.within);
    const needed = quick + (isWorthIt ? Math.min(requests, wanted) : 0);
    return this.isInDebt ? Math.max(quick, Math.min(needed, this.claimed.slots)) : needed;
  }
}
