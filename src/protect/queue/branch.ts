import { RankedSet, type Ranked } from '../../util/collections/ranked-set.js';
import { Recent } from '../../util/collections/recent.js';
import { SECOND } from '../../util/units.js';
import { Backlog } from './backlog.js';
import { Line } from './line.js';
import type { Ticket } from './ticket.js';

/** A group that has tickets waiting. */
interface Child {
  node: Branch | Line;
  weight: number;
  /** What the group has been charged, over its weight, in its parent's virtual time. */
  startTag: number;
  /** In a tie, the weightier group goes first, and then the one that has gone longest without a turn. */
  turn: number;
  byStart?: Ranked<Child>;
  byBacklog?: Ranked<Child>;
}

/**
 * Shares the upstream between groups by start-time fair queueing: the group with the lowest start tag goes next. A
 * quiet group's tag is raised to the busy ones', so it goes first but cannot save up. Every operation costs O(log n).
 */
export class Branch {
  readonly backlog = new Backlog();
  /** The highest start tag that has been served. */
  private virtualTime = 0;
  private turns = 0;
  private readonly children = new Map<string, Child>();
  /** Of groups with nothing waiting, so that one request at a time is charged like any other. */
  private readonly idleTags = new Recent(10 * SECOND);
  private readonly byStart = new RankedSet<Child>();
  private readonly byBacklog = new RankedSet<Child>();

  /** @param depth which of a ticket's `groups` is this branch's child */
  constructor(private readonly depth: number) {}

  get lowestLevel(): number {
    return this.byStart.lowestLevel;
  }

  /** The sum of its waiting groups' weights. */
  get weight(): number {
    return this.byStart.size;
  }

  /** What waits for the group with this key. */
  nodeOf(key: string): Branch | Line | undefined {
    return this.children.get(key)?.node;
  }

  add(ticket: Ticket, now: number): void {
    const { key, weight } = ticket.groups[this.depth]!;
    let child = this.children.get(key);
    if (!child) {
      const node = this.depth + 1 < ticket.groups.length ? new Branch(this.depth + 1) : new Line();
      const startTag = Math.max(this.idleTags.get(key, now) ?? 0, this.virtualTime);
      this.children.set(key, (child = { node, weight, startTag, turn: ++this.turns }));
    }
    child.weight = weight;
    child.node.add(ticket, now);
    this.backlog.count(ticket, 1);
    this.rank(key, child);
  }

  /** @param charge what its groups pay for it, if it is being served */
  remove(ticket: Ticket, charge?: Charge): void {
    const { key } = ticket.groups[this.depth]!;
    const child = this.children.get(key)!;
    if (charge) {
      this.virtualTime = Math.max(this.virtualTime, child.startTag);
      child.startTag = this.virtualTime + charge(this.depth) / child.weight;
      child.turn = ++this.turns;
    }
    child.node.remove(ticket, charge);
    this.backlog.count(ticket, -1);
    this.rank(key, child);
  }

  /** Charges a ticket's groups more, or less, for one that has left the queue. */
  correct(ticket: Ticket, charge: Charge, now: number): void {
    const { key, weight } = ticket.groups[this.depth]!;
    const child = this.children.get(key);
    const change = charge(this.depth) / weight;
    if (!child) return this.idleTags.set(key, (this.idleTags.get(key, now) ?? this.virtualTime) + change);
    if (child.node instanceof Branch) child.node.correct(ticket, charge, now);
    // A group that has no rival is owed nothing, and owes nothing.
    if (change === 0 || this.children.size === 1) return;
    child.startTag += change;
    this.rank(key, child);
  }

  next(highestLevel: number): Ticket | undefined {
    return this.byStart.firstUpTo(highestLevel)?.item.node.next(highestLevel);
  }

  /** Of the group with the most waiting for its weight. */
  weakest(): Ticket | undefined {
    return this.byBacklog.last()?.item.node.weakest();
  }

  /** The charges, up to `highestLevel`, that would go before `ticket`. */
  ahead(ticket: Ticket, highestLevel: number): number {
    const { key, weight } = ticket.groups[this.depth]!;
    const child = this.children.get(key);
    if (!child) return 0;
    const own = child.node.ahead(ticket, highestLevel);
    if (this.children.size === 1) return own;
    const { backlog } = child.node;
    // While its group is served `own`, every other is served as much for its weight, if it has that much waiting.
    const others = this.byBacklog.sumCappedAt(own / weight) - Math.min(own, backlog.charge);
    return own + Math.min(others, this.backlog.chargeUpTo(highestLevel) - backlog.chargeUpTo(highestLevel));
  }

  private rank(key: string, child: Child): void {
    const { node, weight, startTag, turn } = child;
    if (child.byStart) this.byStart.delete(child.byStart);
    if (child.byBacklog) this.byBacklog.delete(child.byBacklog);
    if (node.backlog.size > 0) {
      child.byStart = this.byStart.add(child, startTag, turn - weight * 2 ** 44, weight, node.lowestLevel);
      child.byBacklog = this.byBacklog.add(child, node.backlog.charge / weight, turn, weight);
    } else {
      this.children.delete(key);
      if (startTag > this.virtualTime) this.idleTags.set(key, startTag);
    }
  }
}

/** What the group at each depth pays. */
export type Charge = (depth: number) => number;
