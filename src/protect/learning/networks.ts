import { SECOND } from '../../util/units.js';
import { STANDINGS, type Assessment, type Standing } from './assessment.js';
import { afterAsking, FORGIVEN_IN } from './debt.js';
import { hashOf, Table } from './table.js';

/** A crowd has more than this many clients in this long, and its light ones together ask for more than this share. */
const [MANY, WITHIN] = [32, 10 * SECOND];
const SHARE: Record<Standing, number> = { regular: 1 / 2, returning: 1 / 3, stranger: 1 / 16 };
const BURST = 250;
const MOST_NETWORKS = 2 ** 16;

/** Tells which networks are crowds. Each standing is counted apart, so that a scraper does not taint its neighbours. */
export class Networks {
  /** When each will have paid for its clients, and for what they have asked. */
  private readonly table = new Table(2, MOST_NETWORKS);

  /** Counts a request, and returns whether its network is a crowd. */
  asked(network: string, { client, standing }: Assessment, charge: number, now: number): boolean {
    const { table } = this;
    const countedAs = STANDINGS.indexOf(standing);
    const hash = hashOf(network, countedAs << 16);
    const found = table.find(hash, now);
    let clientsDueAt = found < 0 ? now : table.cells[found]!;
    const loadDueAt = afterAsking(found < 0 ? now : table.cells[found + 1]!, charge / SHARE[standing], BURST, now);
    if (now - client.countedAt > WITHIN || client.countedAs !== countedAs) {
      client.countedAt = now;
      client.countedAs = countedAs;
      clientsDueAt = afterAsking(clientsDueAt, WITHIN / MANY, 2 * WITHIN - FORGIVEN_IN, now);
    }
    const start = table.put(hash, Math.max(clientsDueAt, loadDueAt), now);
    table.cells[start] = clientsDueAt;
    table.cells[start + 1] = loadDueAt;
    return clientsDueAt - now > WITHIN && loadDueAt - now > BURST;
  }
}
