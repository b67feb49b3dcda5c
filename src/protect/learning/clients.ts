import { Bag } from '../../util/collections/bag.js';
import { DAY, HOUR } from '../../util/units.js';
import type { Ticket } from '../queue/ticket.js';
import { Progress } from './progress.js';
import { hashOf, Table } from './table.js';

export const CLIENT_WINDOW = 3;
const MOST_CLIENTS = 2 ** 18;
/** Regulars are kept for a day in up to this much of the table, so that there is always a row for anyone else. */
const KEPT_SHARE = 3 / 4;
const CELLS = 13;

/** What one upstream knows of one client. Each field that `save` leaves out matters only while it has tickets. */
export class Client extends Progress {
  regularSince = Infinity;
  /** How many answers it has had as a regular. An address that is seen once is not worth keeping for a day. */
  regularAnswers = 0;
  /** Since when it has been asking lightly, and how many requests that has been. */
  lightSince: number;
  lightRequests = 0;
  /** When it will have paid for what it has asked: at a light client's rate, and at a flooder's. */
  lightDueAt = 0;
  floodDueAt = 0;
  servedAt = -Infinity;
  /** When it was last counted among its network's clients, and with what standing. */
  countedAt = -Infinity;
  countedAs = -1;
  /** How many of its requests in a row were late while others of their kind were not, and how long the last took. */
  lateRun = 0;
  ownTime = 0;
  /** Its running requests of kinds that had never been answered. */
  untried = 0;
  waiting = 0;
  seenAt: number;
  /** Kept by Clients. */
  place = -1;
  /** Its tickets that wait among those of light clients. */
  inLightLine: Ticket[] | undefined;

  constructor(
    readonly key: string,
    readonly hash: number,
    now: number,
  ) {
    super(CLIENT_WINDOW);
    this.lightSince = this.seenAt = now;
  }

  get isRegular(): boolean {
    return this.regularSince < Infinity;
  }

  save(cells: Float64Array, i: number): void {
    cells[i++] = this.regularSince;
    cells[i++] = this.regularAnswers;
    cells[i++] = this.lightSince;
    cells[i++] = this.lightRequests;
    cells[i++] = this.lightDueAt;
    cells[i++] = this.floodDueAt;
    cells[i++] = this.servedAt;
    cells[i++] = this.countedAt;
    cells[i++] = this.countedAs;
    cells[i++] = this.lateRun;
    cells[i++] = this.ownTime;
    cells[i++] = this.answeredAt;
    cells[i] = this.window;
  }

  load(cells: Float64Array, i: number): void {
    this.regularSince = cells[i++]!;
    this.regularAnswers = cells[i++]! | 0;
    this.lightSince = cells[i++]!;
    this.lightRequests = cells[i++]! | 0;
    this.lightDueAt = cells[i++]!;
    this.floodDueAt = cells[i++]!;
    this.servedAt = cells[i++]!;
    this.countedAt = cells[i++]!;
    this.countedAs = cells[i++]! | 0;
    this.lateRun = cells[i++]! | 0;
    this.ownTime = cells[i++]!;
    this.answeredAt = cells[i++]!;
    this.window = cells[i]!;
  }
}

/**
 * The clients of one upstream: as objects while they have tickets, and as rows of a table between. Anyone is remembered
 * for an hour, and a regular for a day. A new client takes the row that expires first, so never a kept regular's.
 */
export class Clients {
  private readonly active = new Bag<Client>();
  /** A row's first cell is its client's place in `active`, or -1. */
  private readonly table = new Table(1 + CELLS, MOST_CLIENTS);

  /** The result is good until it is put away, which never happens while it has a ticket that waits or runs. */
  get(key: string, now: number): Client {
    const { table, active } = this;
    const hash = hashOf(key);
    const found = table.find(hash, now);
    const place = found < 0 ? -1 : table.cells[found]!;
    let client = place < 0 ? undefined : active.items[place];
    if (client?.hash !== hash) {
      client = new Client(key, hash, now);
      if (found >= 0) client.load(table.cells, found + 1);
      const start = found >= 0 ? found : table.put(hash, now + HOUR, now);
      table.cells[start] = client.place = active.add(client);
      if (found < 0) client.save(table.cells, start + 1);
    }
    client.seenAt = now;
    return client;
  }

  putAwayIfIdle(client: Client, now: number): void {
    const { table } = this;
    const { hash, place, seenAt } = client;
    if (place < 0 || client.running + client.waiting > 0) return;
    const isKept = client.isRegular && client.regularAnswers > 0 && table.mayOutlast(hash, now + HOUR, KEPT_SHARE);
    const start = table.put(hash, seenAt + (isKept ? DAY + HOUR : HOUR), now);
    table.cells[start] = client.place = -1;
    client.save(table.cells, start + 1);
    this.active.remove(place);
  }

  putAwayIdle(now: number): void {
    for (const client of this.active.items) if (client) this.putAwayIfIdle(client, now);
  }
}
