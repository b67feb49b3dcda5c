import { SECOND } from '../../util/units.js';
import type { Slots } from '../capacity/slots.js';
import { divideSlots, slotsOf, sum, type Division } from './apportion.js';
import type { Call } from './coordinator.js';
import { SHARE_KEPT_FOR } from './ledger.js';
import type { Membership } from './membership.js';
import type { Member } from './roster.js';

/** A process's credit is bounded by this many tenures, either way, and fades once it has all that it claims. */
const CREDIT = { most: 12, fadesIn: 5 * SECOND };
/** A process that is cut off waits at most this long for the others' requests to end. */
const LONGEST_DRAIN = 2 * SECOND;

/**
 * The slots of a shared upstream that one process holds. It keeps them between requests, with their connections, and
 * gives them up when the reports show that they are needed more elsewhere.
 */
export class SlotLease {
  held = 0;
  /** How many it has ever been given. */
  received = 0;
  /** The most that it may keep, and so use. */
  ceiling = 0;
  /** Its part by the last reports, before rounding. */
  exact = 0;
  isContended = false;
  /** Whether slots are free that a call would give it. */
  hasFree = false;
  /** As in a Report. */
  credit = 0;
  private creditedAt = 0;

  constructor(
    private readonly slots: Slots,
    private readonly membership: Membership,
  ) {}

  /** What each process keeps to while it cannot reach the coordinator. */
  get share(): number {
    return Math.floor(this.slots.limit / this.membership.processes);
  }

  /**
   * How many it may have in use. Once its lease has run out, it may be cut off, and keeps to its share. It grows to that
   * share only when the others have had time to notice its silence and make way.
   */
  usable(now: number): number {
    const { leasedUntil, roster, coordinator } = this.membership;
    if (this.slots.limit === Infinity) return Infinity;
    if (now < leasedUntil) return this.ceiling;
    if (coordinator.isUp) return now < leasedUntil + SHARE_KEPT_FOR ? Math.min(this.held, this.share) : 0;
    const drain = Math.min(LONGEST_DRAIN, Math.max(0, ...roster.members.map(({ drainsIn }) => drainsIn)));
    return Math.min(Math.max(1, this.share), now < leasedUntil + drain ? this.held : Infinity);
  }

  receive({ received }: Member): void {
    this.held += Math.max(0, received - this.received);
    this.received = Math.max(this.received, received);
  }

  /**
   * Works out its ceiling from the last reports.
   * @param areSlow whether requests take so long that a newcomer should have whichever spare slot comes free first
   */
  divide(areSlow: boolean): void {
    const { me } = this.membership.roster;
    if (!me || this.slots.limit === Infinity) return;
    const { held } = this;
    const { parts, free, isContended } = this.division(me);
    const [own, ...others] = parts;
    if (!own) return;
    // A slot moves only for a real lack, and not for each small change in the traffic.
    const tolerance = held > 2 * own.target ? 0 : 1 / 8;
    const lackOf = ({ claimant: { held }, due, target }: Division['parts'][number]): number =>
      held < due - Math.floor(due * tolerance) || 2 * held < target ? target - held : 0;
    const isAwaited = others.some(({ claimant, due }) => claimant.isNewcomer && claimant.held < due);
    const offered = areSlow && isAwaited && !me.isNewcomer ? Math.max(held - 1, Math.floor(own.exact)) : held;
    this.ceiling = sum(others.map(lackOf)) > free ? Math.min(held, own.target, offered) : held;
    this.hasFree = free > 0 && (lackOf(own) > 0 || (isContended && held < own.target));
    this.exact = own.exact;
    this.isContended = isContended;
  }

  /**
   * Who should get the slots that are free, once this process has made its report. It names no more than it knows to be
   * free, since a coordinator that has lost its data would give out too many.
   */
  targets(me: Member): Call['targets'] {
    const { parts, free } = this.division(me);
    const takers = parts.map((part) => ({ ...part, slots: part.claimant.held }));
    let left = free;
    for (const figure of ['due', 'target'] as const) {
      takers.sort((a, b) => Number(b.claimant.isNewcomer) - Number(a.claimant.isNewcomer) || a.slots - b.slots);
      for (const taker of takers) {
        const more = Math.max(0, Math.min(left, taker[figure] - taker.slots));
        taker.slots += more;
        left -= more;
      }
    }
    return takers
      .filter(({ claimant, slots }) => slots > claimant.held)
      .map(({ claimant, slots }) => [claimant.owner, slots]);
  }

  /** Brings `held` into line with what it has in use and what it may use. Returns whether that changed it. */
  settle(now: number): boolean {
    const { held, slots, membership } = this;
    const usable = slots.limit === Infinity ? 0 : this.usable(now);
    this.updateCredit(now);
    // Requests from before `protect` was turned on, and those sent while cut off, have slots that it was never given.
    const kept = now < membership.leasedUntil ? Math.min(held, usable) : usable;
    this.held = slots.limit === Infinity ? 0 : Math.max(slots.inUse, kept);
    this.ceiling = Math.min(this.ceiling, this.held);
    return this.held !== held;
  }

  private updateCredit(now: number): void {
    const { roster, tenure } = this.membership;
    const [passed, most] = [now - this.creditedAt, CREDIT.most * tenure];
    const isShort = this.isContended && roster.me && this.exact < slotsOf(roster.me.claims) + roster.me.pinned;
    const credit = isShort
      ? this.credit + (this.exact - this.held) * passed
      : this.credit * Math.exp(-passed / CREDIT.fadesIn);
    this.credit = Math.max(-most, Math.min(most, credit));
    this.creditedAt = now;
  }

  /** The first part is this process's. */
  private division(me: Member): Division & { free: number } {
    const { roster, tenure } = this.membership;
    const { share } = this;
    const keptFor = ({ state, held, lapsesAt, drainsIn }: Member): number =>
      state === 'dormant' ? held : roster.reviewedAt >= lapsesAt + drainsIn ? share : Math.max(held, share);
    const members = [{ ...me, held: this.held }, ...roster.peers];
    const open = this.slots.limit - sum(roster.silent.map(keptFor));
    return { ...divideSlots(Math.max(0, open), members, tenure), free: open - sum(members.map(({ held }) => held)) };
  }
}
