import { SECOND } from '../../util/units.js';
import { DOUBTFUL, levelOf, SET_ASIDE, SLOW_GAP } from '../queue/levels.js';
import type { Ticket } from '../queue/ticket.js';
import { leastRoom, Room } from '../room.js';
import type { Assessment } from './assessment.js';
import { CLIENT_WINDOW } from './clients.js';
import { KIND_WINDOW, lateAfter, type Kind } from './kind.js';
import { KindTree } from './kind-tree.js';
import { Patience } from './patience.js';
import type { Progress } from './progress.js';
import { EVERYONE, Standings } from './standings.js';

/** Running requests are looked over this often. */
const REVIEW_EVERY = 20;
/** Another client or kind counts as being about for this long. */
const PRESENCE = 10 * SECOND;

export interface Figures {
  /** Infinity if only the pace is bounded. */
  slots: number;
  interval: number;
  /** How many processes share the slots. */
  processes: number;
  /** False for `fair_by: global`, where nothing that is learnt changes the order. */
  isFair: boolean;
  leavesRoom: boolean;
  /** As for Room's `openLevel`. */
  mostSlow: number;
}

/** Says whether anything but one client, or one kind, has asked lately. */
class Company {
  private last: Progress | undefined;
  private lastAt = -Infinity;
  private otherAt = -Infinity;

  asked(who: Progress, now: number): void {
    if (who !== this.last) this.otherAt = this.lastAt;
    this.last = who;
    this.lastAt = now;
  }

  areSeveral(now: number): boolean {
    return now - this.otherAt < PRESENCE;
  }

  isAround(who: Progress, now: number): boolean {
    return now - (who === this.last ? this.otherAt : this.lastAt) < PRESENCE;
  }
}

/** Learns from each request at a gate, and tells the gate what to expect of the next. */
export class Assessor {
  readonly room = new Room();
  /** The charge of an ordinary request. */
  charge = 1;
  readonly standings = new Standings(this);
  /** Apart, so that strangers can neither fill the regulars' tree nor cast doubt on a kind in it. */
  private readonly regularKinds = new KindTree(true);
  private readonly otherKinds = new KindTree(false);
  readonly running = new Set<Ticket>();
  private readonly clients = new Company();
  private readonly kinds = new Company();
  /** For clients whose own is not known, from the first departures of others. */
  private readonly commonPatience = new Patience(4, SECOND / 4);
  private lastDeparture = { after: Infinity, at: -Infinity };
  private reviewedAt = -Infinity;

  constructor(private readonly figures: Readonly<Figures>) {}

  /** Whether there is anyone to leave room for. A lone client is given all the slots, whatever it asks. */
  get leavesRoom(): boolean {
    const { leavesRoom, processes } = this.figures;
    return leavesRoom && (processes > 1 || this.clients.areSeveral(this.reviewedAt));
  }

  get isFair(): boolean {
    return this.figures.isFair;
  }

  /** Sets a new ticket's assessment, groups, level and charge. It is counted only the first time. */
  assess(ticket: Ticket, now: number): Assessment {
    ticket.arrivedAt = now;
    if (ticket.assessment) return ticket.assessment;
    this.review(now);
    const { applicant } = ticket;
    const { key, client, standing } = this.standings.identify(applicant, now);
    const kinds = standing === 'regular' ? this.regularKinds : this.otherKinds;
    const kind = kinds.find(applicant.words, this.treeOtherThan(kinds));
    const assessment: Assessment = (ticket.assessment = {
      key,
      client,
      standing,
      isFlooding: false,
      crowd: undefined,
      kinds,
      kind,
      expected: 0,
      isOnTrial: false,
      isUntried: false,
      isOnClient: false,
      isOverdue: false,
    });
    this.expect(ticket, assessment);
    this.standings.asked(ticket, assessment, now);
    if (!this.figures.isFair) ticket.groups = EVERYONE;
    // A visitor's place is that of its first arrival, until it has been served.
    const since = standing === 'returning' && this.figures.isFair ? applicant.visitor?.since : undefined;
    ticket.seniority = since !== undefined && client.servedAt < since ? Math.min(since, now) : now;
    this.clients.asked(client, now);
    this.kinds.asked(kind, now);
    if (kind.expected !== undefined && applicant.needsSlot)
      this.room.asked(applicant.lane, assessment.expected, !assessment.isFlooding, now);
    return assessment;
  }

  /** Brings the expected time and the charge up to date. The ticket must not be in the queue. */
  expect(ticket: Ticket, assessment: Assessment): void {
    assessment.expected = this.expectedOf(assessment);
    ticket.charge = this.chargeFor(assessment.expected, ticket.applicant.cost);
  }

  chargeFor(duration: number, cost: number): number {
    return Math.max(duration / this.figures.slots, cost * this.figures.interval, 1e-3);
  }

