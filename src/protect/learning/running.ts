import { Bag } from '../../util/collections/bag.js';
import { DOUBTFUL, levelOf } from '../queue/levels.js';
import type { Ticket } from '../queue/ticket.js';
import type { Room } from '../room.js';
import type { Assessment } from './assessment.js';
import { CLIENT_WINDOW } from './clients.js';
import { KIND_WINDOW, lateAfter, type Kind } from './kind.js';
import type { Progress } from './progress.js';

/** The requests that hold slots. It keeps their kinds', their clients' and the room's counts, and learns from each. */
export class Running {
  /** When the oldest request was sent that was trusted to be quick and is now overdue. */
  troubledSince = -Infinity;
  /** How many are known not to end soon, unlike those that are only in doubt. */
  stuck = 0;
  private readonly bag = new Bag<Ticket>();

  constructor(private readonly room: Room) {}

  get tickets(): Ticket[] {
    return this.bag.items.filter((ticket) => ticket !== undefined);
  }

  /** About the longest that a request may take, of those that run and those that have lately come. */
  get longest(): number {
    const isUnknown = ({ assessment, isTransfer }: Ticket): boolean =>
      isTransfer || assessment!.isOverdue || assessment!.kind.expected === undefined;
    return this.tickets.some(isUnknown) ? Infinity : 2 ** this.room.load.ownHighestLevel;
  }

  start(ticket: Ticket, assessment: Assessment): void {
    const { client, kind, expected, isOnTrial } = assessment;
    // A request that is known or suspected to be slow says nothing of its client by going unanswered.
    assessment.isOnClient = !kind.isInDoubt && !isOnTrial && levelOf(expected) < this.room.slowLevel;
    assessment.isUntried = kind.answeredAt === -Infinity;
    if (assessment.isOnClient) client.unanswered++;
    if (assessment.isUntried) client.untried++;
    kind.unanswered++;
    client.running++;
    kind.running++;
    if (isOnTrial) ticket.level = DOUBTFUL;
    assessment.wasTrusted = ticket.level < DOUBTFUL;
    assessment.place = this.bag.add(ticket);
    if (ticket.isTransfer || levelOf(expected) >= this.room.slowLevel) this.markStuck(assessment);
    this.room.count(ticket.applicant.lane, ticket.level, 1);
  }

  /** A stream that has begun is no hang, however long it runs. */
  streamStarted(assessment: Assessment, now: number): void {
    if (assessment.isUntried) assessment.client.untried--;
    assessment.isUntried = false;
    assessment.kind.answered(KIND_WINDOW, now);
  }

  /** Returns whether it was answered in good time, for its kind and for its client. */
  finish(ticket: Ticket, assessment: Assessment, now: number): boolean {
    const { client, kind } = assessment;
    this.bag.remove(assessment.place);
    if (assessment.isStuck) this.stuck--;
    this.room.count(ticket.applicant.lane, ticket.level, -1);
    if (assessment.isUntried) client.untried--;
    client.running--;
    kind.running--;
    const isTimely = (ticket.isAnswered || assessment.isOverdue) && this.learn(ticket, assessment, now);
    kind.forget(ticket.grantedAt);
    if (assessment.isOnClient) client.forget(ticket.grantedAt);
    return isTimely;
  }

  /** From now on, it counts as work that may take any time. */
  markDoubtful(ticket: Ticket): void {
    if (ticket.state !== 'holding') return;
    this.room.count(ticket.applicant.lane, ticket.level, -1);
    this.room.count(ticket.applicant.lane, (ticket.level = DOUBTFUL), 1);
  }

  /** What a kind or a client in doubt has running is as doubtful as what it would send next. */
  doubt(progress: Progress): void {
    for (const ticket of progress.hasWaiters ? [] : this.tickets) {
      const { kind, client } = ticket.assessment!;
      const isItsOwn = kind === progress || client === progress;
      if (isItsOwn && ticket.grantedAt >= progress.answeredAt) this.markDoubtful(ticket);
    }
    progress.hasWaiters = true;
  }

  findOverdue(now: number): void {
    let oldest = Infinity;
    for (const ticket of this.tickets) {
      const assessment = ticket.assessment!;
      const { isOverdue, expected, kind } = assessment;
      if (!isOverdue && now - ticket.grantedAt > lateAfter(expected, kind.time.deviation))
        this.markOverdue(ticket, assessment);
      if (assessment.isOverdue && assessment.wasTrusted) oldest = Math.min(oldest, ticket.grantedAt);
    }
    this.troubledSince = oldest < Infinity ? oldest : -Infinity;
  }

  private markStuck(assessment: Assessment): void {
    if (!assessment.isStuck) this.stuck++;
    assessment.isStuck = true;
  }

  private learn({ grantedAt }: Ticket, { client, kind }: Assessment, now: number): boolean {
    const duration = now - grantedAt;
    const isLate = kind.isLate(duration);
    const isOwn = isOutpacedBy(kind, grantedAt, duration);
    client.lateRun = isOwn || isOutpacedBy(kind.similar, grantedAt, duration) ? client.lateRun + 1 : 0;
    client.ownTime = duration;
    if (!isOwn) kind.learn(duration);
    else if (client.lateRun === 1) kind.learn(lateAfter(kind.time.mean, kind.time.deviation));
    if (!isLate) kind.answered(KIND_WINDOW, now);
    if (isLate || client.lateRun > 0) return false;
    client.answered(CLIENT_WINDOW, now);
    return true;
  }

  /** A second look may find that one of its words marks slow work, and then that kind takes the blame. */
  private markOverdue(ticket: Ticket, assessment: Assessment): void {
    const { kinds, kind } = assessment;
    const exact = kinds.find(ticket.applicant.words, true);
    assessment.isOverdue = true;
    this.markStuck(assessment);
    assessment.kind = exact;
    this.markDoubtful(ticket);
    if (exact === kind) return;
    kind.forget(ticket.grantedAt);
    kind.running--;
    exact.running++;
    if (ticket.grantedAt >= exact.answeredAt) exact.unanswered++;
  }
}

/** If others like a late request were answered meanwhile, then it is its client's requests that are slow. */
function isOutpacedBy(others: Kind | undefined, grantedAt: number, duration: number): boolean {
  return others !== undefined && others.answeredAt > grantedAt && others.isLate(duration);
}
