import type { Protection } from '../../config/schema/upstreams.js';
import { SECOND } from '../../util/units.js';
import { intervalOf } from '../capacity/pacer.js';
import { DOUBTFUL, levelOf, SET_ASIDE } from '../queue/levels.js';
import type { Ticket } from '../queue/ticket.js';
import { leastRoom, Room } from '../room.js';
import type { Assessment } from './assessment.js';
import { Company } from './company.js';
import { Departures } from './departures.js';
import type { Kind } from './kind.js';
import { KindTree } from './kind-tree.js';
import { Running } from './running.js';
import { EVERYONE, Standings } from './standings.js';

/** What changes with time alone is brought up to date this often. */
const REVIEW_EVERY = 20;

/** What is known of the upstream. */
class Figures {
  /** Infinity if only the pace is bounded. */
  slots = Infinity;
  /** As for Room's `openLevel`. */
  mostSlow = Infinity;
  interval = 0;
  /** How many processes share the slots. */
  processes = 1;
  /** False for `fair_by: global`, where nothing that is learnt changes the order. */
  isFair = true;
  leavesRoom = false;
}

/** Learns from each request at a gate, and tells the gate what to expect of the next. */
export class Assessor {
  readonly figures = new Figures();
  readonly room = new Room();
  /** The charge of an ordinary request. */
  charge = 1;
  readonly standings = new Standings(this);
  readonly running = new Running(this.room);
  readonly departures = new Departures();
  /** Apart, so that strangers can neither fill the regulars' tree nor cast doubt on a kind in it. */
  private readonly regularKinds = new KindTree();
  private readonly otherKinds = new KindTree(this.regularKinds);
  private readonly clients = new Company<number>();
  private readonly kinds = new Company<Kind>();
  private reviewedAt = -Infinity;

  configure({ rate, concurrency, fair_by }: Protection, leavesRoom: boolean): void {
    const { figures } = this;
    figures.interval = intervalOf(rate);
    figures.isFair = fair_by.some(({ source }) => source !== 'global');
    figures.leavesRoom = leavesRoom && figures.isFair && concurrency !== undefined;
    this.reviewedAt = -Infinity;
  }

  /** Whether there is anyone to leave room for. A lone client is given all the slots, whatever it asks. */
  get leavesRoom(): boolean {
    const { leavesRoom, processes } = this.figures;
    return leavesRoom && (processes > 1 || this.clients.areSeveral(this.reviewedAt));
  }

  /** Sets a new ticket's assessment, groups and charge. It is counted only the first time. */
  assess(ticket: Ticket, now: number): Assessment {
    const { applicant, assessment: earlier } = ticket;
    const { standings, figures } = this;
    ticket.arrivedAt = now;
    if (earlier) return Object.assign(earlier, { client: standings.clients.get(earlier.client.key, now) });
    const client = standings.clientOf(applicant, now);
    const standing = standings.standingOf(client, applicant);
    const kinds = standing === 'regular' ? this.regularKinds : this.otherKinds;
    const kind = kinds.find(applicant.words);
    const assessment: Assessment = (ticket.assessment = {
      client,
      standing,
      isFlooding: false,
      crowd: undefined,
      kinds,
      kind,
      expected: 0,
      isCounted: false,
      isOnTrial: false,
      isUntried: false,
      isOnClient: false,
      wasTrusted: false,
      isOverdue: false,
      isStuck: false,
      place: -1,
    });
    this.expect(ticket, assessment);
    standings.asked(ticket, assessment, now);
    this.countDemand(ticket, assessment, now);
    if (!figures.isFair) ticket.groups = EVERYONE;
    // A visitor's place is that of its first arrival, until it has been served.
    const since = standing === 'returning' ? applicant.visitor?.since : undefined;
    ticket.seniority = since !== undefined && client.servedAt < since ? since : now;
    this.clients.asked(client.hash, now);
    this.kinds.asked(kind, now);
    return assessment;
  }

  kindOf(words: readonly number[], isOfRegulars: boolean): Kind {
    return (isOfRegulars ? this.regularKinds : this.otherKinds).find(words);
  }

  /** The level that a ticket is likely to get, from its kind alone. */
  foresee({ applicant }: Ticket): number {
    if (!this.figures.leavesRoom) return 0;
    const expected = this.regularKinds.peek(applicant.words)?.expected;
    return expected === undefined ? DOUBTFUL : levelOf(expected);
  }

  /** Brings the expected time and the charge up to date. The ticket must not be in the queue. */
  expect(ticket: Ticket, assessment: Assessment): void {
    assessment.expected = this.expectedOf(assessment);
    ticket.charge = this.chargeFor(assessment.expected, ticket.applicant.cost);
  }

  /** Once for each ticket, as soon as it is known how long it will take. */
  countDemand({ applicant }: Ticket, assessment: Assessment, now: number): void {
    if (assessment.isCounted || assessment.kind.expected === undefined || !applicant.needsSlot) return;
    assessment.isCounted = true;
    this.room.asked(applicant.lane, assessment.expected, !assessment.isFlooding, now);
  }

  chargeFor(duration: number, cost: number): number {
    return Math.max(duration / this.figures.slots, cost * this.figures.interval, 1e-3);
  }

