import { SECOND } from '../../util/units.js';
import { dividePace, sum } from './apportion.js';
import type { Call } from './coordinator.js';
import type { Demand, Waiting } from './demand.js';
import type { Membership } from './membership.js';
import type { Report } from './report.js';
import type { Member } from './roster.js';
import type { TurnLease } from './turn-lease.js';

/** Turns are dealt this far ahead. The further, the fewer calls, but the longer a newcomer waits for its first. */
const HORIZON = { least: 20, most: SECOND / 4 };
/** Release 0.1 takes turns up to 20 ms ahead. Beside it, a process takes them a little earlier, but only its own share. */
const OLD_HORIZON = 25;
/** A process has a flow from this many requests a millisecond on, over the number that one call should serve. */
const BUSY = 160 / SECOND;
/** It is dealt a little less than its flow, and asks for the rest once that waits, so that few turns go unused. */
const FLOW_DEALT = 0.85;
/** Where costs differ, a costly request may find too little of a piece left. In a longer one, less is lost so. */
const MIXED_PIECE = 3.5;
/** Costly requests that come less often than this each ask for a piece of their own. */
const OFTEN = 3 / SECOND;

type Figures = Pick<
  Call,
  'interval' | 'burst' | 'asks' | 'dealt' | 'flow' | 'piece' | 'weights' | 'horizon' | 'stretch' | 'unused'
>;

/** Which turns of a shared pace one process should ask for, and when. */
export class TurnNeeds {
  /** The best rank that waited at its last call. */
  private toldRank = Infinity;
  /** When it last asked for its share beside release 0.1. */
  private askedAt = -Infinity;

  constructor(
    private readonly lease: TurnLease,
    private readonly demand: Demand,
    private readonly membership: Membership,
  ) {}

  /** When this process should call to have more turns dealt to all. Those who wait take this in rotation. */
  get refillsAt(): number {
    const { roster, remote, coordinator } = this.membership;
    const { me, peers } = roster;
    if (!me || !isWaiting(me)) return Infinity;
    const before = coordinator.isListening ? peers.filter((peer) => isWaiting(peer) && peer.seenAt < me.seenAt) : [];
    const lead = Math.max(me.lead, ...peers.map(({ lead }) => lead));
    const margin = this.horizon / 4;
    const first = remote.toLocal(this.lease.undealtAt) - lead - remote.lead - margin;
    return first + Math.min(before.length, 3) * (2 * lead + margin);
  }

  /** Whether requests wait for turns that it neither has, nor has asked for, nor will get by its flow. */
  lacks(waiting: Waiting, now: number): boolean {
    const { lease, membership } = this;
    const { roster, remote, coordinator, last } = membership;
    const { asks = 0, flow = 0 } = roster.me ?? {};
    const time = remote.toRemote(now);
    const cost = waiting.next?.applicant.cost;
    if (lease.interval === 0 || cost === undefined) return false;
    const isUnforeseen = cost > (last?.piece ?? 1) || waiting.rank < this.toldRank;
    if (isUnforeseen && lease.opensAt(cost, time) === Infinity) return true;
    if (asks >= 1 || (!coordinator.isListening && lease.count(time) > 0)) return false;
    return this.asks(waiting, time) > (flow * this.horizon) / lease.interval;
  }

  /** Whether the turns that are dealt are running out, or it has some, or has asked for some, that would go to waste. */
  isDue(waiting: Waiting, now: number): boolean {
    const { roster, calledAt } = this.membership;
    if (this.lease.interval === 0 || now - calledAt < 1) return false;
    const isNoLongerAsking = waiting.requests === 0 && roster.me?.flow === 0 && roster.me.asks >= 1;
    return now >= this.refillsAt || isNoLongerAsking || this.hasUnused(waiting, now);
  }

  figures(waiting: Waiting, report: Report, now: number): Figures {
    const { lease, demand, membership } = this;
    const { interval, burst, dealt } = lease;
    const { roster, coordinator, remote } = membership;
    const unused = this.hasUnused(waiting, now) ? lease.giveUpLast() : undefined;
    const awake = [{ ...report, owner: coordinator.owner }, ...roster.peers.filter(({ state }) => state !== 'dormant')];
    const parts = dividePace(awake);
    const isBusy =
      demand.arrivals * coordinator.requestsPerCall >= BUSY && coordinator.isListening && !roster.hasOldPeer;
    const isMixed = demand.cost < 0.95 * demand.highestCost * demand.arrivals;
    const usualPiece = demand.costliest >= OFTEN ? demand.highestCost * (isMixed ? MIXED_PIECE : 1) : 1;
    this.toldRank = waiting.rank;
    const cutOff = roster.silent.filter(({ state }) => state !== 'dormant').length;
    return {
      interval,
      burst,
      dealt,
      unused,
      asks: interval > 0 ? Math.min(this.asks(waiting, remote.toRemote(now)), this.mostOf(parts, waiting, now)) : 0,
      flow: isBusy ? Math.min(1, FLOW_DEALT * demand.cost * interval) : 0,
      piece: Math.ceil(Math.max(usualPiece, waiting.next?.applicant.cost ?? 1)),
      weights: awake.map(({ owner }, i) => [owner, parts[i] ?? 0]),
      horizon: this.horizon,
      stretch: membership.processes / (membership.processes - cutOff),
    };
  }

  private get horizon(): number {
    const { coordinator, remote, roster } = this.membership;
    const enough = Math.min(2 * coordinator.requestsPerCall * this.lease.interval, HORIZON.most);
    return roster.hasOldPeer ? OLD_HORIZON : Math.max(enough, HORIZON.least, 4 * remote.roundTrip);
  }

  /** While any process has a flow, every turn is dealt, and those that go unused are no loss. */
  private hasUnused({ requests }: Waiting, now: number): boolean {
    const { roster, remote } = this.membership;
    const time = remote.toRemote(now);
    return (
      roster.members.every(({ flow }) => flow === 0) && this.lease.hasUnused(requests > 0, time + 2 * remote.lead, time)
    );
  }

  /** One that hears no bulletins is dealt turns only by its own calls, so it must leave the others their parts. */
  private mostOf(parts: number[], { next }: Waiting, now: number): number {
    const { coordinator, calledAt, roster, processes } = this.membership;
    const { interval } = this.lease;
    if (roster.hasOldPeer && roster.peers.some(({ asks }) => asks >= 1)) {
      const turns = Math.max(next?.applicant.cost ?? 0, Math.round(OLD_HORIZON / interval / processes));
      const hasHadShare = now < this.askedAt + turns * interval * processes;
      if (!hasHadShare) this.askedAt = now;
      return hasHadShare ? Math.min(roster.me?.asks ?? 0, turns) : turns;
    }
    if (coordinator.isListening || sum(parts) < 0.99) return Infinity;
    const turns = ((parts[0] ?? 0) * Math.min(now - calledAt, this.horizon)) / interval;
    return Math.max(Math.round(turns), next?.applicant.cost ?? 0);
  }

  /** @param time on the coordinator's clock */
  private asks({ cost, next }: Waiting, time: number): number {
    const first = next?.applicant.cost ?? 0;
    return Math.max(cost - this.lease.count(time), this.lease.opensAt(first, time) === Infinity ? first : 0);
  }
}

function isWaiting({ asks, flow }: Member): boolean {
  return asks >= 1 || flow > 0;
}
