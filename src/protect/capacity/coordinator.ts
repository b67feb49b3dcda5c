/**
 * Shares one upstream's slots and pace between processes. Each process keeps its own queue, and tells the coordinator
 * what it holds and what it wants; this is the coordinator's arithmetic. allot.lua is its twin. `held` and `wants` are
 * totals rather than changes, so the next call corrects for a lost call or answer. The coordinator deals out the turns
 * of the pace. Of slots it only keeps the total: the processes settle who gets them, from each other's reports.
 */

export interface PermitRequest {
  owner: string;
  /** The upstream's figures. 0 slots means no bound, and an interval of 0 no pace. */
  slots: number;
  isEstimated: boolean;
  interval: number;
  burst: number;
  /** The slots that it keeps, and how many more it takes if they are free. */
  held: number;
  takes: number;
  /** For the other processes, and whether to wake them for it. */
  report: string;
  wakes: boolean;
  /** Requests waiting for turns in its highest priority: how many, which priority, their weight, the next one's cost. */
  wants: number;
  lane: number;
  clients: number;
  cost: number;
  /** Turns taken without a permit, by retries and by requests that cost more than foreseen. */
  extraTurns: number;
  /** Pauses that targets have newly asked for, and their lengths. */
  pauses: [target: string, length: number][];
}

/** Another process. One of release 0.1 has no report, and takes a slot with each turn. */
export interface Peer extends Pick<PermitRequest, 'owner' | 'held' | 'wants' | 'report'> {
  /** Of its report. */
  age: number;
}

export interface PermitGrant {
  /** The coordinator's time. All times in a grant are on its clock. */
  now: number;
  /** For each permit, when its request may be sent. */
  turns: number[];
  /** When to ask again for more turns, or 0 if nobody is waiting for the pace. */
  askAgainAt: number;
  slots: number;
  /** Whether the asking process is the leader, whose estimate of the slots the others follow. */
  leads: boolean;
  /** The slots that it has been given. */
  given: number;
  peers: Peer[];
  /** The weight that waits for turns, in all processes together. */
  clients: number;
  pauses: [target: string, until: number][];
  /** Other owners who now have turns to collect, or a report to read. */
  wake: string[];
}

interface Member extends Pick<PermitRequest, 'owner' | 'held' | 'report' | 'wants' | 'lane' | 'clients' | 'cost'> {
  seenAt: number;
  /**
   * Stride scheduling: the member with the lowest pass is served next. Each permit raises it, by less for a member with
   * more clients.
   */
  pass: number;
  /** Permits not yet collected. */
  turns: number[];
}

export interface Ledger {
  members: Member[];
  level: number;
  paidAt: number;
  /** The pace that `paidAt` was counted under. */
  interval: number;
  burst: number;
  slots: number;
  leader: string;
  ledUntil: number;
  pauses: PermitGrant['pauses'];
}

/** How long a silent owner keeps its slots. */
const HOLD_FOR = 8000;
/** How long a silent owner keeps its wants and its uncollected permits. */
const FRESH_FOR = 500;
/** How far ahead turns are given out. */
const HORIZON = 20;
const LEAD_FOR = 3000;

export function freshLedger(): Ledger {
  return { members: [], level: 0, paidAt: 0, interval: 0, burst: 1, slots: 0, leader: '', ledUntil: 0, pauses: [] };
}

export function allot(ledger: Ledger, request: PermitRequest, now: number): PermitGrant {
  const me = enrol(ledger, request, now);
  settleFigures(ledger, request, now);
  const others = ledger.members.filter((member) => member !== me);
  const wake = request.wakes ? others.map(({ owner }) => owner) : [];
  let askAgainAt = 0;
  for (let next = neediest(ledger); next; next = neediest(ledger)) {
    const turn = Math.max(now, ledger.paidAt - (request.burst - 1) * request.interval);
    if (turn > now + HORIZON) {
      askAgainAt = turn - HORIZON / 2;
      break;
    }
    ledger.paidAt = Math.max(ledger.paidAt, now) + next.cost * request.interval;
    ledger.level = Math.max(ledger.level, next.pass);
    next.pass += next.cost / next.clients;
    next.wants--;
    if (next.turns.push(turn) === 1 && next !== me && !request.wakes) wake.push(next.owner);
  }
  const { turns } = me;
  me.turns = [];
  const peers = others.map(({ owner, held, wants, report, seenAt }) => ({
    owner,
    held,
    wants,
    report,
    age: now - seenAt,
  }));
  const given = Math.max(
    0,
    Math.min(
      request.takes,
      peers.reduce((free, { held }) => free - held, ledger.slots - me.held),
    ),
  );
  me.held += given;
  const clients = ledger.members.reduce((sum, member) => sum + (member.wants > 0 ? member.clients : 0), 0);
  const { slots, leader, pauses } = ledger;
  return { now, turns, askAgainAt, slots, leads: leader === request.owner, given, peers, clients, pauses, wake };
}