  /** The level that a waiting ticket has now. If that sets it aside, `waitedFor` says why. */
  levelOf(ticket: Ticket, assessment: Assessment, now: number): number {
    // While it waited, its words may have earned a kind apart from the one that is in doubt.
    if (ticket.level >= DOUBTFUL) assessment.kind = assessment.kinds.recheck(ticket.applicant.words) ?? assessment.kind;
    const { client, kind } = assessment;
    const { slots, processes, isFair, leavesRoom } = this.figures;
    if (!isFair || !ticket.applicant.needsSlot) return 0;
    const expected = this.expectedOf(assessment);
    const longest = expected + 2.5 * kind.time.deviation;
    if (now > ticket.arrivedAt && this.departures.isTooLate(client.key, ticket, longest, now)) {
      ticket.waitedFor = 'patience';
      return SET_ASIDE;
    }
    if (!leavesRoom) return 0;
    // Until a kind has been answered once, one client cannot fill every slot with it.
    const isUntried = kind.answeredAt === -Infinity && slots > 1;
    // Another kind gets one try beyond that, or one long request would hold up all else that its client asks for.
    const mostUntried = Math.max(1, Math.floor((slots - leastRoom(slots)) / processes)) + Number(kind.running === 0);
    if (isUntried && client.untried >= mostUntried) {
      ticket.waitedFor = 'room';
      client.hasWaiters = kind.hasWaiters = true;
      return SET_ASIDE;
    }
    return ticket.isTransfer || this.isDoubtful(ticket, assessment, now) ? DOUBTFUL : levelOf(expected);
  }

  granted(ticket: Ticket, assessment: Assessment, now: number): void {
    this.standings.granted(ticket, assessment, now);
    this.running.start(ticket, assessment);
  }

  /** Returns whether tickets that were passed over should be looked at again. */
  finished(ticket: Ticket, assessment: Assessment, now: number): boolean {
    const { client, kind } = assessment;
    if (this.running.finish(ticket, assessment, now)) this.standings.answered(ticket, assessment, now);
    const hasWaiters = client.hasWaiters || (kind.hasWaiters && !kind.isInDoubt);
    if (hasWaiters) client.hasWaiters = kind.hasWaiters = false;
    this.standings.clients.putAwayIfIdle(client, now);
    return hasWaiters;
  }

  /** It has been refused, or has joined a long line, so its share is overloaded for now. */
  pressed(ticket: Ticket, now: number): void {
    this.standings.pressed(ticket, now + Math.max(SECOND / 2, 10 * this.room.ordinary));
  }

  refused(ticket: Ticket, assessment: Assessment, now: number): void {
    this.pressed(ticket, now);
    this.standings.unserved(ticket, assessment, now);
  }

  /** Its client has gone before any reply. */
  left(ticket: Ticket, assessment: Assessment, now: number): void {
    this.standings.left(ticket, assessment, now);
    this.departures.left(assessment.client.key, now - ticket.arrivedAt, now);
  }

  review({ limit, mostSlow }: { limit: number; mostSlow: number }, processes: number, now: number): void {
    const { figures } = this;
    figures.slots = limit;
    figures.mostSlow = mostSlow;
    figures.processes = processes;
    if (now - this.reviewedAt < REVIEW_EVERY) return;
    this.standings.clients.putAwayIdle(now);
    this.reviewedAt = now;
    this.room.fade(limit / processes, now);
    this.charge = this.chargeFor(this.room.ordinary, 1);
    this.running.findOverdue(now);
  }

  private isDoubtful(ticket: Ticket, assessment: Assessment, now: number): boolean {
    const { client, kind } = assessment;
    // Doubt would only hold up a client or a kind that has nobody else to harm. Other processes may have someone.
    const isShared = this.figures.processes > 1;
    const hasOtherClients = isShared || this.clients.hasOtherThan(client.hash, now);
    const hasOtherKinds = isShared || (hasOtherClients && this.kinds.hasOtherThan(kind, now));
    const isKindInDoubt = hasOtherKinds && kind.isInDoubtAt(now);
    const inDoubt = isKindInDoubt ? kind : hasOtherClients && client.isInDoubt ? client : undefined;
    assessment.isOnTrial = hasOtherKinds && !this.isTrusted(ticket, assessment);
    if (inDoubt) this.running.doubt(inDoubt);
    else if (assessment.isOnTrial && !this.mayGoOnTrial(ticket, assessment, now)) kind.hasWaiters = true;
    else return false;
    return true;
  }

  /** Endpoints often hang together. So once a trusted one has, every kind must show again that it is answered. */
  private isTrusted({ applicant }: Ticket, { kind, kinds }: Assessment): boolean {
    const { troubledSince } = this.running;
    if (kind.isVouchedSince(troubledSince)) return true;
    const broader = kind.isProven && kind.unanswered === 0 ? kinds.broaderThan(kind, applicant.words) : undefined;
    return broader?.isVouchedSince(troubledSince) ?? false;
  }

  /**
   * A kind that is not yet trusted counts as slow work. So that it can earn trust while slow work fills its room, one
   * slot more is lent to a request that has something in its favour: its client's record, or its kind's.
   */
  private mayGoOnTrial({ applicant }: Ticket, { client, kind, kinds }: Assessment, now: number): boolean {
    const { slots, mostSlow } = this.figures;
    if (kind.unanswered === 0 && kind.answeredAt > Math.max(this.running.troubledSince, now - SECOND)) return true;
    const hasRecord = client.answeredAt > -Infinity && client.lateRun === 0;
    const isTimed = kind.expected !== undefined;
    const isPromising = slots > 2 ? hasRecord || isTimed : hasRecord && (isTimed || kinds.hasTimed(applicant.words));
    // One overdue request may be chance, in a kind that has done well before.
    const isUnspoilt = kind.unanswered === 0 || (kind.isProven && this.room.doubtfulRunning <= 1);
    return isPromising && isUnspoilt && this.room.openLevel(applicant.lane, slots, mostSlow, 1) === DOUBTFUL;
  }

  private expectedOf({ client, kind }: Assessment): number {
    const expected = kind.expected ?? this.room.ordinary;
    return client.lateRun >= 2 ? Math.max(expected, client.ownTime) : expected;
  }
}
