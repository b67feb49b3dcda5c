// The network between the gateways and Redis. It runs as a child, so that the load does not hold up its timers.
import { DISTANCES } from '../../test/support/fleet.js';
import { startRelay } from '../../test/support/relay.js';

const [port, distance] = process.argv.slice(2);
process.send((await startRelay(Number(port), DISTANCES[distance])).url);
process.on('disconnect', () => process.exit());
