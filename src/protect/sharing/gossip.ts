import { SECOND } from '../../util/units.js';
import type { Slots } from '../capacity/slots.js';
import type { Assessor } from '../learning/assessor.js';
import type { Ticket } from '../queue/ticket.js';
import type { Bulletin } from './coordinator.js';
import type { Membership } from './membership.js';
import type { News } from './report.js';
import { SharedClients } from './shared-clients.js';
import { SharedEstimate } from './shared-estimate.js';
import { SharedKinds } from './shared-kinds.js';

/** News alone causes a call at most this often. */
export const NEWS_EVERY = 100;
/** Queueing after this long without any is a new overload. */
const CALM_AFTER = 5 * SECOND;

/** What the processes learn from each other: of clients, of kinds, and of the upstream's capacity. It rides on their calls. */
export class Gossip {
  private readonly clients: SharedClients;
  private readonly kinds: SharedKinds;
  private readonly estimate: SharedEstimate;
  /** When requests began to queue in any process, and when they last did. */
  private queueing = { since: -Infinity, until: -Infinity };

  constructor(
    assessor: Assessor,
    slots: Slots,
    private readonly membership: Membership,
  ) {
    this.clients = new SharedClients(assessor.standings, membership);
    this.kinds = new SharedKinds(assessor);
    this.estimate = new SharedEstimate(slots, membership);
  }

  get hasNews(): boolean {
    return this.clients.hasRegulars || this.kinds.hasNews;
  }

  /** Whether it has something to tell that should not wait for the next renewal. */
  isDue(now: number): boolean {
    const { calledAt, budget, roster } = this.membership;
    const { queueing, estimate } = this;
    if (estimate.hasMoved) return true;
    if (roster.peers.length === 0) return false;
    // As an overload begins, the others must soon hear who is behind it.
    if (queueing.until > calledAt && now - calledAt >= Math.max(NEWS_EVERY, (now - queueing.since) / 2)) return true;
    return budget.allows(now) && ((this.hasNews && now - calledAt >= NEWS_EVERY) || estimate.hasSamples);
  }

  asked({ assessment, charge }: Ticket, now: number): void {
    const isWorthCounting = now - this.queueing.until < SECOND && this.membership.processes > 1;
    if (assessment && isWorthCounting) this.clients.asked(assessment.client.key, charge);
  }

  queued(now: number): void {
    if (now - this.queueing.until > CALM_AFTER) this.queueing.since = now;
    this.queueing.until = now;
  }

  finished(ticket: Ticket): void {
    this.kinds.finished(ticket);
  }

  tell(isQueueing: boolean, now: number): string {
    const news: News = { isQueueing, ...this.clients.tell(now), ...this.kinds.tell(), ...this.estimate.tell() };
    return JSON.stringify(news);
  }

  hear(bulletin: Bulletin, now: number): void {
    const news = JSON.parse(bulletin.news || '{}') as News;
    if (news.isQueueing) this.queued(now);
    this.clients.hear(news, now);
    this.kinds.hear(news, now);
    this.estimate.hear(bulletin, news, now);
  }

  close(): void {
    this.clients.close();
    this.estimate.close();
  }
}
