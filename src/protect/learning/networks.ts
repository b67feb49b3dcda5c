import { Recent } from '../../util/collections/recent.js';
import { SECOND } from '../../util/units.js';
import type { Assessment, Standing } from './assessment.js';
import { afterAsking } from './debt.js';

/** A crowd has more than this many clients in this long, and its light ones together ask for more than this share. */
const [MANY, WITHIN] = [32, 10 * SECOND];
const SHARE: Record<Standing, number> = { regular: 1 / 2, returning: 1 / 3, stranger: 1 / 16 };
const BURST = 250;

/** When a network will have paid for its clients, and for what they have asked. */
interface Network {
  clientsDueAt: number;
  loadDueAt: number;
}

/** Tells which networks are crowds. Each standing is counted apart, so that a scraper does not taint its neighbours. */
export class Networks {
  private readonly byStanding: Record<Standing, Recent<Network>> = {
    regular: new Recent(2 * WITHIN),
    returning: new Recent(2 * WITHIN),
    stranger: new Recent(2 * WITHIN),
  };

  /** Counts a request, and returns whether its network is a crowd. */
  asked(key: string, { client, standing }: Assessment, charge: number, now: number): boolean {
    const networks = this.byStanding[standing];
    let network = networks.renew(key, now);
    if (!network) networks.set(key, (network = { clientsDueAt: now, loadDueAt: now }));
    if (now - client.countedAt > WITHIN || client.countedAs !== standing) {
      [client.countedAt, client.countedAs] = [now, standing];
      network.clientsDueAt = afterAsking(network.clientsDueAt, WITHIN / MANY, 2 * WITHIN, now);
    }
    network.loadDueAt = afterAsking(network.loadDueAt, charge / SHARE[standing], BURST, now);
    return network.clientsDueAt - now > WITHIN && network.loadDueAt - now > BURST;
  }
}
