import { SECOND } from '../../util/units.js';
import type { Dispatcher } from '../dispatcher.js';
import type { Assessor } from '../learning/assessor.js';
import { ALL_SHARES } from '../learning/standings.js';
import { Branch } from '../queue/branch.js';
import { DOUBTFUL } from '../queue/levels.js';
import { LANE_COUNT, type Ticket } from '../queue/ticket.js';
import { leastRoom } from '../room.js';
import { cellOf } from '../usage.js';
import type { Claim } from './report.js';

/** Rates are taken over about this long. */
const MEMORY = SECOND;
const SHARES = ALL_SHARES.length;
const LIGHT_STRANGERS = 4;

/** The requests that could go, if this process had the slots and the turns. */
export interface Waiting {
  requests: number;
  cost: number;
  /** For how long they would take up the whole upstream. */
  charge: number;
  /** The first of them, and the best lane and share among them as one number, where lower is better. */
  next: Ticket | undefined;
  rank: number;
  /** Those that leave room and have some, but need a place that the other processes know of. */
  reserves: [cell: number, count: number] | undefined;
  /** Whether anything waits for room. */
  isBlocked: boolean;
}

/** What is asked of the upstream in this process, as the others need to know it. */
export class Demand {
  /** Requests that are expected at any moment, and are not in the queue. Each has its likely level. */
  readonly expected = new Set<Ticket>();
  /** In a millisecond: the requests that come, their cost, and the requests that are granted. */
  arrivals = 0;
  cost = 0;
  served = 0;
  /** The highest cost of late. */
  highestCost = 1;
  private highestCostAt = 0;
  /** For each lane and share, the part of the upstream that its quick requests ask for. */
  private readonly flows = new Float64Array(LANE_COUNT * SHARES);
  private fadedAt = 0;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly assessor: Assessor,
  ) {}

  /** The part of the upstream that quick requests ask for. */
  get flow(): number {
    return this.flows.reduce((sum, flow) => sum + flow);
  }

  asked({ applicant, groups, level, charge }: Ticket, now: number): void {
    if (now - this.fadedAt > MEMORY / 16) this.fade(now);
    this.arrivals += 1 / MEMORY;
    this.cost += applicant.cost / MEMORY;
    if (applicant.cost >= this.highestCost) [this.highestCost, this.highestCostAt] = [applicant.cost, now];
    if (level < this.assessor.room.slowLevel)
      this.flows[applicant.lane * SHARES + ALL_SHARES.indexOf(groups[0]!)]! += charge / MEMORY;
  }

  granted(): void {
    this.served += 1 / MEMORY;
  }

  fade(now: number): void {
    const kept = Math.exp((this.fadedAt - now) / MEMORY);
    this.flows.forEach((flow, i) => (this.flows[i] = flow * kept));
    this.arrivals *= kept;
    this.cost *= kept;
    this.served *= kept;
    this.fadedAt = now;
    if (now - this.highestCostAt > 5 * MEMORY && this.dispatcher.queue.size === 0) this.highestCost = 1;
  }

  waiting(): Waiting {
    const waiting: Waiting = {
      requests: 0,
      cost: 0,
      charge: 0,
      next: undefined,
      rank: Infinity,
      reserves: undefined,
      isBlocked: false,
    };
    const { dispatcher, assessor } = this;
    for (let lane = 0; lane < LANE_COUNT; lane++) {
      const branch = dispatcher.queue.lanes[lane]!;
      const { backlog } = branch;
      if (backlog.size === 0) continue;
      const open = dispatcher.openLevel(lane);
      const requests = backlog.sizeUpTo(open);
      const yielding = requests - backlog.sizeUpTo(Math.min(open, dispatcher.unyieldingLevel(lane)));
      waiting.isBlocked ||= backlog.sizeUpTo(DOUBTFUL) > requests;
      if (requests === 0) continue;
      const reserves = Math.min(yielding, leastRoom(assessor.figures.slots));
      const counted = (requests - yielding + reserves) / requests;
      waiting.requests += requests - yielding + reserves;
      waiting.charge += counted * backlog.chargeUpTo(open);
      waiting.cost += Math.round((counted * requests * backlog.cost) / backlog.size);
      if (reserves > 0) waiting.reserves ??= [cellOf(lane, branch.next(open)?.level ?? open), reserves];
      if (waiting.next) continue;
      waiting.next = branch.next(open);
      waiting.rank = lane * SHARES + ALL_SHARES.findIndex(({ key }) => branch.nodeOf(key)?.backlog.sizeUpTo(open));
    }
    for (const ticket of this.expected) {
      const { lane, cost } = ticket.applicant;
      if (ticket.level > dispatcher.openLevel(lane)) continue;
      if (dispatcher.yields(ticket)) waiting.reserves ??= [cellOf(lane, ticket.level), 1];
      waiting.requests++;
      waiting.cost += cost;
      waiting.charge += assessor.charge;
      waiting.next ??= ticket;
      waiting.rank = Math.min(waiting.rank, lane * SHARES + LIGHT_STRANGERS);
    }
    return waiting;
  }

  /**
   * @param slots how many to claim in all. They go to the best shares first, as they will in the queue.
   * @param within the time in which what waits should be worked off
   * @param starved the rank of a request that has no slot to wait for, and so claims a whole one
   */
  claims(slots: number, within: number, starved: number): Claim[] {
    const { dispatcher, assessor } = this;
    const limit = assessor.figures.slots < Infinity ? assessor.figures.slots : 0;
    const claims: Claim[] = [];
    dispatcher.queue.lanes.forEach((branch, lane) => {
      const open = dispatcher.openLevel(lane);
      ALL_SHARES.forEach(({ key }, share) => {
        const [node, rank] = [branch.nodeOf(key), lane * SHARES + share];
        const part = this.flows[rank]! + (node?.backlog.chargeUpTo(open) ?? 0) / within;
        if (part < 1e-5 && rank !== starved) return;
        const own = Math.min(slots, Math.max(part * limit, Number(rank === starved)));
        slots -= own;
        claims.push([lane, share, node instanceof Branch ? node.weight : share % 2, part, own]);
      });
    });
    if (slots > 0 && claims.length === 0) claims.push([1, LIGHT_STRANGERS, 0, 0, 0]);
    const largest = claims.reduce((a, b) => (b[4] > a[4] ? b : a), claims[0]!);
    if (slots > 0) largest[4] += slots;
    return claims.map(([lane, share, ...figures]) => [lane, share, ...figures.map((figure) => Number(figure.toPrecision(6)))] as Claim);
  }
}
