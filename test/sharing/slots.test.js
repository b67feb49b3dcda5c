// Who gets the slots of a shared upstream.
import t from 'tap';
import { DISTANCES, Fleet, varying } from '../support/fleet.js';
import { anywhere } from '../support/overloads.js';
import { client, protecting } from '../support/simulation.js';

const fleetOf = (protect, service, options, more) => new Fleet(protecting(protect, more), service, options);
const PRIORITIES = { routes: [{}, { path: '/high', priority: 'high' }, { path: '/low', priority: 'low' }] };
const sentBy = (fleet, since) =>
  fleet.gateways.map((_, i) => fleet.sentSince(since, ({ gateway }) => gateway === i).length);

/** Clients that each send their next request as soon as they have an answer. */
function keepBusy(fleet, count, request) {
  const send = (n) =>
    fleet.send({ from: client(1000 + n), ...request, onFinished: () => fleet.clock.after(1, () => send(n)) });
  for (let n = 0; n < count; n++) send(n);
}

t.test('slots are shared in proportion to waiting clients, and hardly idle', async (t) => {
  for (const concurrency of [1, 8]) {
    const fleet = fleetOf({ concurrency, max_wait: '1s' }, 40);
    [1, 2, 5].forEach((clients, gateway) => {
      for (let n = 10 * gateway; n < 10 * gateway + clients; n++)
        fleet.stream(100, 40_000, { gateway, from: client(n) }, n + 1);
    });
    fleet.advance(40_000);
    const [a, b, c] = sentBy(fleet, 8500);
    t.equal(fleet.mostInService, concurrency);
    t.ok(a + b + c > 0.95 * 800 * concurrency, `${a + b + c} sent`);
    t.ok(Math.abs(b / a - 2) < 0.3 && Math.abs(c / a - 5) < 0.75, `${a}, ${b}, ${c}`);
  }
});

t.test('a gateway that has been quiet gets a slot within three round trips and one service time', async (t) => {
  for (const [size, concurrency, time] of [
    [2, 8, 5],
    [6, 8, 5],
    [6, 8, 500],
    [3, 1, 40],
    [6, 2, 5],
  ]) {
    for (const delay of [1, 5, 20]) {
      const fleet = fleetOf({ concurrency, max_wait: '5s' }, time, { size, delay });
      for (let gateway = 1; gateway < size; gateway++) keepBusy(fleet, 20, { gateway });
      const waits = [];
      for (let n = 0; n < 6; n++) {
        fleet.advance(1777);
        const request = fleet.send({ gateway: 0, from: anywhere(1) });
        fleet.advance(time + 200);
        waits.push(request.sentAt - request.arrivedAt);
      }
      t.ok(
        Math.max(...waits) <= 6 * delay + time,
        `${size} on ${concurrency}, ${time} ms, ${delay} ms: ${waits.map(Math.round)}`,
      );
    }
  }
});

t.test('a slot does not wait on a gateway whose own is stuck', async (t) => {
  const fleet = fleetOf({ concurrency: 2, max_wait: '5s' }, 20, { delay: 5 });
  for (let n = 0; n < 12; n++) (fleet.send({ gateway: n % 2 }), fleet.advance(100));
  for (const stuck of [0, 1]) {
    fleet.send({ gateway: stuck, from: client(2), takes: 3000 });
    fleet.advance(50);
    const request = fleet.send({ gateway: 2 });
    fleet.advance(4000);
    t.ok(request.sentAt - request.arrivedAt < 200, `${request.sentAt - request.arrivedAt}`);
    for (let n = 0; n < 12; n++) (fleet.send({ gateway: n % 2 }), fleet.advance(100));
  }
});

t.test('on an upstream with slots to spare, a request waits for no round trip', async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 20, { delay: 20 });
  for (let n = 0; n < 30; n++) (fleet.send(), fleet.advance(700));
  t.same(new Set(fleet.requests.slice(9).map(({ sentAt, arrivedAt }) => sentAt - arrivedAt)), new Set([0]));
});

t.test('an idle fleet calls seldom, and its first request waits for one round trip', async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 20, { delay: 20 });
  fleet.advance(70_000);
  const { calls } = fleet;
  fleet.advance(120_000);
  t.ok(fleet.calls - calls <= 3 * 4, `${fleet.calls - calls} calls`);
  const request = fleet.send();
  fleet.advance(100);
  t.equal(request.sentAt - request.arrivedAt, 40);
});

t.test('a lone gateway gets everything, until a higher priority waits elsewhere', async (t) => {
  const fleet = fleetOf({ concurrency: 4, max_wait: '1min' }, 100, {}, PRIORITIES);
  for (let n = 0; n < 200; n++) fleet.send({ gateway: 0, from: client(n) });
  fleet.advance(1050);
  t.same(sentBy(fleet, 0), [44, 0, 0]);
  for (let n = 0; n < 20; n++) fleet.send({ gateway: 1, from: client(n), url: '/high' });
  const since = fleet.clock.now();
  fleet.advance(500);
  const [normal, high] = sentBy(fleet, since);
  t.ok(normal <= 6 && high >= 13, `${normal} and ${high}: a few slots go astray while its kind is on trial`);
});

