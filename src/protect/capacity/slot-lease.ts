import { SECOND } from '../../util/units.js';
import type { Demand } from '../dispatcher.js';
import type { Room } from '../room.js';
import type { Cells } from '../usage.js';
import { apportion, type Claim, type Claimant } from './apportion.js';
import type { Peer } from './coordinator.js';

/** Slots that have not been used for this long are given back, whether or not anyone wants them. */
const KEEP_UNUSED = 2 * SECOND;
/** Holding one slot too few for this long earns a whole slot's credit. */
const CREDIT_TIME = 200;
/** A process of an earlier release reports no claims, and is taken for heavy strangers of normal priority. */
const UNKNOWN_CLAIM = (slots: number): Claim => [1, 5, 1, slots, 1];

/** What a process tells the others, through the coordinator. */
interface Report extends Omit<Claimant, 'owner'> {
  inUse: number;
  load: Cells;
  running: Cells;
  isBlocked: boolean;
}

/**
 * The slots of a shared upstream that one process holds. It keeps them between requests, with their connections, and
 * gives them back when the others' reports show that they are needed more there.
 */
export class SlotLease {
  slots = 0;
  /** The most that it may keep, and so use. */
  ceiling = 0;
  /** How many more it should ask for. */
  shortfall = 0;
  /** Slots that nobody held, at the last answer. */
  free = Infinity;
  /** How many requests that leave room it may start, since the others know of them. */
  reserved = 0;
  peers: (Peer & Report)[] = [];
  /** Its part of the slots, before rounding. */
  private exact = 0;
  private credit = 0;
  private heldSinceReport = 0;
  private reportedAt = 0;
  private sent: Report | undefined;
  private peak = { slots: 0, since: 0 };

  constructor(private readonly owner: string) {}

  get othersInUse(): number {
    return this.peers.reduce((sum, { inUse }) => sum + inUse, 0);
  }

  get othersAreShort(): boolean {
    return this.peers.some((peer) => demandOf(peer.claims) > peer.held);
  }

  get othersAreBlocked(): boolean {
    return this.peers.some(({ isBlocked }) => isBlocked);
  }

  /** The share of the upstream that this process can hope for while others are short too. */
  shareOf(limit: number): number {
    return this.othersAreShort && limit < Infinity ? Math.max(this.exact / limit, 1 / 2) : 1;
  }

  /** Whether it is known that no other process has an idle slot, since `time` before the last answer. */
  areOthersFull(time: number): boolean {
    return this.peers.every(({ held, inUse, age }) => held === 0 || (inUse >= held && age <= time));
  }

  used(inUse: number): void {
    this.peak.slots = Math.max(this.peak.slots, inUse);
  }

  /** Drops the slots above its ceiling that are not in use. Returns whether there were any. */
  shrink(inUse: number): boolean {
    const kept = Math.max(inUse, Math.min(this.slots, this.ceiling));
    const hasShrunk = kept < this.slots;
    this.slots = kept;
    return hasShrunk;
  }

  /** Makes the next report, and works out the shortfall from what is last known of the others. */
  report(claims: Claim[], demand: Demand, room: Room, inUse: number, limit: number, now: number): string {
    if (now - this.peak.since >= KEEP_UNUSED) {
      if (demand.requests === 0) this.ceiling = Math.min(this.ceiling, Math.max(inUse, this.peak.slots));
      this.peak = { slots: inUse, since: now };
    }
    const earned = ((this.exact - this.heldSinceReport) * (now - this.reportedAt)) / CREDIT_TIME;
    this.credit = this.othersAreShort || demand.requests > 0 ? Math.max(-4, Math.min(4, this.credit + earned)) : 0;
    this.reportedAt = now;
    const running = room.running.report();
    if (demand.reserves) running.push([demand.reserves.cell, demand.reserves.count]);
    this.reserved = 0;
    this.sent = {
      claims,
      credit: this.credit,
      inUse,
      load: room.load.report(),
      running,
      isBlocked: demand.isBlocked,
    };
    this.shortfall = Math.max(0, this.apportioned(limit).whole - this.slots);
    return JSON.stringify(this.sent);
  }

  /** Takes in the coordinator's answer to the last report. */
  accept(given: number, peers: Peer[], reserved: number, room: Room, limit: number): void {
    this.heldSinceReport = this.slots += given;
    this.reserved = reserved;
    this.peers = peers.map((peer) => ({ ...peer, ...reportOf(peer) }));
    room.load.setOthers(this.peers.flatMap(({ load }) => load));
    room.running.setOthers(this.peers.flatMap(({ running }) => running));
    const { exact, whole, othersLack } = this.apportioned(limit);
    this.exact = exact;
    this.free = limit - peers.reduce((sum, { held }) => sum + held, this.slots);
    this.shortfall = Math.max(0, whole - this.slots);
    this.ceiling = Math.max(Math.min(whole, this.slots), this.slots - Math.max(0, othersLack - this.free));
  }

  private apportioned(limit: number): { exact: number; whole: number; othersLack: number } {
    const { owner, peers, sent } = this;
    const [own, ...others] = apportion(limit, [{ owner, claims: [], credit: 0, ...sent }, ...peers]);
    const othersLack = others.reduce((sum, { whole }, i) => sum + Math.max(0, whole - peers[i]!.held), 0);
    return { ...own!, othersLack };
  }
}

function reportOf({ report, held, wants }: Peer): Report {
  if (report) return JSON.parse(report) as Report;
  const claims = held + wants > 0 ? [UNKNOWN_CLAIM(held + wants)] : [];
  return { claims, credit: 0, inUse: held, load: [], running: [], isBlocked: false };
}

function demandOf(claims: readonly Claim[]): number {
  return claims.reduce((sum, [, , , slots]) => sum + slots, 0);
}
