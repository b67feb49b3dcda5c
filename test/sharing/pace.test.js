// The pace of a shared upstream.
import t from 'tap';
import { DISTANCES, excessOver, Fleet } from '../support/fleet.js';
import { randomFrom } from '../support/random.js';
import { client, protecting } from '../support/simulation.js';

const fleetOf = (protect, options, more) => new Fleet(protecting(protect, more), 0, options);

t.test('the pace holds for all together', async (t) => {
  for (const perSecond of [0.2, 5, 200, 3000]) {
    for (const burst of [1, 2, 50]) {
      const fleet = fleetOf({ rate: `${5 * perSecond}/5s`, burst, max_wait: '10s' }, { delay: 5 });
      const duration = 100_000 / perSecond + 2000;
      fleet.gateways.forEach((_, gateway) =>
        fleet.stream(perSecond * (gateway + 1), duration, { gateway }, gateway + 1),
      );
      fleet.advance(duration);
      t.ok(fleet.sent.length > (0.97 * perSecond * duration) / 1000, `${fleet.sent.length} at ${perSecond}/s`);
      t.ok(excessOver(perSecond, burst, fleet.sent) <= 0, `with a burst of ${burst}`);
    }
  }
});

t.test('20/s under jitter, and 200/s while the delay grows', async (t) => {
  const jittery = fleetOf({ rate: '20/s', max_wait: '1s' }, { delay: DISTANCES['1 to 20 ms'] });
  jittery.stream(60, 20_000, {}, 1);
  jittery.advance(20_000);
  t.ok(jittery.sent.length >= 19 * 20, `${jittery.sent.length}`);

  let delay = 0;
  const growing = fleetOf({ rate: '200/s', max_wait: '1s' }, { delay: () => delay });
  growing.stream(600, 15_000, {}, 1);
  for (; delay < 20; delay += 5) growing.advance(1000);
  growing.advance(11_000);
  t.ok(growing.sent.length >= 190 * 15, `${growing.sent.length}`);
  t.ok(excessOver(200, 1, growing.sent) <= 0);
});

t.test('costs of 1 and 20 never exceed the pace', async (t) => {
  const routes = [{}, { path: '/costly', cost: 20 }];
  const random = randomFrom(1);
  const costly = { url: '/costly', cost: 20, from: client(2) };
  const mixes = {
    'by client': (fleet) => (fleet.stream(600, 20_000, {}, 1), fleet.stream(40, 20_000, costly, 2)),
    'by gateway': (fleet) => (
      fleet.stream(600, 20_000, { gateway: 0 }, 1),
      fleet.stream(40, 20_000, { ...costly, gateway: 1 }, 2)
    ),
    'at random': (fleet) => fleet.stream(100, 20_000, () => (random() < 0.5 ? {} : { ...costly, from: client(1) }), 1),
    'seldom costly': (fleet) =>
      fleet.stream(500, 20_000, () => (random() < 0.95 ? {} : { ...costly, from: client(1) }), 1),
  };
  for (const [name, mix] of Object.entries(mixes)) {
    const fleet = fleetOf({ rate: '400/s', max_wait: '1s' }, { delay: 5 }, { routes });
    mix(fleet);
    fleet.advance(20_000);
    const spent = (cost) => cost * fleet.sent.filter((request) => (request.cost ?? 1) === cost).length;
    t.ok(excessOver(400, 1, fleet.sent) <= 0, name);
    t.ok(spent(1) + spent(20) > 0.8 * 8000 && spent(20) > 2000, `${spent(1)} and ${spent(20)} of 8000`);
  }
});

t.test('one gateway can have the whole burst, for one or two round trips', async (t) => {
  const fleet = fleetOf({ rate: '1/s', burst: 50, max_wait: '200ms' }, { delay: 5 });
  const requests = fleet.sendMany(60, { gateway: 1 });
  fleet.advance(30);
  t.equal(fleet.sent.length, 50);
  fleet.advance(300);
  t.equal(requests.filter(({ status }) => status === 503).length, 10);
});

t.test('a request on an idle upstream waits for about one round trip, even if it may not wait', async (t) => {
  for (const bound of [{}, { queue: 0 }, { max_wait: '0s' }]) {
    const fleet = fleetOf({ rate: '1/s', ...bound }, { delay: 20 });
    fleet.advance(20_000);
    for (let n = 0; n < 5; n++) (fleet.send(), fleet.advance(1500));
    t.ok(
      fleet.requests.every(({ sentAt, arrivedAt }) => sentAt - arrivedAt < 45),
      JSON.stringify(bound),
    );
  }
});

t.test('a request that cannot have its turn in time is refused at once', async (t) => {
  const fleet = fleetOf({ rate: '1/min', max_wait: '5s' });
  fleet.send({ gateway: 0 });
  fleet.advance(100);
  t.match(fleet.send({ gateway: 1 }), { status: 503, headers: { 'retry-after': '60' } });
});

t.test('a turn that is missed, or whose client has left, is not lost', async (t) => {
  const fleet = fleetOf({ rate: '1/min', max_wait: '5s' }, { delay: 5 });
  fleet.send({ gateway: 0 }).leave();
  fleet.advance(100);
  const request = fleet.send({ gateway: 1 });
  fleet.advance(7);
  fleet.clock.stall(30);
  fleet.advance(100);
  t.equal(request.status, 200);
});

t.test('a new pace applies at once', async (t) => {
  const fleet = fleetOf({ rate: '1/min' });
  fleet.send({ gateway: 0 });
  fleet.advance(100);
  fleet.gateways[0].reload(protecting({ rate: '10/s' }));
  fleet.advance(10);
  const next = fleet.send({ gateway: 0 });
  fleet.advance(200);
  t.equal(next.status, 200);
});
