// What holds when messages are lost, gateways die, and the coordinator is out of reach.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { excessOver, Fleet, varying } from '../support/fleet.js';
import { seeded } from '../support/random.js';
import { client, protecting } from '../support/simulation.js';

const fleetOf = (protect, service, options) => new Fleet(protecting({ max_wait: '1s', ...protect }), service, options);
const flood = (fleet, gateways, perSecond, duration) =>
  gateways.forEach((gateway) => fleet.stream(perSecond, duration, { gateway, from: client(gateway + 1) }, gateway + 1));

/** The most at the service, and how many each gateway sent, in the next stretch of time. */
function watch(fleet, duration) {
  const since = fleet.clock.now();
  fleet.mostInService = fleet.inService;
  fleet.advance(duration);
  const sent = fleet.gateways.map((_, i) => fleet.sentSince(since, ({ gateway }) => gateway === i).length);
  return { most: fleet.mostInService, sent, total: sent.reduce((sum, count) => sum + count) };
}

t.test('when one gateway alone is cut off, the cap holds for 7 s, and after that but for its share', async (t) => {
  for (const [busyBefore, cut] of [
    [[0, 1], 0],
    [[0], 0],
    [[1], 0],
  ]) {
    const fleet = fleetOf({ concurrency: 8 }, 40, { size: 2, delay: 5 });
    flood(fleet, busyBefore, 400, 3000);
    fleet.advance(3000);
    flood(fleet, [0, 1], 400, 30_000);
    fleet.connections[cut].isCut = true;
    t.equal(watch(fleet, 2000).most, 8);
    t.match(watch(fleet, 5000), { most: 8, sent: [500, 500] }, 'each has its share');
    t.equal(watch(fleet, 5000).most, 12);
    fleet.connections[cut].isCut = false;
    fleet.advance(1000);
    t.match(watch(fleet, 2000), { most: 8, total: 400 });
  }
});

t.test('without the coordinator, each goes on at exactly its share, of those that have the upstream', async (t) => {
  const fleet = fleetOf({ concurrency: 7, rate: '300/s' }, 10, { size: 5 });
  for (const gateway of fleet.gateways.slice(3)) gateway.reload({ routes: [{ upstream: 'http://127.0.0.1:1' }] });
  flood(fleet, [0, 1, 2], 400, 20_000);
  fleet.advance(1000);
  for (const connection of fleet.connections) connection.isCut = true;
  t.ok(watch(fleet, 2000).most <= 7);
  const { sent, most } = watch(fleet, 10_000);
  t.ok(sent.slice(0, 3).every((count) => Math.abs(count - 1000) <= 1) && most <= 6, `${sent}`);
  for (const connection of fleet.connections) connection.isCut = false;
  t.ok(watch(fleet, 2000).most <= 7);
  t.ok(watch(fleet, 2000).total >= 594);
});

t.test("killed gateways' slots are back within 2 s, but for their shares, and those within 8 s", async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 40, { size: 6, delay: 5 });
  flood(fleet, [0, 1, 2, 3], 400, 3000);
  fleet.advance(3000);
  for (const gateway of [0, 1, 2, 3]) fleet.kill(gateway);
  flood(fleet, [4, 5], 400, 20_000);
  fleet.advance(2000);
  t.match(watch(fleet, 4000), { most: 4, total: 400 });
  fleet.advance(3100);
  t.ok(watch(fleet, 2000).total > 390);
});

t.test('a slot is kept for as long as its request runs, and 8 s after its gateway dies', async (t) => {
  const fleet = fleetOf({ concurrency: 1, max_wait: '5min' }, 1e6);
  fleet.send({ gateway: 0 });
  fleet.advance(10);
  const waiter = fleet.send({ gateway: 1 });
  fleet.advance(100_000);
  fleet.kill(0);
  fleet.advance(6000);
  t.equal(waiter.sentAt, undefined);
  fleet.advance(3000);
  t.ok(waiter.sentAt);
});

t.test('a gateway that leaves hands its slots on at once', async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 40, { size: 2 });
  fleet.connections[0].leave();
  fleet.kill(0);
  flood(fleet, [1], 400, 2000);
  t.equal(watch(fleet, 200).most, 8);
});

t.test('the cap holds when the coordinator loses its data', async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 40, { delay: 5 });
  flood(fleet, [0, 1, 2], 200, 10_000);
  for (let n = 0; n < 5; n++) (fleet.advance(1300), fleet.ledgers.clear());
  t.equal(fleet.mostInService, 8);
  t.ok(fleet.sent.length > 0.9 * 1300);
});