t.test('high priority at one gateway is not refused for 150 low clients at another', async (t) => {
  for (const protect of [{ concurrency: 8 }, { rate: '200/s' }]) {
    for (const [distance, delay] of Object.entries(DISTANCES)) {
      for (const time of [5, 40]) {
        const fleet = fleetOf({ ...protect, max_wait: '1s' }, time, { size: 2, delay }, PRIORITIES);
        keepBusy(fleet, 150, { gateway: 0, url: '/low' });
        fleet.advance(1000);
        fleet.stream(50, 5000, { gateway: 1, url: '/high' }, 1);
        fleet.advance(7000);
        const high = fleet.requests.filter(({ url }) => url === '/high');
        const total = fleet.sentSince(2500).length / 6 / (protect.rate ? 200 : 8000 / time);
        t.same(high.filter(({ status }) => status !== 200).length, 0, `${distance}, ${time} ms`);
        t.ok(
          total > (time === 5 || protect.rate ? 0.75 : 0.5),
          `and the low get all but the room that they leave: ${total}`,
        );
      }
    }
  }
});

t.test('a flooder that reaches four gateways gets what a heavy client at one does', async (t) => {
  for (const protect of [{ concurrency: 8 }, { rate: '200/s' }]) {
    const fleet = varying(40, (service) => fleetOf({ ...protect, max_wait: '1s' }, service, { size: 4, delay: 5 }));
    for (let gateway = 0; gateway < 4; gateway++) fleet.stream(200, 20_000, { gateway, from: client(1) }, gateway + 1);
    fleet.stream(200, 20_000, { gateway: 0, from: client(2) }, 9);
    fleet.advance(20_000);
    const [flooder, heavy] = [1, 2].map((n) => fleet.sentSince(5000, ({ from }) => from === client(n)).length);
    t.ok(Math.abs(Math.log(flooder / heavy)) < 0.2, `${flooder} and ${heavy}`);
  }
});

t.test('with no queue or no wait allowed, a free upstream is still used', async (t) => {
  for (const bound of [{ queue: 0 }, { max_wait: '0s' }]) {
    for (const gateways of [
      [0, 0, 1, 1, 1],
      [0, 0, 0, 0, 0],
    ]) {
      const fleet = fleetOf({ concurrency: 3, ...bound }, 100);
      const requests = gateways.map((gateway, n) => fleet.send({ gateway, from: client(n) }));
      fleet.advance(20);
      t.same([fleet.sent.length, requests.filter(({ status }) => status === 503).length], [3, 2]);
    }
  }
});

t.test('a pause that one gateway is asked for holds for all', async (t) => {
  const fleet = fleetOf({ concurrency: 1 }, (_, reply) =>
    fleet.clock.after(10, () => (fleet.sent.length <= 3 ? reply(503, ['Retry-After', '5']) : reply())),
  );
  fleet.sendMany(3, { gateway: 0 });
  fleet.advance(100);
  const other = fleet.send({ gateway: 1 });
  fleet.advance(6000);
  t.ok(Math.abs(other.sentAt - other.arrivedAt - 4950) < 50, `${other.sentAt - other.arrivedAt}`);
});

t.test('concurrency: auto learns from every gateway, whichever leads', async (t) => {
  for (const [workers, rates] of [
    [20, [300, 300, 300]],
    [100, [0.5, 1500, 1500]],
    [100, [0.5, 0.5, 3000]],
  ]) {
    const free = Array(workers).fill(0);
    const service = (_, reply) => {
      const [worker, now] = [free.indexOf(Math.min(...free)), fleet.clock.now()];
      free[worker] = Math.max(free[worker], now) + 30 + ((now * 7) % 20);
      fleet.clock.after(free[worker] - now, reply);
    };
    const fleet = fleetOf({ concurrency: 'auto', max_wait: '1s' }, service, { delay: 5 });
    t.equal([...fleet.ledgers.values()][0].leader, 'gateway-0');
    rates.forEach((perSecond, gateway) => fleet.stream(perSecond, 20_000, { gateway }, gateway + 1));
    fleet.advance(10_000);
    fleet.mostInService = 0;
    fleet.advance(10_000);
    const share = fleet.sentSince(10_500).length / (250 * workers);
    t.ok(share > 0.85 && fleet.mostInService <= 2.25 * workers, `${share}, at most ${fleet.mostInService} at once`);
  }
});

t.test('a gateway that has been quiet does not wait on slow work that has long ended elsewhere', async (t) => {
  const fleet = fleetOf({ concurrency: 2, max_wait: '2s' }, 20);
  for (let n = 0; n < 4; n++) (fleet.send({ gateway: 1, url: '/page' }), fleet.advance(50));
  fleet.send({ gateway: 0, from: client(2), url: '/export/all', takes: 4000 });
  fleet.advance(4100);
  const late = fleet.send({ gateway: 1, from: client(3), url: '/some/new/page' });
  fleet.advance(100);
  t.equal(late.status, 200);
});

t.test('slow work at every gateway gets its turn at the room that is left', async (t) => {
  const fleet = fleetOf({ concurrency: 8, max_wait: '1min' }, 20, { size: 6, delay: 5 });
  fleet.stream(100, 40_000, () => ({ url: '/page', from: client(1000 + (fleet.requests.length % 100)) }), 1);
  for (let n = 0; n < 18; n++) (fleet.send({ from: client(2000 + n), url: '/page' }), fleet.advance(100));
  for (let n = 0; n < 18; n++)
    keepBusy(fleet, 1, { gateway: n % 6, from: client(2000 + n), url: '/export', takes: 1000 });
  fleet.advance(40_000);
  const exports = fleet.gateways.map(
    (_, i) => fleet.sentSince(5000, ({ gateway, takes }) => takes && gateway === i).length,
  );
  t.ok(Math.min(...exports) >= Math.max(...exports) / 3 && Math.min(...exports) > 5, `${exports}`);
});

t.test('a regular of one gateway is a regular of all', async (t) => {
  const fleet = fleetOf({ concurrency: 8 }, 20);
  fleet.send({ gateway: 0 });
  fleet.advance(200);
  t.equal(fleet.send({ gateway: 1 }).context.outcome.queueing.standing, 'regular');
});
