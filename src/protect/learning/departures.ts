import { Recent } from '../../util/collections/recent.js';
import { SECOND } from '../../util/units.js';
import type { Ticket } from '../queue/ticket.js';
import { Patience } from './patience.js';

const MEMORY = 10 * SECOND;
const MOST_CLIENTS = 10_000;

/** What is learnt from clients who leave before their reply. */
export class Departures {
  private readonly byClient = new Recent<Patience>(MEMORY, MOST_CLIENTS);
  /** For clients whose own is not known, from the first departures of others. */
  private readonly common = new Patience(4, SECOND / 4);
  private last = { after: Infinity, at: -Infinity };

  left(client: string, after: number, now: number): void {
    const known = this.byClient.get(client, now);
    const patience = known ?? new Patience(2, MEMORY);
    patience.left(after, now);
    this.byClient.set(client, patience);
    if (!known) this.common.left(after, now);
    this.last = { after, at: now };
  }

  /** Whether clients are leaving so soon and so often that the queue is shorter than it looks. */
  areFrequent(within: number, interval: number, now: number): boolean {
    return this.last.after < within && now - this.last.at < interval;
  }

  /** Whether the client is expected to leave before a reply could come, and has not yet shown otherwise. */
  isTooLate(client: string, { arrivedAt, maxWait }: Ticket, duration: number, now: number): boolean {
    if (now - this.last.at > 2 * MEMORY) return false;
    const own = this.byClient.get(client, now);
    const patience = own?.endsBy(now) === undefined ? this.common : own;
    const endsBy = patience.endsBy(now);
    if (endsBy === undefined || now - arrivedAt > endsBy) return false;
    const lastStart = patience.lastStartFor(duration);
    // What others do must never cost a patient client its whole wait.
    if (patience !== own && (lastStart < 0 || endsBy >= maxWait)) return false;
    return now - arrivedAt > lastStart;
  }
}
