import { Branch } from './branch.js';
import { levelOf, SLOW_GAP } from './levels.js';
import { LANE_COUNT, type Ticket } from './ticket.js';

/**
 * The order in which waiting requests go: strictly by priority, and then fairly down a tree of each ticket's `groups`.
 * It knows nothing of capacity, or of why a ticket is in its groups.
 */
export class FairQueue {
  size = 0;
  readonly lanes = Array.from({ length: LANE_COUNT }, () => new Branch(0));
  private arrivals = 0;

  /** The charges of all that waits. */
  get charge(): number {
    return this.lanes.reduce((sum, { backlog }) => sum + backlog.charge, 0);
  }

  add(ticket: Ticket, now: number): void {
    ticket.arrival ||= ++this.arrivals;
    this.laneOf(ticket).add(ticket, now);
    this.size++;
  }

  remove(ticket: Ticket): void {
    this.laneOf(ticket).remove(ticket);
    this.size--;
  }

  /**
   * Removes a ticket and counts it as served.
   * @param mostForShare the most that its outermost group pays, so that one long request stalls none of its kind
   */
  take(ticket: Ticket, mostForShare: number): void {
    const { charge } = ticket;
    this.laneOf(ticket).remove(ticket, (depth) => (depth === 0 ? Math.min(charge, mostForShare) : charge));
    this.size--;
  }

  /** Charges its client for the difference between what a served ticket took and what it paid. */
  correct(ticket: Ticket, difference: number, now: number): void {
    if (this.size === 0 || ticket.groups.length < 2) return;
    this.laneOf(ticket).correct(ticket, (depth) => (depth === 0 ? 0 : difference), now);
  }

  /** The first to give way: in the lowest priority, the newest request of the heaviest client in the heaviest group. */
  weakest(): Ticket | undefined {
    return this.lanes.findLast(({ backlog }) => backlog.size > 0)?.weakest();
  }

  wouldBeWeakest(ticket: Ticket, now: number): boolean {
    this.add(ticket, now);
    const isWeakest = this.weakest() === ticket;
    this.remove(ticket);
    ticket.arrival = 0;
    return isWeakest;
  }

  /** The charges that would go before `ticket`, if it were added. Much slower work leaves it room, so is left out. */
  ahead(ticket: Ticket): number {
    const highestLevel = highestRivalOf(ticket);
    let charge = this.laneOf(ticket).ahead(ticket, highestLevel);
    for (let lane = 0; lane < ticket.applicant.lane; lane++)
      charge += this.lanes[lane]!.backlog.chargeUpTo(highestLevel);
    return charge;
  }

  /** The charges of all that waits and is not much slower than `ticket`. */
  chargeLike(ticket: Ticket): number {
    const highestLevel = highestRivalOf(ticket);
    return this.lanes.reduce((sum, { backlog }) => sum + backlog.chargeUpTo(highestLevel), 0);
  }

  private laneOf(ticket: Ticket): Branch {
    return this.lanes[ticket.applicant.lane]!;
  }
}

/** Doubt may lift at any moment, so a ticket in doubt is judged by the time that it is expected to take. */
function highestRivalOf({ level, assessment }: Ticket): number {
  return Math.min(level, levelOf(assessment?.expected ?? 0)) + SLOW_GAP - 1;
}
