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
const QUIET_AFTER = SECOND;

/** How many slots one process should claim, apart from those that slow work holds. */
export class SlotNeeds {
  /** Since when requests have waited for a slot, and since when none of those in use has come free. */
  private shortSince = Infinity;
  private stuckSince = Infinity;
  /** What the last report claimed, and the best rank that it had waiting. */
  private claimed = 0;
  private claimedRank = Infinity;
  private freedAt = -Infinity;

  constructor(
    private readonly slots: Slots,
    private readonly lease: SlotLease,
    private readonly demand: Demand,
    private readonly running: Running,
    private readonly membership: Membership,
  ) {}

  get pinned(): number {
    return this.running.stuck;
  }

  /** The slots that it keeps while nothing waits. */
  get kept(): number {
    const { lease, quick } = this;
    const flow = this.demand.flow * this.slots.limit;
    if (this.isInDebt) return quick;
    const usual = lease.isContended ? Math.floor(flow + Math.max(1 / 2, lease.idleShare)) : flow < 1 / 2 ? 0 : Math.ceil(flow + 1 / 4);
    return Math.max(quick, Math.min(usual, lease.held - this.pinned));
  }

  /** Whether it has more in use than the others know of. */
  get isUnderstated(): boolean {
    return this.quick > this.claimed || this.pinned > (this.membership.roster.me?.pinned ?? 0);
  }

  freed(now: number): void {
    this.stuckSince = Infinity;
    this.freedAt = now;
  }

  /** Whether the others should hear that it needs more. @param isUrgent whether requests cannot wait for their own slots */
  hasGrown(waiting: Waiting, isShort: boolean, isUrgent: boolean, now: number): boolean {
    if (!isShort) return false;
    const needed = this.needed(waiting, isShort, isUrgent, now);
    if (needed <= this.quick) return false;
    const isAllGranted = this.claimed <= this.lease.held - this.pinned;
    return isAllGranted || waiting.rank < this.claimedRank || (needed > 2 * this.claimed && !this.lease.isContended);
  }

  report(waiting: Waiting, isShort: boolean, isUrgent: boolean, now: number): Pick<Report, 'claims' | 'pinned' | 'isShort' | 'isNewcomer'> {
    const needed = this.slots.limit === Infinity ? 0 : this.needed(waiting, isShort, isUrgent, now);
    const isAsking = isShort && needed > this.quick;
    const claims = this.demand.claims(needed, this.within, isAsking && this.quick === 0 ? waiting.rank : -1);
    this.claimed = Math.round(slotsOf(claims));
    this.claimedRank = isAsking ? waiting.rank : Infinity;
    const isNewcomer = isAsking && this.quick === 0 && this.isQuiet(now);
    return { claims, pinned: this.pinned, isShort: isAsking, isNewcomer };
  }

  /** Whether what waits has come after a spell without requests, rather than waited all through it. */
  private isQuiet(now: number): boolean {
    return Math.min(now, this.shortSince) - this.freedAt > QUIET_AFTER;
  }

  private get quick(): number {
    return this.slots.inUse - this.pinned;
  }

  private get areOthersShort(): boolean {
    return this.lease.isContended && this.membership.roster.peers.some(({ isShort }) => isShort);
  }

  private get isInDebt(): boolean {
    return this.lease.allowance < 0 && this.areOthersShort;
  }

  private get within(): number {
    const { remote, budget } = this.membership;
    if (!this.areOthersShort && !budget.isRationed) return Math.max(WITHIN.least, 4 * remote.roundTrip);
    return Math.max(WITHIN.busy, 12 * remote.roundTrip);
  }

  private get bearableWait(): number {
    const { remote, budget } = this.membership;
    if (!budget.isRationed) return Math.max(WITHIN.least / 2, 2 * remote.roundTrip);
    return this.areOthersShort ? this.within : Math.max(WITHIN.busy / 10, 2 * remote.roundTrip);
  }

  private needed({ requests, charge }: Waiting, isShort: boolean, isUrgent: boolean, now: number): number {
    const { quick, within } = this;
    this.shortSince = isShort ? Math.min(this.shortSince, now) : Infinity;
    this.stuckSince = isShort && quick > 0 ? Math.min(this.stuckSince, now) : Infinity;
    if (!isShort) return Math.max(this.kept, quick + Math.min(requests, 1));
    const work = Math.max(charge * this.slots.limit, requests * (now - this.stuckSince));
    // A queue that its own slots will have worked off before another could come is not worth one.
    const isWorthIt = work > quick * this.bearableWait;
    const atOnce = isUrgent && !this.lease.isContended;
    const more = atOnce ? requests : isWorthIt || isUrgent ? Math.min(requests, Math.ceil(work / within)) : 0;
    return this.isInDebt ? Math.max(quick, Math.min(quick + more, this.claimed)) : quick + more;
  }
}
