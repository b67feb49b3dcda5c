import type { Protection } from '../../config/schema/upstreams.js';
import { SECOND } from '../../util/units.js';
import type { Dispatcher } from '../dispatcher.js';
import type { Assessor } from '../learning/assessor.js';
import { ALL_SHARES, EVERYONE } from '../learning/standings.js';
import { Branch } from '../queue/branch.js';
import { DOUBTFUL } from '../queue/levels.js';
import { LANE_COUNT, LANES, type Ticket } from '../queue/ticket.js';
import { leastRoom } from '../room.js';
import { NO_LANE, type Claim } from './report.js';

/** Rates are taken over about this long. */
const MEMORY = SECOND;
/** Traffic has gone elsewhere once no request has come for this long, in which this many were due. */
const SILENCE = { time: 40, requests: 8 };
const LONGEST_PATIENCE = SECOND / 2;
/** The share of a request that has not been assessed yet. */
const UNKNOWN_SHARE = ALL_SHARES.indexOf(EVERYONE[0]);

/** The requests that could go, if this process had the slots and the turns. */
export class Waiting {
  requests = 0;
  cost = 0;
  /** For how long they would take up the whole upstream. */
  charge = 0;
  /** The first of them, and the best rank among them. */
  next: Ticket | undefined;
  rank = Infinity;
  /** Those that leave room and have some, but need a place that the other processes know of. */
  reserves: { lane: number; level: number; count: number } | undefined;
  /** The best lane in which anything waits for room, and whether the queue has reached its length. */
  blockedLane = NO_LANE;
  isFull = false;
}