function enrol(ledger: Ledger, request: PermitRequest, now: number): Member {
  ledger.members = ledger.members.filter((member) => now - member.seenAt < HOLD_FOR);
  for (const member of ledger.members) {
    if (now - member.seenAt < FRESH_FOR) continue;
    member.wants = 0;
    member.turns = [];
  }
  const { owner, held, report, wants, lane, clients, cost } = request;
  let me = ledger.members.find((member) => member.owner === owner);
  if (!me)
    ledger.members.push((me = { owner, held, report, wants, lane, clients, cost, seenAt: now, pass: 0, turns: [] }));
  // An idle member catches up with the others' pass, so that it cannot save up a burst.
  const pass = Math.max(me.pass, ledger.level);
  return Object.assign(me, {
    held,
    report,
    wants: Math.max(0, wants - me.turns.length),
    lane,
    clients,
    cost,
    seenAt: now,
    pass,
  });
}

function settleFigures(ledger: Ledger, request: PermitRequest, now: number): void {
  // Several estimators moving one limit would spoil each other's readings, so only the leader's estimate is used.
  if (!request.isEstimated || ledger.slots === 0 || ledger.leader === request.owner) ledger.slots = request.slots;
  if (request.held + request.takes > 0 && (ledger.leader === request.owner || now >= ledger.ledUntil)) {
    ledger.leader = request.owner;
    ledger.ledUntil = now + LEAD_FOR;
  }
  ledger.paidAt = repaced(ledger.paidAt, ledger, request, now);
  [ledger.interval, ledger.burst] = [request.interval, request.burst];
  if (request.extraTurns > 0) ledger.paidAt = Math.max(ledger.paidAt, now) + request.extraTurns * request.interval;
  ledger.pauses = ledger.pauses.filter(
    ([target, until]) => until > now && !request.pauses.some(([own]) => own === target),
  );
  for (const [target, length] of request.pauses) ledger.pauses.push([target, now + length]);
}

interface Pace {
  interval: number;
  burst: number;
}

/**
 * Converts `paidAt` to a new pace. Turns spent from the old burst stay spent, up to the size of the new burst; turns
 * spent beyond the old burst all carry over.
 */
export function repaced(paidAt: number, from: Pace, to: Pace, now: number): number {
  if (paidAt <= now || (from.interval === to.interval && from.burst === to.burst)) return paidAt;
  const owed = from.interval > 0 ? (paidAt - now) / from.interval : 0;
  return now + (Math.min(owed, from.burst, to.burst) + Math.max(0, owed - from.burst)) * to.interval;
}

function neediest({ members }: Ledger): Member | undefined {
  let best: Member | undefined;
  for (const member of members) {
    if (member.wants === 0) continue;
    if (!best || member.lane < best.lane || (member.lane === best.lane && member.pass < best.pass)) best = member;
  }
  return best;
}

/** Where ledgers live: in Redis, or in the primary process. */
export interface Coordinator {
  readonly owner: string;
  /** While false, each process keeps to an equal share. */
  readonly isUp: boolean;
  readonly processes: number;
  /** Rejects if there is no answer in time. */
  allot(upstream: string, request: PermitRequest): Promise<PermitGrant>;
  /** Passes `news` to the other processes' listeners, if it can. */
  announce(upstream: string, news: string): void;
  /**
   * Calls `listener` with others' news, and with none when this process should ask again or `isUp` changes. It replaces
   * any earlier listener.
   */
  watch(upstream: string, listener: (news?: string) => void): void;
}
