/**
 * The coordinator's arithmetic; allot.lua is its twin. It makes sure that no slot and no turn goes to two processes.
 * Who deserves them is for the caller to say, from the members' reports.
 */
import { repaced } from '../capacity/pacer.js';
import type { Bulletin, Call, Row } from './coordinator.js';

interface Member extends Row, Pick<Call, 'share' | 'drainsIn' | 'piece' | 'isListening'> {
  /** The turns that it is owed, in a smooth weighted round robin. */
  credit: number;
}

export interface Ledger {
  members: Member[];
  version: number;
  paidAt: number;
  /** The pace that `paidAt` was counted under. */
  interval: number;
  burst: number;
  slots: number;
  leader: string;
  pauses: Bulletin['pauses'];
}

/** For this long after its lease has run out, a silent member may be cut off rather than dead, and keeps its share. */
export const SHARE_KEPT_FOR = 6500;
/** About the most runs of turns that one call deals. */
const MOST_PIECES = 64;
const LEAST_WEIGHT = 1e-6;

export function freshLedger(): Ledger {
  return { members: [], version: 0, paidAt: 0, interval: 0, burst: 1, slots: 0, leader: '', pauses: [] };
}

/** @returns the answer, and what the other members are sent */
export function allot(ledger: Ledger, call: Call, now: number): [Bulletin, Bulletin | undefined] {
  const changed = new Set<Member>();
  ledger.version = Math.max(ledger.version + 1e-3, now);
  const me = enrol(ledger, call, now, changed);
  settleFigures(ledger, call, now);
  giveSlots(ledger, call, now, changed);
  const turns = dealTurns(ledger, call, now, changed);
  const { version, slots, leader, paidAt, pauses, members } = ledger;
  const common = { now, version, caller: call.owner, slots, leader, paidAt, turns, pauses };
  const changes = members
    .filter((member) => member === me || changed.has(member))
    .map((member) => rowOf(member, member === me ? me.report : ''));
  return [
    { ...common, news: '', rows: members.map((member) => rowOf(member, member.report)) },
    call.manner === 'quiet' ? undefined : { ...common, news: call.news, rows: changes },
  ];
}

function enrol(ledger: Ledger, call: Call, now: number, changed: Set<Member>): Member {
  const { owner, received, dealt, report, flow, lead, share, drainsIn, piece, isListening } = call;
  ledger.members = ledger.members.filter(({ lapsesAt }) => now < lapsesAt + SHARE_KEPT_FOR);
  // A gateway that was alone, and has been killed, must not keep every slot from the one that replaces it.
  const equalShare = Math.floor(ledger.slots / (ledger.members.filter((other) => other.owner !== owner).length + 1));
  for (const member of ledger.members) {
    const kept = Math.min(member.share, equalShare);
    if (now < member.lapsesAt + member.drainsIn || member.held === kept) continue;
    member.held = kept;
    changed.add(member);
  }
  const former = ledger.members.find((member) => member.owner === owner);
  // Slots and turns may be on their way to it. Once its lease has run out, those slots may have gone to others.
  const slotsOnWay = former && now < former.lapsesAt ? Math.max(0, former.received - received) : 0;
  const turnsOnWay = Math.max(0, (former?.dealt ?? 0) - dealt);
  const me: Member = {
    ...{ owner, report, flow, lead, share, drainsIn, piece, isListening },
    held: call.held + slotsOnWay,
    received: received + slotsOnWay,
    asks: Math.max(0, call.asks - turnsOnWay),
    dealt: dealt + turnsOnWay,
    credit: former?.credit ?? 0,
    seenAt: ledger.version,
    lapsesAt: now + call.renewsIn,
  };
  ledger.members = ledger.members.filter((member) => member !== former);
  if (call.manner !== 'leaving') ledger.members.push(me);
  return me;
}

function settleFigures(ledger: Ledger, call: Call, now: number): void {
  // Several estimators moving one limit would spoil each other's readings, so only the leader's estimate is used.
  if (!call.isEstimated || ledger.slots === 0 || ledger.leader === call.owner) ledger.slots = call.slots;
  if (!ledger.members.some(({ owner, lapsesAt }) => owner === ledger.leader && now < lapsesAt))
    ledger.leader = call.owner;
  if (call.unused?.[1] === ledger.paidAt) ledger.paidAt = call.unused[0];
  ledger.paidAt = repaced(ledger.paidAt, ledger, call, now);
  if (call.spentFor > 0) ledger.paidAt = Math.max(ledger.paidAt, now + call.spentFor);
  [ledger.interval, ledger.burst] = [call.interval, call.burst];
  ledger.pauses = ledger.pauses.filter(
    ([target, until]) => until > now && !call.pauses.some(([own]) => own === target),
  );
  for (const [target, length] of call.pauses) ledger.pauses.push([target, now + length]);
}

function giveSlots({ members, slots }: Ledger, call: Call, now: number, changed: Set<Member>): void {
  let free = members.reduce((free, { held }) => free - held, slots);
  for (const [owner, target] of call.targets) {
    const member = members.find((member) => member.owner === owner && now < member.lapsesAt);
    const given = member ? Math.min(free, target - member.held) : 0;
    if (!member || given <= 0) continue;
    member.held += given;
    member.received += given;
    free -= given;
    changed.add(member);
  }
}

/** Turns go to those who ask. While any member has a flow, the rest are dealt too, so that no request needs a call. */
function dealTurns(ledger: Ledger, call: Call, now: number, changed: Set<Member>): Bulletin['turns'] {
  const { interval, burst, horizon, stretch } = call;
  const weights = new Map(call.weights);
  const members = ledger.members.filter(
    ({ owner, lapsesAt, isListening }) => now < lapsesAt && weights.has(owner) && (isListening || owner === call.owner),
  );
  const flow = members.reduce((sum, member) => sum + member.flow, 0);
  const lead = Math.max(0, ...members.map((member) => (member.asks >= 1 || flow > 0 ? member.lead : 0)));
  const until = now + lead + horizon + (burst - 1) * interval;
  let from = Math.max(ledger.paidAt, now + lead);
  const grain = Math.ceil((until - from) / interval / MOST_PIECES);
  const turns: Bulletin['turns'] = [];
  while (interval > 0 && from <= until + 1e-3) {
    const asking = members.filter(({ asks }) => asks >= 1);
    const takers = asking.length > 0 || flow === 0 ? asking : members;
    const parts = takers.map((member) =>
      takers === asking ? weights.get(member.owner)! + LEAST_WEIGHT : member.flow + flow / (2 * members.length),
    );
    const whole = parts.reduce((sum, part) => sum + part, 0);
    const dues = takers.map(({ credit, piece }, i) => (credit + (piece * parts[i]!) / whole) / piece);
    const taker = takers[dues.indexOf(Math.max(...dues))];
    if (!taker) break;
    const size = Math.min(Math.max(taker.piece, grain), flow > 0 ? Infinity : Math.floor(taker.asks));
    takers.forEach((member, i) => (member.credit += (size * parts[i]!) / whole));
    for (const member of members) member.asks += member.flow * size;
    taker.credit -= size;
    taker.asks = Math.max(0, taker.asks - size);
    taker.dealt += size;
    changed.add(taker);
    turns.push([taker.owner, from, from + size * interval]);
    ledger.paidAt = from += size * interval * stretch;
  }
  return turns;
}

function rowOf({ owner, held, received, asks, dealt, flow, lead, seenAt, lapsesAt }: Member, report: string): Row {
  return { owner, held, received, asks, dealt, flow, lead, seenAt, lapsesAt, report };
}
