import { RankedSet, type Ranked } from '../../util/collections/ranked-set.js';
import { Recent } from '../../util/collections/recent.js';
import { SECOND } from '../../util/units.js';
import type { Ticket } from './ticket.js';

/** How far a client that has had less than its share may get ahead of those that have had theirs. */
const HEAD_START = 4;

/** One client's waiting requests, in order of arrival. */
class Flow {
  first: Ticket | undefined;
  last: Ticket | undefined;
  backlog = 0;
  byStart: Ranked<Flow> | undefined;
  byEnd: Ranked<Flow> | undefined;

  /** @param startTag the total cost that the client has been served, in the lane's virtual time */
  constructor(public startTag: number) {}
}

/**
 * The requests of one priority, in fair order: start-time fair queueing. The client with the lowest start tag goes
 * next. A quiet client's tag is raised to just below the busy ones', so it goes ahead of them but cannot save up. Every
 * operation costs O(log n) in the number of waiting clients.
 */
export class Lane {
  size = 0;
  cost = 0;
  /** The highest start tag that has been served. */
  private virtualTime = HEAD_START;
  private readonly flows = new Map<string, Flow>();
  private readonly startTags = new Recent(5 * SECOND);
  /** Flows by their start tag now, and by what it will be once all their requests are served. */
  private readonly starts = new RankedSet<Flow>();
  private readonly ends = new RankedSet<Flow>();

  get clients(): number {
    return this.flows.size;
  }

  /** Counts a request that is served without having waited. */
  record(ticket: Ticket, now: number): void {
    this.serve(ticket, this.startTagOf(ticket.flow, now));
  }

  add(ticket: Ticket, now: number): void {
    let flow = this.flows.get(ticket.flow);
    if (!flow) this.flows.set(ticket.flow, (flow = new Flow(this.startTagOf(ticket.flow, now))));
    // A client that has not been served for several seconds ranks no worse than a new one.
    else if (this.startTags.get(ticket.flow, now) === undefined)
      flow.startTag = Math.min(flow.startTag, this.virtualTime - HEAD_START);
    ticket.earlier = flow.last;
    if (flow.last) flow.last.later = ticket;
    else flow.first = ticket;
    flow.last = ticket;
    this.account(ticket, flow, 1);
  }

  remove(ticket: Ticket): void {
    const flow = this.flows.get(ticket.flow)!;
    const { earlier, later } = ticket;
    if (earlier) earlier.later = later;
    else flow.first = later;
    if (later) later.earlier = earlier;
    else flow.last = earlier;
    ticket.earlier = ticket.later = undefined;
    this.account(ticket, flow, -1);
  }

  next(): Ticket | undefined {
    return this.starts.first()?.item.first;
  }

  /** Removes `next()` and counts it as served. */
  take(ticket: Ticket): void {
    const flow = this.flows.get(ticket.flow)!;
    this.serve(ticket, flow.startTag);
    flow.startTag += ticket.cost;
    this.remove(ticket);
  }

  /** The newest request of the heaviest client. */
  heaviest(): Ticket | undefined {
    return this.ends.last()?.item.last;
  }

  /** Whether `ticket`, if added, would be `heaviest()`. */
  wouldBeHeaviest(ticket: Ticket, now: number): boolean {
    return this.startOf(ticket, now) + ticket.cost >= (this.ends.last()?.rank ?? -Infinity);
  }

  /** The cost of the waiting requests that would go before `ticket`, if it were added. */
  costAhead(ticket: Ticket, now: number): number {
    if (this.size === 0) return 0;
    // Each other client is served up to this ticket's start tag, plus one request because it came earlier.
    const reach = this.startOf(ticket, now) + Math.min(ticket.cost, this.cost / this.size);
    return this.ends.sumCappedAt(reach) - this.starts.sumCappedAt(reach);
  }

  private startOf(ticket: Ticket, now: number): number {
    const flow = this.flows.get(ticket.flow);
    return flow ? flow.startTag + flow.backlog : this.startTagOf(ticket.flow, now);
  }

  private startTagOf(flow: string, now: number): number {
    return Math.max(this.startTags.get(flow, now) ?? 0, this.virtualTime - HEAD_START);
  }

  private serve(ticket: Ticket, startTag: number): void {
    this.virtualTime = Math.max(this.virtualTime, startTag);
    this.startTags.set(ticket.flow, startTag + ticket.cost);
  }

  private account(ticket: Ticket, flow: Flow, sign: 1 | -1): void {
    this.size += sign;
    this.cost += sign * ticket.cost;
    flow.backlog += sign * ticket.cost;
    if (flow.byStart) this.starts.delete(flow.byStart);
    if (flow.byEnd) this.ends.delete(flow.byEnd);
    if (!flow.first || !flow.last) return void this.flows.delete(ticket.flow);
    flow.byStart = this.starts.add(flow, flow.startTag, flow.first.arrival);
    flow.byEnd = this.ends.add(flow, flow.startTag + flow.backlog, flow.last.arrival);
  }
}