/** What is asked of the upstream in this process, as the others need to know it. */
export class Demand {
  /** Requests that are expected at any moment, and are not in the queue. Each has its likely level. */
  readonly expected = new Set<Ticket>();
  askedAt = -Infinity;
  /** In a millisecond: the requests that come, their cost, and the requests that are granted. */
  arrivals = 0;
  cost = 0;
  served = 0;
  /** The highest cost of late, and how many requests of about that cost come in a millisecond. */
  highestCost = 1;
  costliest = 0;
  /** The longest that requests may be kept waiting, only to save calls or the slots' time. */
  patience = 0;
  private highestCostAt = 0;
  private queueLength = 0;
  /** For each rank, the part of the upstream that its quick requests ask for. */
  private readonly flows = new Float64Array(LANE_COUNT * ALL_SHARES.length);
  private fadedAt = 0;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly assessor: Assessor,
  ) {}

  /** The part of the upstream that quick requests ask for. */
  get flow(): number {
    return this.flows.reduce((sum, flow) => sum + flow);
  }

  configure({ queue, max_wait }: Protection): void {
    this.queueLength = queue;
    this.patience = Math.min(LONGEST_PATIENCE, max_wait / 2);
  }

  expect(ticket: Ticket, now: number): void {
    this.askedAt = now;
    this.expected.add(ticket);
  }

  asked({ applicant: { lane, cost }, groups, level, charge }: Ticket, now: number): void {
    if (now - this.fadedAt > MEMORY / 16) this.fade(now);
    this.askedAt = now;
    this.arrivals += 1 / MEMORY;
    this.cost += cost / MEMORY;
    if (cost > 2 * this.highestCost) this.costliest = 0;
    if (2 * cost >= this.highestCost) this.costliest += 1 / MEMORY;
    if (cost >= this.highestCost) {
      this.highestCost = cost;
      this.highestCostAt = now;
    }
    if (level < this.assessor.room.slowLevel)
      this.flows[rankOf(lane, ALL_SHARES.indexOf(groups[0]!))]! += charge / MEMORY;
  }

  granted(): void {
    this.served += 1 / MEMORY;
  }

  /** Whether its traffic has stopped short, so that its rates are out of date. */
  hasStopped(now: number): boolean {
    const silence = now - this.askedAt;
    return silence > SILENCE.time && silence * this.arrivals > SILENCE.requests && this.dispatcher.queue.size === 0;
  }

  fade(now: number): void {
    const kept = Math.exp((this.fadedAt - now) / MEMORY);
    this.scale(kept);
    this.served *= kept;
    this.fadedAt = now;
    if (now - this.highestCostAt > 5 * MEMORY) this.highestCost = 1;
  }

  forget(): void {
    this.scale(0);
  }

  waiting(): Waiting {
    const { queue } = this.dispatcher;
    const waiting = new Waiting();
    waiting.isFull = queue.size >= this.queueLength;
    queue.lanes.forEach((branch, lane) => branch.backlog.size > 0 && this.countLane(waiting, branch, lane));
    for (const ticket of this.expected) this.countExpected(waiting, ticket);
    return waiting;
  }

  /**
   * @param slots how many to claim in all. They go to the best ranks first, as they will in the queue.
   * @param within the time in which what waits should be worked off
   * @param starved the rank of a request that has no slot to wait for, and so claims a whole one
   */
  claims(slots: number, within: number, starved: number | undefined): Claim[] {
    const { dispatcher, assessor } = this;
    const limit = assessor.figures.slots < Infinity ? assessor.figures.slots : 0;
    const claims: Claim[] = [];
    dispatcher.queue.lanes.forEach((branch, lane) => {
      const open = dispatcher.openLevel(lane);
      ALL_SHARES.forEach(({ key, isHeavy }, share) => {
        const [node, rank] = [branch.nodeOf(key), rankOf(lane, share)];
        const part = this.flows[rank]! + (node?.backlog.chargeUpTo(open) ?? 0) / within;
        if (part < 1e-5 && rank !== starved) return;
        const own = Math.min(slots, Math.max(part * limit, Number(rank === starved)));
        slots -= own;
        claims.push({ lane, share, weight: node instanceof Branch ? node.weight : isHeavy ? 1 : 0, part, slots: own });
      });
    });
    const [largest] = claims.toSorted((a, b) => b.slots - a.slots);
    if (largest) largest.slots += slots;
    else if (slots > 0) claims.push({ lane: LANES.normal, share: UNKNOWN_SHARE, weight: 0, part: 0, slots });
    return claims;
  }

  private scale(kept: number): void {
    this.flows.forEach((flow, i) => (this.flows[i] = flow * kept));
    this.arrivals *= kept;
    this.cost *= kept;
    this.costliest *= kept;
  }

  /** Work that leaves room is counted only as far as it can reserve places in one call. */
  private countLane(waiting: Waiting, branch: Branch, lane: number): void {
    const { dispatcher, assessor } = this;
    const { backlog } = branch;
    const open = dispatcher.openLevel(lane);
    const requests = backlog.sizeUpTo(open);
    if (backlog.sizeUpTo(DOUBTFUL) > requests) waiting.blockedLane = Math.min(waiting.blockedLane, lane);
    const next = branch.next(open);
    if (!next) return;
    const unyielding = backlog.sizeUpTo(Math.min(open, dispatcher.unyieldingLevel(lane)));
    const reserves = Math.min(requests - unyielding, leastRoom(assessor.figures.slots));
    const counted = unyielding + reserves;
    waiting.requests += counted;
    waiting.charge += (counted / requests) * backlog.chargeUpTo(open);
    waiting.cost += Math.round((counted * backlog.cost) / backlog.size);
    if (reserves > 0)
      waiting.reserves ??= { lane, level: dispatcher.yields(next) ? next.level : open, count: reserves };
    if (waiting.next) return;
    waiting.next = next;
    waiting.rank = rankOf(
      lane,
      ALL_SHARES.findIndex(({ key }) => branch.nodeOf(key)?.backlog.sizeUpTo(open)),
    );
  }

  private countExpected(waiting: Waiting, ticket: Ticket): void {
    const { lane, cost } = ticket.applicant;
    if (ticket.level > this.dispatcher.openLevel(lane)) return;
    if (this.dispatcher.yields(ticket)) waiting.reserves ??= { lane, level: ticket.level, count: 1 };
    waiting.requests++;
    waiting.cost += cost;
    waiting.charge += this.assessor.charge;
    waiting.next ??= ticket;
    waiting.rank = Math.min(waiting.rank, rankOf(lane, UNKNOWN_SHARE));
  }
}

/** A lane and a share as one number, where lower is better. */
function rankOf(lane: number, share: number): number {
  return lane * ALL_SHARES.length + share;
}