  /** The level that a waiting ticket has now. If that holds it back, `waitedFor` says why. */
  levelOf(ticket: Ticket, assessment: Assessment, now: number): number {
    const { client, kind } = assessment;
    const { slots, processes, isFair, leavesRoom } = this.figures;
    if (!isFair || !ticket.applicant.needsSlot) return 0;
    if (now > ticket.arrivedAt && this.isTooLate(ticket, assessment, now)) {
      ticket.waitedFor = 'patience';
      return SET_ASIDE;
    }
    if (!leavesRoom) return 0;
    // Until a kind has been answered once, one client cannot fill every slot with it.
    const most = Math.max(1, Math.floor((slots - leastRoom(slots)) / processes));
    if (kind.answeredAt === -Infinity && slots > 1 && client.untried >= most) {
      ticket.waitedFor = 'room';
      client.hasWaiters = kind.hasWaiters = true;
      return SET_ASIDE;
    }
    if (ticket.isTransfer) return DOUBTFUL;
    // Doubt would only hold up a client or a kind that has nobody else to harm. Other processes may have someone.
    const hasOtherClients = processes > 1 || this.clients.isAround(client, now);
    const hasOtherKinds = hasOtherClients && (processes > 1 || this.kinds.isAround(kind, now));
    if (hasOtherKinds && kind.isInDoubt) return this.doubt(kind);
    if (hasOtherClients && client.isInDoubt) return this.doubt(client);
    assessment.isOnTrial = hasOtherKinds && !kind.isTrusted(now);
    if (!assessment.isOnTrial || this.mayGoOnTrial(ticket, assessment)) return levelOf(this.expectedOf(assessment));
    kind.hasWaiters = true;
    return DOUBTFUL;
  }

  /**
   * A kind that is not yet trusted counts as slow work. So that it can earn trust while slow work fills its room, one
   * slot more is lent to a request that has something in its favour: its client's record, or its kind's.
   */
  private mayGoOnTrial({ applicant }: Ticket, { client, kind }: Assessment): boolean {
    const { slots, mostSlow } = this.figures;
    const hasRecord = client.answeredAt > -Infinity && client.lateRun === 0;
    const isPromising = slots > 2 ? hasRecord || kind.expected !== undefined : hasRecord && kind.expected !== undefined;
    return isPromising && kind.unanswered === 0 && this.room.openLevel(applicant.lane, slots, mostSlow, 1) === DOUBTFUL;
  }

  granted(ticket: Ticket, assessment: Assessment, now: number): void {
    const { client, kind, expected } = assessment;
    this.standings.granted(ticket, assessment, now);
    // A request that is known or suspected to be slow says nothing of its client by going unanswered.
    assessment.isOnClient =
      !kind.isInDoubt && !assessment.isOnTrial && levelOf(expected) < levelOf(this.room.ordinary) + SLOW_GAP;
    if (assessment.isOnClient) client.unanswered++;
    assessment.isUntried = kind.answeredAt === -Infinity;
    if (assessment.isUntried) client.untried++;
    kind.unanswered++;
    client.running++;
    kind.running++;
    this.running.add(ticket);
    if (assessment.isOnTrial) ticket.level = DOUBTFUL;
    this.room.count(ticket.applicant.lane, ticket.level, 1);
  }

  /** Returns whether tickets that were in doubt should be looked at again. */
  finished(ticket: Ticket, assessment: Assessment, now: number): boolean {
    const { client, kind } = assessment;
    const duration = now - ticket.grantedAt;
    this.running.delete(ticket);
    this.room.count(ticket.applicant.lane, ticket.level, -1);
    if (assessment.isUntried) client.untried--;
    client.running--;
    kind.running--;
    kind.forget(ticket.grantedAt);
    if (assessment.isOnClient) client.forget(ticket.grantedAt);
    if (ticket.isAnswered || assessment.isOverdue) this.learn(ticket, assessment, duration, now);
    const hasWaiters = client.hasWaiters || (kind.hasWaiters && !kind.isInDoubt);
    if (hasWaiters) client.hasWaiters = kind.hasWaiters = false;
    return hasWaiters;
  }

  /** A stream that has begun is no hang, however long it runs. Returns as `finished` does. */
  streamStarted(assessment: Assessment, now: number): boolean {
    const { client, kind } = assessment;
    if (assessment.isUntried) client.untried--;
    assessment.isUntried = false;
    kind.answered(KIND_WINDOW, now);
    return client.hasWaiters || kind.hasWaiters;
  }

  /** It has been refused, or has joined a long line, so its share is overloaded for now. */
  pressed(ticket: Ticket, now: number): void {
    this.standings.pressed(ticket, now + Math.max(SECOND / 2, 10 * this.room.ordinary));
  }

