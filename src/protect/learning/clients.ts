import { Recent } from '../../util/collections/recent.js';
import { DAY, HOUR } from '../../util/units.js';
import type { Ticket } from '../queue/ticket.js';
import type { Standing } from './assessment.js';
import type { Patience } from './patience.js';
import { Progress } from './progress.js';

export const CLIENT_WINDOW = 3;
const MOST_REGULARS = 100_000;

/** What one upstream knows of one client. */
export class Client extends Progress {
  regularSince = Infinity;
  /** Whether it is in the table of regulars. */
  isKept = false;
  /** Since when it has been asking lightly, and how many requests that has been. */
  lightSince: number;
  lightRequests = 0;
  /** When it will have paid for what it has asked: at a light client's rate, and at a flooder's. */
  lightDueAt = 0;
  floodDueAt = 0;
  servedAt = -Infinity;
  /** When it was last counted among its network's clients, and with what standing. */
  countedAt = -Infinity;
  countedAs: Standing | undefined;
  /** Its running requests of kinds that had never been answered. */
  untried = 0;
  /** How many of its requests in a row were late while others of their kind were not, and how long the last took. */
  lateRun = 0;
  ownTime = 0;
  patience: Patience | undefined;
  /** Its tickets that wait among those of light clients. */
  inLightLine: Set<Ticket> | undefined;

  constructor(now: number) {
    super(CLIENT_WINDOW);
    this.lightSince = now;
  }

  get isRegular(): boolean {
    return this.regularSince < Infinity;
  }
}

/**
 * The clients of one upstream. Any crowd can push a client out of `recent`. Nothing but a day's absence removes one from
 * `regulars`: when that is full, new regulars stay in `recent`.
 */
export class Clients {
  private readonly recent = new Recent<Client>(HOUR);
  private readonly regulars = new Recent<Client>(DAY, Infinity);

  find(key: string, now: number): Client | undefined {
    return this.regulars.renew(key, now) ?? this.recent.renew(key, now);
  }

  findOrAdd(key: string, now: number): Client {
    let client = this.find(key, now);
    if (!client) this.recent.set(key, (client = new Client(now)));
    return client;
  }

  /** For a regular that has come back, so that addresses that are seen once never fill the table. */
  keep(key: string, client: Client): void {
    client.isKept = this.regulars.size < MOST_REGULARS;
    if (client.isKept) this.regulars.set(key, client);
  }
}
