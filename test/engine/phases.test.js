// A request moves through its phases once, whatever order its events come in.
import { setImmediate as turn } from 'node:timers/promises';
import t from 'tap';
import { protecting, Simulation } from '../support/simulation.js';

t.test('a request whose client leaves while the store decides is refunded', async (t) => {
  for (const limits of [{ rate: '1/h' }, { algorithm: 'concurrency', max: 1 }]) {
    const simulation = new Simulation({ routes: [{ limits }] });
    const { store } = simulation;
    const take = store.take.bind(store);
    store.take = async (charges) => take(charges);
    simulation.send().leave();
    await turn();
    const next = simulation.send();
    await turn();
    t.same(simulation.sent, [next]);
  }
});

t.test('a body that is reported at once, or twice, is forwarded once', async (t) => {
  const simulation = new Simulation(protecting({ concurrency: 2 }), 10);
  const [atOnce, twice] = [simulation.send({ body: 'large' }), simulation.send({ body: 'pending' })];
  for (const request of [atOnce, twice, twice]) request.bodyRead(true);
  simulation.advance(100);
  t.same(simulation.sent, [atOnce, twice]);
  t.same([atOnce.context.phase, twice.context.phase], ['finished', 'finished']);
});
