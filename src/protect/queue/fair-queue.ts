import type { Priority } from '../../config/schema/routes.js';
import { Lane } from './lane.js';
import type { Ticket } from './ticket.js';

export const LANES: Record<Priority, number> = { high: 0, normal: 1, low: 2 };

/** An amount of waiting work. */
export interface Backlog {
  requests: number;
  cost: number;
}

/** What waits in the highest priority that has anything. */
export interface Demand {
  lane: number;
  requests: number;
  clients: number;
  /** Of the next request. */
  cost: number;
}

/** The order in which waiting requests go: by priority, then fairly between clients. It knows nothing of capacity. */
export class FairQueue {
  size = 0;
  private readonly lanes = Object.keys(LANES).map(() => new Lane());
  private arrivals = 0;

  /** Counts a request that is served without having waited. */
  record(ticket: Ticket, now: number): void {
    this.laneOf(ticket).record(ticket, now);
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

  next(): Ticket | undefined {
    return this.lanes.find((lane) => lane.size > 0)?.next();
  }

  demand(): Demand | undefined {
    const next = this.next();
    return (
      next && { lane: next.lane, requests: this.laneOf(next).size, clients: this.laneOf(next).clients, cost: next.cost }
    );
  }

  /** Removes `next()` and counts it as served. */
  take(ticket: Ticket): void {
    this.laneOf(ticket).take(ticket);
    this.size--;
  }

  /** The first to give way: the newest request of the heaviest client in the lowest priority. */
  weakest(): Ticket | undefined {
    return this.lanes.findLast((lane) => lane.size > 0)?.heaviest();
  }

  /** Whether `ticket`, if added, would be `weakest()`. */
  wouldBeWeakest(ticket: Ticket, now: number): boolean {
    const lowest = this.lanes.findLastIndex((lane) => lane.size > 0);
    return ticket.lane === lowest ? this.laneOf(ticket).wouldBeHeaviest(ticket, now) : ticket.lane > lowest;
  }

  /** What would go before `ticket`, if it were added. */
  ahead(ticket: Ticket, now: number): Backlog {
    const backlog = this.backlog(ticket.lane);
    const own = this.laneOf(ticket);
    const cost = own.costAhead(ticket, now);
    if (cost > 0) {
      backlog.cost += cost;
      backlog.requests += (cost * own.size) / own.cost;
    }
    return backlog;
  }

  /** All that waits in the highest `lanes` priorities. */
  backlog(lanes = this.lanes.length): Backlog {
    const backlog = { requests: 0, cost: 0 };
    for (let lane = 0; lane < lanes; lane++) {
      backlog.requests += this.lanes[lane]!.size;
      backlog.cost += this.lanes[lane]!.cost;
    }
    return backlog;
  }

  private laneOf(ticket: Ticket): Lane {
    return this.lanes[ticket.lane]!;
  }
}
