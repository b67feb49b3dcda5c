// A fleet beside one process, under twice the load that the upstream takes.
import t from 'tap';
import { BALANCERS, DISTANCES, excessOver, Fleet, varying } from '../support/fleet.js';
import { play, TROUBLES } from '../support/overloads.js';
import { randomFrom } from '../support/random.js';
import { client, protecting, Simulation } from '../support/simulation.js';

const WARM_UP = 2000;
const place = (settings, fleet) => (service) =>
  fleet ? new Fleet(settings, service, fleet) : new Simulation(settings, service);

const UPSTREAMS = {
  '8 slots, 5 ms': { protect: { concurrency: 8 }, time: 5, perSecond: 1600, length: 3000 },
  '8 slots, 500 ms': { protect: { concurrency: 8 }, time: 500, perSecond: 16, length: 30_000 },
  '1000/s, 5 ms': { protect: { rate: '1000/s' }, time: 5, perSecond: 1000, length: 2000 },
  '20/s, 500 ms': { protect: { rate: '20/s' }, time: 500, perSecond: 20, length: 20_000 },
};

function overload({ protect, time, perSecond, length }, clients, fleet) {
  const world = varying(time, place(protecting({ ...protect, max_wait: time > 5 ? '2s' : '1s' }), fleet));
  const random = randomFrom(3);
  world.stream(2 * perSecond, WARM_UP + length, () => ({ from: client(1 + Math.floor(random() * clients)) }), 7);
  world.advance(WARM_UP);
  const [sentBefore, callsBefore] = [world.sent.length, world.calls];
  world.advance(length);
  return { world, sent: world.sent.slice(sentBefore), calls: world.calls - callsBefore };
}

for (const [name, upstream] of Object.entries(UPSTREAMS)) {
  t.test(`${name}: a fleet sends 0.9 of what one process does, and never more than it may`, async (t) => {
    const alone = overload(upstream, 7).sent.length;
    for (const [i, [distance, delay]] of Object.entries(DISTANCES).entries()) {
      for (const [j, [spread, balancer]] of Object.entries(BALANCERS).entries()) {
        // The fleet's size alternates, so that each size meets each distance and each balancer.
        const size = (i + j) % 2 === 0 ? 2 : 6;
        const clients = size === 2 || spread === 'even' ? 7 : 5000;
        const { world, sent, calls } = overload(upstream, clients, { size, delay, balancer });
        const heartbeats = (size * upstream.length) / 1000;
        const what = `${size} gateways, ${distance}, ${spread}`;
        t.ok(sent.length >= 0.9 * alone, `${what}: ${sent.length} of ${alone}`);
        if (upstream.perSecond >= 1000) t.ok(sent.length >= 20 * (calls + heartbeats), `${what}: ${calls} calls`);
        // Under jitter, the gateways' readings of the coordinator's clock differ by part of that.
        const slack = typeof delay === 'number' ? 5 : 5 + 19;
        if (upstream.protect.rate) t.ok(excessOver(upstream.perSecond, 1, world.sent, slack) <= 0, `${what}: the pace`);
        else t.equal(world.mostInService, 8, what);
      }
    }
  });
}

const CROWDS = { 'a flood': [40, 1, 600], 'a flood on a slow service': [120, 1, 600], 'a crowd': [120, 12, 25] };

t.test('users are served through a round-robin balancer', async (t) => {
  for (const [size, delay] of [
    [2, 20],
    [3, 1],
    [6, DISTANCES['1 to 20 ms']],
  ]) {
    for (const [name, [time, count, perSecond]] of Object.entries(CROWDS)) {
      const fleet = varying(time, place(protecting({ concurrency: 8, max_wait: '1s' }), { size, delay }));
      for (let n = 0; n < 20; n++) fleet.stream(1, 10_000, { from: client(n + 1), isUser: true }, n + 1);
      for (let n = 0; n < count; n++) fleet.stream(perSecond, 10_000, { from: client(n + 100) }, n + 100);
      fleet.advance(13_000);
      const users = fleet.requests.filter(({ isUser }) => isUser);
      const served = users.filter(({ status }) => status === 200).length / users.length;
      t.ok(served >= 0.97, `${name}, ${size} gateways: ${served}`);
    }
    for (const [name, trouble] of Object.entries(TROUBLES)) {
      const { served, mostInService } = play(trouble, { slots: 8, time: 40, fleet: { size, delay } });
      t.ok(served >= 0.97 && mostInService <= 8, `${name}, ${size} gateways: ${served}`);
    }
  }
});
