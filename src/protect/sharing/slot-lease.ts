import { SECOND } from '../../util/units.js';
import { divideSlots, slotsOf, sum } from './apportion.js';
import type { Call } from './coordinator.js';
import type { Member, Roster } from './roster.js';

/** While slots are short, at most this much of their time is spent idle or on the way between processes. */
const WASTE = 0.045;
/** A process's credit is bounded by this many tenures, either way. */
const MOST_CREDIT = 12;
const FORGOTTEN_IN = 5 * SECOND;

/**
 * The slots of a shared upstream that one process holds. It keeps them between requests, with their connections, and
 * gives them up when the reports show that they are needed more elsewhere.
 */
export class SlotLease {
  held = 0;
  received = 0;
  /** The most that it may keep, and so use. */
  ceiling = 0;
  /** What the last reports make it due. */
  due = 0;
  exact = 0;
  isContended = false;
  /** Whether slots are free that a call would hand out. */
  hasFree = false;
  credit = 0;
  /** The slot time that it may yet waste. In debt, it keeps no idle slot and asks for no more, so it works in batches. */
  allowance = 0;
  /** The slots that it may leave idle, on average. */
  idleShare = 0;
  private reviewedAt = 0;
  private idle = 0;

  constructor(private readonly roster: Roster) {}

  /** Takes in slots that the coordinator has given it. */
  receive({ received }: Member): void {
    this.held += Math.max(0, received - this.received);
    this.received = Math.max(this.received, received);
  }

  /**
   * Works out its ceiling from the last reports.
   * @param areSlow whether requests take so long that a newcomer should have whichever spare slot comes free first
   */
  divide(limit: number, tenure: number, areSlow: boolean): void {
    const { me, peers } = this.roster;
    if (!me) return;
    const { members, parts, free, isContended } = this.division(limit, { ...me, held: this.held }, tenure);
    // A slot moves only for a real lack, and not for each small change in the traffic.
    const lacking = parts.map(({ due, target }, i) => {
      const { held } = members[i]!;
      return held < due - Math.floor(due / 8) || 2 * held < target ? target - held : 0;
    });
    const { exact, due, target } = parts[0]!;
    const othersLack = sum(lacking.slice(1)) > free;
    const isAwaited = areSlow && !me.isNewcomer && peers.some(({ isNewcomer, held }, i) => isNewcomer && held < parts[i + 1]!.due);
    const kept = isAwaited ? Math.min(target, Math.max(this.held - 1, Math.floor(exact))) : target;
    this.ceiling = me.state === 'dormant' ? 0 : othersLack || free < 0 ? Math.min(this.held, kept) : this.held;
    this.hasFree = free > 0 && (lacking[0]! > 0 || (isContended && this.held < target));
    this.idleShare = (WASTE * limit) / Math.max(1, peers.filter(({ state }) => state === 'active').length);
    Object.assign(this, { exact, due, isContended });
  }

  /** Who should get the slots that are free, once this process has made this report. */
  targets(limit: number, me: Member, tenure: number): Call['targets'] {
    const { members, parts, free } = this.division(limit, me, tenure);
    const wanted = members.map(({ held }) => held);
    const rankOf = (i: number): number => (members[i]!.isNewcomer ? -1 : wanted[i]!);
    let left = free;
    // It names no more than it knows to be free, since a coordinator that has lost its data would give out too many.
    for (const figure of ['due', 'target'] as const) {
      for (const i of [...parts.keys()].sort((a, b) => rankOf(a) - rankOf(b))) {
        const more = Math.max(0, Math.min(left, parts[i]![figure] - wanted[i]!));
        wanted[i]! += more;
        left -= more;
      }
    }
    return members.flatMap(({ owner, held }, i): Call['targets'] => (wanted[i]! > held ? [[owner, wanted[i]!]] : []));
  }

  /** Brings the credit and the allowance up to date. `idle` slots are unused from now on. */
  review(idle: number, tenure: number, longestWait: number, now: number): void {
    const [passed, most] = [now - this.reviewedAt, MOST_CREDIT * tenure];
    const { isContended, idleShare } = this;
    const isShort = isContended && this.exact < slotsOf(this.roster.me?.claims ?? []) + (this.roster.me?.pinned ?? 0);
    const credit = isShort ? this.credit + (this.exact - this.held) * passed : this.credit * Math.exp(-passed / FORGOTTEN_IN);
    this.credit = Math.max(-most, Math.min(most, credit));
    const allowance = this.allowance + (idleShare - (isContended ? this.idle : 0)) * passed;
    this.allowance = Math.max(-idleShare * longestWait, Math.min(idleShare * SECOND, allowance));
    this.idle = idle;
    this.reviewedAt = now;
  }

  /** Drops the slots above `most` that are not in use. Returns how many that was. */
  shrink(most: number, inUse: number): number {
    const dropped = Math.max(0, this.held - Math.max(inUse, most));
    this.held -= dropped;
    this.ceiling = Math.min(this.ceiling, this.held);
    return dropped;
  }

  /** The first of the members is this process. */
  private division(
    limit: number,
    me: Member,
    tenure: number,
  ): ReturnType<typeof divideSlots> & { members: Member[]; free: number } {
    const { peers, silent, members: all, reviewedAt } = this.roster;
    const members = [me, ...peers];
    const share = Math.floor(limit / all.length);
    const keptFor = ({ held, lapsesAt, drainsIn }: Member): number =>
      reviewedAt >= lapsesAt + drainsIn ? share : Math.max(held, share);
    const open = limit - sum(silent.map((member) => (member.state === 'dormant' ? member.held : keptFor(member))));
    const free = open - sum(members.map(({ held }) => held));
    return { ...divideSlots(Math.max(0, open), members, tenure), members, free };
  }
}