  /** Its client has gone before any reply. */
  left(ticket: Ticket, assessment: Assessment, now: number): void {
    const { client } = assessment;
    const after = now - ticket.arrivedAt;
    this.standings.left(ticket, assessment, now);
    if (!client.patience) this.commonPatience.left(after, now);
    (client.patience ??= new Patience(2, 10 * SECOND)).left(after, now);
    this.lastDeparture = { after, at: now };
  }

  /** Whether those who wait tend to leave so soon that the queue is shorter than it looks. */
  mostLeaveWithin(duration: number, now: number): boolean {
    const { after, at } = this.lastDeparture;
    return after < duration && now - at < this.room.ordinary;
  }

  /** From now on, a running ticket counts as work that may take any time. */
  markDoubtful(ticket: Ticket): void {
    if (!this.running.has(ticket) || !this.figures.leavesRoom) return;
    this.room.count(ticket.applicant.lane, ticket.level, -1);
    this.room.count(ticket.applicant.lane, (ticket.level = DOUBTFUL), 1);
  }

  review(now: number): void {
    if (now - this.reviewedAt < REVIEW_EVERY) return;
    this.reviewedAt = now;
    this.room.fade(this.figures.slots, now);
    this.charge = this.chargeFor(this.room.ordinary, 1);
    for (const ticket of this.running) {
      const { assessment } = ticket;
      if (assessment && !assessment.isOverdue && now - ticket.grantedAt > this.lateAfter(assessment))
        this.markOverdue(ticket, assessment);
    }
  }

  private learn(ticket: Ticket, assessment: Assessment, duration: number, now: number): void {
    const { client, kind } = assessment;
    const isLate = kind.isLate(duration);
    // If others like it were answered meanwhile, then it is this client's requests that are slow.
    const outpaces = (others: Kind | undefined): boolean =>
      others !== undefined && others.isLate(duration) && others.answeredAt > ticket.grantedAt;
    const isOwn = outpaces(kind);
    client.lateRun = isOwn || outpaces(kind.similar) ? client.lateRun + 1 : 0;
    client.ownTime = duration;
    if (!isOwn) kind.learn(duration);
    else if (client.lateRun === 1) kind.learn(lateAfter(kind.time.mean, kind.time.deviation));
    if (!isLate) kind.answered(KIND_WINDOW, now);
    if (isLate || client.lateRun > 0) return;
    client.answered(CLIENT_WINDOW, now);
    this.standings.answered(ticket, assessment, now);
  }

  /** A second look may find that one of its words marks slow work, and then that kind takes the blame. */
  private markOverdue(ticket: Ticket, assessment: Assessment): void {
    const { kinds, kind } = assessment;
    const exact = kinds.find(ticket.applicant.words, this.treeOtherThan(kinds), true);
    assessment.isOverdue = true;
    assessment.kind = exact;
    this.markDoubtful(ticket);
    if (exact === kind) return;
    kind.forget(ticket.grantedAt);
    kind.running--;
    exact.running++;
    if (ticket.grantedAt >= exact.answeredAt) exact.unanswered++;
  }

  /** What it already has running is as doubtful as what it would send next. */
  private doubt(progress: Progress): number {
    for (const ticket of progress.hasWaiters ? [] : this.running) {
      const { kind, client } = ticket.assessment ?? {};
      if ((kind === progress || client === progress) && ticket.grantedAt >= progress.answeredAt)
        this.markDoubtful(ticket);
    }
    progress.hasWaiters = true;
    return DOUBTFUL;
  }

  /** Whether its client is expected to leave before a reply could come, and has not yet shown otherwise. */
  private isTooLate({ arrivedAt, maxWait }: Ticket, assessment: Assessment, now: number): boolean {
    const own = assessment.client.patience;
    const patience = own?.endsBy(now) === undefined ? this.commonPatience : own;
    const endsBy = patience.endsBy(now);
    if (endsBy === undefined || now - arrivedAt > endsBy) return false;
    const lastStart = patience.lastStartFor(this.expectedOf(assessment) + 2.5 * assessment.kind.time.deviation);
    // What others do must never cost a patient client its whole wait.
    if (patience !== own && (lastStart < 0 || endsBy >= maxWait)) return false;
    return now - arrivedAt > lastStart;
  }

  private expectedOf({ client, kind }: Assessment): number {
    const expected = kind.expected ?? this.room.ordinary;
    return client.lateRun >= 2 ? Math.max(expected, client.ownTime) : expected;
  }

  private lateAfter({ expected, kind }: Assessment): number {
    return lateAfter(expected, kind.time.deviation);
  }

  private treeOtherThan(kinds: KindTree): KindTree {
    return kinds === this.regularKinds ? this.otherKinds : this.regularKinds;
  }
}