t.test('gateways that hear no bulletins still share', async (t) => {
  for (const protect of [{ concurrency: 8 }, { rate: '200/s' }]) {
    const fleet = fleetOf(protect, 40);
    for (const connection of fleet.connections) connection.isListening = false;
    flood(fleet, [0, 1, 2], 200, 10_000);
    fleet.advance(2000);
    const { sent, total } = watch(fleet, 8000);
    t.ok(total > 0.9 * 1600 && total <= 1608 && Math.min(...sent) > total / 5, `${sent}`);
  }
});

const mishap = fc.record({
  after: fc.nat(2500),
  gateway: fc.nat(5),
  what: fc.constantFrom('flood', 'flood', 'trickle', 'cut', 'cut all', 'kill', 'deafen', 'lose data'),
  length: fc.integer({ min: 50, max: 4000 }),
});
const world = fc.record({
  size: fc.integer({ min: 2, max: 6 }),
  concurrency: fc.integer({ min: 6, max: 12 }),
  time: fc.constantFrom(10, 40, 300),
  delays: fc.tuple(fc.nat(20), fc.nat(20)),
  loss: fc.constantFrom(0, 0, 0.02, 0.2),
  seed: fc.integer({ min: 1, max: 1000 }),
});

t.test(
  'the cap holds through any delays, losses, deaths and short partitions, and the fleet then recovers',
  async (t) => {
    const holds = ({ size, concurrency, time, delays: [least, spread], loss, seed }, mishaps) => {
      const delay = (random) => least + spread * random();
      const fleet = varying(time, (service) => fleetOf({ concurrency }, service, { size, delay, seed }));
      const capacity = (1000 * concurrency) / time;
      fleet.stream(capacity / 2, 2000, {}, seed);
      fleet.advance(2000);
      fleet.loss = loss;
      for (const { after, what, length, ...rest } of mishaps) {
        const gateway = rest.gateway % size;
        const connections = what === 'cut all' ? fleet.connections : [fleet.connections[gateway]];
        const [field, value] = what === 'deafen' ? ['isListening', false] : ['isCut', true];
        fleet.advance(after);
        if (what === 'flood' || what === 'trickle')
          flood(fleet, [gateway], capacity * (what === 'flood' ? 1.5 : 0.1), length);
        else if (what === 'kill') gateway > 0 && fleet.kill(gateway);
        else if (what === 'lose data') fleet.ledgers.clear();
        else if (fleet.connections.every(({ isUp, isCut, isDead }) => isDead || (isUp && !isCut))) {
          for (const connection of connections) connection[field] = value;
          fleet.clock.after(length, () => connections.forEach((connection) => (connection[field] = !value)));
        }
      }
      fleet.loss = 0;
      fleet.advance(10_000);
      flood(fleet, [0], 2 * capacity, 4000);
      fleet.advance(2000);
      const before = fleet.sent.length;
      fleet.advance(2000);
      assert.ok(fleet.mostInService <= concurrency, `${fleet.mostInService} at the service`);
      assert.ok(fleet.sent.length - before > 0.85 * 2 * capacity, `${fleet.sent.length - before} sent`);
      assert.ok(
        fleet.requests.every(
          ({ status, context, arrivedAt }) => status || !context || arrivedAt > fleet.clock.now() - 2000,
        ),
      );
    };
    t.doesNotThrow(() =>
      fc.assert(fc.property(world, fc.array(mishap, { maxLength: 10, size: 'max' }), holds), seeded(35)),
    );
  },
);

t.test('the pace holds through any steady delays, lost bulletins and deaths', async (t) => {
  const holds = ({ size, delays: [delay], loss, seed }, perSecond, burst, mishaps) => {
    const fleet = fleetOf({ rate: `${perSecond}/s`, burst }, 5, { size, delay, seed });
    fleet.bulletinLoss = loss;
    for (const { after, what, length, ...rest } of mishaps) {
      const gateway = rest.gateway % size;
      fleet.advance(after);
      if (what === 'kill') fleet.kill(gateway);
      else flood(fleet, [gateway], perSecond * (what === 'trickle' ? 0.1 : 1.5), length);
    }
    fleet.advance(5000);
    assert.ok(excessOver(perSecond, burst, fleet.sent) <= 0);
  };
  const figures = [fc.constantFrom(3, 50, 500), fc.constantFrom(1, 3, 40)];
  t.doesNotThrow(() =>
    fc.assert(fc.property(world, ...figures, fc.array(mishap, { maxLength: 8, size: 'max' }), holds), seeded(35)),
  );
});
