// Traffic that is not even: it differs in time, cost or priority, or moves from one gateway to another.
import t from 'tap';
import { Fleet, varying } from '../support/fleet.js';
import { randomFrom } from '../support/random.js';
import { client, protecting } from '../support/simulation.js';

const [WARM_UP, LENGTH] = [3000, 10_000];
const FLEETS = [
  { size: 3, delay: 5 },
  { size: 6, delay: 20 },
];
const routes = [
  {},
  { path: '/high', priority: 'high' },
  { path: '/low', priority: 'low' },
  { path: '/costly', cost: 20 },
];

/** Plays each stream from 300 clients, unless it names one, and returns how each fared after the warm-up. */
function play(protect, time, options, ...streams) {
  const settings = protecting({ max_wait: '1s', ...protect }, { routes });
  const fleet = varying(time, (service) => new Fleet(settings, service, options));
  const since = fleet.clock.now() + WARM_UP;
  streams.forEach(({ perSecond, movesEvery, ...request }, stream) => {
    const random = randomFrom(stream + 3);
    const place = () => movesEvery && { gateway: Math.floor(fleet.clock.now() / movesEvery) % fleet.size };
    const next = () => ({ from: client(1000 * stream + Math.floor(300 * random())), stream, ...place(), ...request });
    fleet.stream(perSecond, WARM_UP + LENGTH, next, stream + 1);
  });
  fleet.advance(WARM_UP + LENGTH + 3000);
  return streams.map((_, stream) => {
    const all = fleet.requests.filter((request) => request.stream === stream && request.arrivedAt > since);
    const waits = all.filter(({ status }) => status === 200).map(({ sentAt, arrivedAt }) => sentAt - arrivedAt);
    return { served: waits.length / all.length, wait: waits.sort((a, b) => a - b)[waits.length >> 1] };
  });
}

for (const options of FLEETS) {
  t.test(`${options.size} gateways, ${options.delay} ms away`, async (t) => {
    t.test('a busy client of quick pages is not taken for a flooder beside slow work', async (t) => {
      const quick = { perSecond: 200, from: client(1), url: '/quick' };
      const [{ served, wait }] = play({ concurrency: 16 }, 5, options, quick, { perSecond: 20, takes: 2000 });
      t.ok(served === 1 && wait < 60, `${served}, ${wait} ms`);
    });

    t.test('a rare costly request does not hold up a half-idle pace', async (t) => {
      const fared = play({ rate: '100/s' }, 5, options, { perSecond: 40 }, { perSecond: 0.5, url: '/costly' });
      t.match(fared, [{ served: 1 }, { served: 1 }]);
    });

    t.test('a low priority keeps no slot while a normal one is refused elsewhere', async (t) => {
      const streams = [
        { perSecond: 200, gateway: 0 },
        { perSecond: 100, gateway: 1, url: '/low' },
      ];
      t.ok(play({ concurrency: 8 }, 50, options, ...streams)[1].served < 0.02);
    });

    t.test('a high priority has its turns promptly beside a low flood', async (t) => {
      const streams = [
        { perSecond: 60, gateway: 0, url: '/high' },
        { perSecond: 300, url: '/low' },
      ];
      const [{ served, wait }] = play({ rate: '100/s' }, 5, options, ...streams);
      t.ok(served === 1 && wait < 15, `${served}, ${wait} ms`);
    });

    t.test('turns and slots follow traffic that moves', async (t) => {
      const [paced] = play({ rate: '200/s' }, 5, options, { perSecond: 400, movesEvery: 1000 });
      t.ok(paced.served > 0.4, `${paced.served} of a possible 0.5`);
      const [{ served, wait }] = play({ concurrency: 16 }, 40, options, { perSecond: 200, movesEvery: 500 });
      t.ok(served === 1 && wait < 100, `${served}, ${wait} ms`);
    });
  });
}

t.test('one long request at a cold start leaves the other slots to quick ones, of its own client too', async (t) => {
  for (const [concurrency, size, clients] of [2, 4].flatMap((slots) => [
    [slots, 1, 1],
    [slots, 2, 1],
    [slots, 2, 4],
  ])) {
    const fleet = new Fleet(protecting({ concurrency }), 20, { size, delay: 0.1, requestsPerCall: 1 });
    fleet.send({ url: '/slow', takes: 12_000 });
    fleet.advance(200);
    const browse = (n) =>
      fleet.send({
        url: '/page',
        from: client(1 + (n % clients)),
        onFinished: () => fleet.clock.after(1, () => browse(n)),
      });
    [0, 1, 2, 3].forEach(browse);
    fleet.advance(11_000);
    const share = fleet.sent.length / ((concurrency - 1) * 550);
    t.ok(share > 0.7, `${concurrency} slots, ${size} processes, ${clients} clients: ${share}`);
  }
});
