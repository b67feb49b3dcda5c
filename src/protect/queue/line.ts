import { RankedSet, type Ranked } from '../../util/collections/ranked-set.js';
import { Backlog } from './backlog.js';
import { lowestOf, upTo } from './levels.js';
import type { Ticket } from './ticket.js';

/** A leaf of the queue: tickets in order of seniority, where one that may not go holds up none behind it. */
export class Line {
  readonly backlog = new Backlog();
  private readonly byLevel: RankedSet<Ticket>[] = [];
  /** A bit for each level that has tickets. */
  private levels = 0;

  get lowestLevel(): number {
    return lowestOf(this.levels);
  }

  add(ticket: Ticket): void {
    const tickets = (this.byLevel[ticket.level] ??= new RankedSet());
    this.levels |= 1 << ticket.level;
    ticket.place = tickets.add(ticket, ticket.seniority, ticket.arrival);
    this.backlog.count(ticket, 1);
  }

  remove(ticket: Ticket): void {
    const tickets = this.byLevel[ticket.level]!;
    tickets.delete(ticket.place!);
    if (tickets.size === 0) this.levels &= ~(1 << ticket.level);
    this.backlog.count(ticket, -1);
  }

  next(highestLevel: number): Ticket | undefined {
    let best: Ranked<Ticket> | undefined;
    for (let left = this.levels & upTo(highestLevel); left !== 0; left &= left - 1) {
      const first = this.byLevel[lowestOf(left)]!.first();
      if (first && (!best || (first.rank - best.rank || first.tie - best.tie) < 0)) best = first;
    }
    return best?.item;
  }

  /** The newest of the slowest. */
  weakest(): Ticket | undefined {
    return this.byLevel[31 - Math.clz32(this.levels)]?.last()?.item;
  }

  /** The charges, up to `highestLevel`, that would go before `ticket`. */
  ahead({ seniority }: Ticket, highestLevel: number): number {
    let charge = 0;
    for (let left = this.levels & upTo(highestLevel); left !== 0; left &= left - 1) {
      const level = lowestOf(left);
      charge += this.byLevel[level]!.sizeUpTo(seniority) * this.backlog.meanChargeAt(level);
    }
    return charge;
  }
}
