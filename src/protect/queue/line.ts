import { RankedSet, type Ranked } from '../../util/collections/ranked-set.js';
import { Backlog } from './backlog.js';
import type { Ticket } from './ticket.js';

/** A leaf of the queue: tickets in order of seniority, where one that may not go holds up none behind it. */
export class Line {
  readonly backlog = new Backlog();
  private readonly byLevel = new Map<number, RankedSet<Ticket>>();

  get lowestLevel(): number {
    return Math.min(...this.byLevel.keys());
  }

  add(ticket: Ticket): void {
    let tickets = this.byLevel.get(ticket.level);
    if (!tickets) this.byLevel.set(ticket.level, (tickets = new RankedSet()));
    ticket.place = tickets.add(ticket, ticket.seniority, ticket.arrival);
    this.backlog.count(ticket, 1);
  }

  remove(ticket: Ticket): void {
    const tickets = this.byLevel.get(ticket.level)!;
    tickets.delete(ticket.place!);
    if (tickets.size === 0) this.byLevel.delete(ticket.level);
    this.backlog.count(ticket, -1);
  }

  next(highestLevel: number): Ticket | undefined {
    let best: Ranked<Ticket> | undefined;
    for (const [level, tickets] of this.byLevel) {
      const first = level <= highestLevel ? tickets.first() : undefined;
      if (first && (!best || (first.rank - best.rank || first.tie - best.tie) < 0)) best = first;
    }
    return best?.item;
  }

  /** The newest of the slowest. */
  weakest(): Ticket | undefined {
    return this.byLevel.get(Math.max(...this.byLevel.keys()))?.last()?.item;
  }

  /** The charges, up to `highestLevel`, that would go before `ticket`. */
  ahead({ seniority }: Ticket, highestLevel: number): number {
    let charge = 0;
    for (const [level, tickets] of this.byLevel) {
      if (level <= highestLevel) charge += tickets.sizeUpTo(seniority) * this.backlog.meanChargeAt(level);
    }
    return charge;
  }
}
