import { SECOND } from '../../util/units.js';
import type { Pace } from '../capacity/pacer.js';
import { dividePace, sum } from './apportion.js';
import type { Call } from './coordinator.js';
import type { Demand, Waiting } from './demand.js';
import type { Membership } from './membership.js';
import type { Member } from './roster.js';
import type { TurnLease } from './turn-lease.js';

/** Turns are dealt this far ahead. The further, the fewer calls, but the longer a newcomer waits for its first. */
const HORIZON = { least: 20, most: SECOND / 4 };
/** A process has a flow once one call for each of its requests would use up this many calls' budget in a millisecond. */
const BUSY = 160 / SECOND;
/** It is dealt a little less than its flow, and asks for the rest once that waits, so that few turns go unused. */
const FLOW_DEALT = 0.85;
/** Where costs differ, a costly request may find too little of a piece left. In a longer one, less is lost so. */
const MIXED_PIECE = 3.5;

type Figures = Pick<Call, 'asks' | 'dealt' | 'flow' | 'piece' | 'weights' | 'horizon' | 'stretch' | 'unused'>;

/** Which turns of a shared pace one process should ask for, and when. All times are on the coordinator's clock. */
export class TurnNeeds {
  constructor(
    private readonly pace: Pace,
    private readonly turns: TurnLease,
    private readonly demand: Demand,
    private readonly membership: Membership,
  ) {}

  /** When this process should call to have more turns dealt. Those who wait take this in rotation. */
  get refillsAt(): number {
    const { roster, remote, coordinator } = this.membership;
    const { me, peers } = roster;
    if (!me || !isWaiting(me)) return Infinity;
    const before = peers.filter((peer) => isWaiting(peer) && peer.seenAt < me.seenAt && coordinator.isListening).length;
    const lead = Math.max(me.lead, ...peers.map(({ lead }) => lead));
    const runsOutAt = this.turns.paidAt - (this.pace.burst - 1) * this.pace.interval;
    return runsOutAt - lead - remote.lead - this.horizon / 4 + Math.min(before, 3) * (2 * lead + this.horizon / 4);
  }

  /** Whether requests wait for turns that it neither has, nor has asked for, nor will get by its flow. */
  lacks(waiting: Waiting, now: number): boolean {
    const { me } = this.membership.roster;
    if (!this.membership.coordinator.isListening && this.turns.count(now) > 0) return false;
    const byFlow = ((me?.flow ?? 0) * this.horizon) / this.pace.interval;
    const asks = this.asks(waiting, now);
    return asks > 0 && (me?.asks ?? 0) < 1 && asks > byFlow;
  }

  /** Whether it has turns, or has asked for some, that would go to waste. */
  hasSurplus({ requests }: Waiting, now: number): boolean {
    const { roster, remote } = this.membership;
    const { me, peers } = roster;
    if (!me || me.flow > 0 || peers.some(({ flow }) => flow > 0)) return false;
    return (requests === 0 && me.asks >= 1) || this.turns.hasUnused(requests > 0, now + 2 * remote.lead, now);
  }

  /** @param me with the report that goes with the call */
  figures(waiting: Waiting, me: Pick<Member, 'owner' | 'claims'>, now: number): Figures {
    const { turns, demand, pace, membership } = this;
    const { peers, silent, members } = membership.roster;
    const isUnused = this.hasSurplus(waiting, now) && turns.hasUnused(waiting.requests > 0, now, now);
    const unused = isUnused ? turns.giveUpLast() : undefined;
    const awake = [me, ...peers.filter(({ state }) => state !== 'dormant')];
    const parts = dividePace(awake);
    const isBusy = demand.arrivals * membership.coordinator.requestsPerCall >= BUSY && membership.coordinator.isListening && !this.hasOldPeer;
    const flow = isBusy ? Math.min(1, FLOW_DEALT * demand.cost * pace.interval) : 0;
    const isMixed = demand.cost < 0.95 * demand.highestCost * demand.arrivals;
    const cutOff = silent.filter(({ state }) => state !== 'dormant').length;
    return {
      asks: pace.interval > 0 ? Math.min(this.asks(waiting, now), this.mostFor(parts, waiting, now)) : 0,
      dealt: turns.dealt,
      flow,
      piece: Math.ceil(Math.max(demand.highestCost, waiting.next?.applicant.cost ?? 1) * (isMixed ? MIXED_PIECE : 1)),
      weights: awake.map(({ owner }, i) => [owner, parts[i]!]),
      horizon: this.horizon,
      stretch: cutOff > 0 ? members.length / (members.length - cutOff) : 1,
      unused,
    };
  }

  /** Release 0.1 takes no turn that is over 20 ms ahead. */
  private get hasOldPeer(): boolean {
    return this.membership.roster.members.some(({ report }) => !report);
  }

  private get horizon(): number {
    const turns = 2 * this.membership.coordinator.requestsPerCall;
    const least = Math.max(HORIZON.least, 4 * this.membership.remote.roundTrip);
    return this.hasOldPeer ? 0 : Math.max(Math.min(turns * this.pace.interval, HORIZON.most), least);
  }

  /** One that hears no bulletins is dealt turns only by its own calls, so it must leave the others their part. */
  private mostFor(parts: number[], { next }: Waiting, now: number): number {
    const { coordinator, remote, calledAt } = this.membership;
    if (coordinator.isListening || sum(parts) < 0.99) return Infinity;
    const turns = (parts[0]! * Math.min(now - remote.toRemote(calledAt), this.horizon)) / this.pace.interval;
    return Math.max(Math.round(turns), next?.applicant.cost ?? 0);
  }

  private asks({ cost, next }: Waiting, now: number): number {
    const first = next?.applicant.cost ?? 0;
    return Math.max(cost - this.turns.count(now), next && this.turns.opensAt(first, now) === Infinity ? first : 0, 0);
  }
}

function isWaiting({ asks, flow }: Member): boolean {
  return asks >= 1 || flow > 0;
}
