import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { UPSTREAM } from '../support/config.js';
import { randomFrom, seeded } from '../support/random.js';
import { client, protecting, sentTimes, Simulation, statuses } from '../support/simulation.js';

const [A, B, C] = [1, 2, 3].map((n) => ({ from: client(n) }));
const order = (simulation) => simulation.sent.map(({ from }) => ' ABC'[from.at(-1)]).join('');
const servedSince = ({ sent }, time) =>
  [A, B, C].map(({ from }) => sent.filter((request) => request.from === from && request.sentAt > time).length);
const byPriority = { routes: ['high', 'normal', 'low'].map((priority) => ({ path: `/${priority}`, priority })) };

t.test('whatever clients do, the upstream never gets more than it can take, and nothing is left behind', async (t) => {
  const protections = fc.record({
    perSecond: fc.constantFrom(2, 50, 1000),
    burst: fc.integer({ min: 1, max: 4 }),
    concurrency: fc.integer({ min: 1, max: 5 }),
    queue: fc.nat(12),
  });
  const step = fc.record({
    gap: fc.oneof(fc.constant(0), fc.nat(30), fc.nat(700)),
    action: fc.constantFrom('send', 'send', 'send', 'upload', 'leave', 'stall', 'reload'),
    who: fc.nat(3),
    url: fc.constantFrom('/high', '/normal', '/low'),
    takes: fc.nat(400),
  });
  const holds = ({ perSecond, ...protect }, steps) => {
    const settings = protecting({ ...protect, rate: `${perSecond}/s`, max_wait: '1s' }, byPriority);
    const simulation = new Simulation(settings, (request, reply) => simulation.clock.after(request.takes, reply));
    const gate = simulation.upstream.gate;
    for (const { gap, action, who, url, takes } of steps) {
      if (action === 'stall') simulation.clock.stall(gap);
      else simulation.advance(gap);
      if (action === 'leave') simulation.requests.at(-1 - who)?.leave();
      else if (action === 'reload') simulation.reload(settings);
      else simulation.send({ from: client(who), url, takes, body: action === 'upload' ? 'large' : undefined });
      assert.ok(gate.waiting <= protect.queue);
    }
    simulation.advance(60_000);
    const times = sentTimes(simulation.sent);
    for (let first = 0; first < times.length; first++) {
      for (let last = first; last < times.length; last++) {
        assert.ok(last - first + 1 <= protect.burst + (perSecond * (times[last] - times[first] + 5)) / 1000);
      }
    }
    assert.ok(simulation.mostInService <= protect.concurrency);
    assert.ok(simulation.requests.every(({ status }) => status));
    assert.ok(simulation.sent.every(({ status, sentAt, finishedAt }) => status !== 499 || finishedAt >= sentAt));
    assert.deepEqual(
      [gate.waiting, gate.slots.inUse, simulation.engine.waiting, simulation.clock.pendingTimers],
      [0, 0, 0, 0],
    );
  };
  t.doesNotThrow(() =>
    fc.assert(fc.property(protections, fc.array(step, { maxLength: 80, size: 'max' }), holds), seeded(400)),
  );
});

t.test('the pace holds within 2% from 0.5/s to 5,000/s, though timers are late', async (t) => {
  for (const perSecond of [0.5, 7, 333, 5000]) {
    const simulation = new Simulation(protecting({ rate: `${perSecond}/s`, queue: 5000, max_wait: '1d' }));
    const { clock } = simulation;
    const [after, random] = [clock.after.bind(clock), randomFrom(1)];
    clock.after = (delay, fire) => after(Math.max(1, Math.ceil(delay)) + random() * 2, fire);
    simulation.sendMany(2001);
    simulation.advance(86_400_000);
    const achieved = 2000 / (simulation.sent.at(-1).sentAt / 1000);
    t.ok(Math.abs(achieved / perSecond - 1) < 0.02, `${achieved} for ${perSecond}/s`);
  }
});

t.test('burst, and a cost that takes several turns', async (t) => {
  const simulation = new Simulation(
    protecting({ rate: '10/s', burst: 2 }, { routes: [{}, { path: '/big', cost: 5 }] }),
  );
  const requests = ['/', '/', '/', '/big', '/'].map((url) => simulation.send({ url }));
  simulation.advance(5000);
  t.same(sentTimes(requests), [0, 0, 100, 200, 700]);
});

t.test('the fair order', async (t) => {
  await t.test('heavy clients take turns, and a lone one gets everything', async (t) => {
    const simulation = new Simulation(protecting({ concurrency: 1 }), 10);
    simulation.sendMany(6, A);
    simulation.sendMany(5, B);
    simulation.sendMany(3, A);
    simulation.advance(1000);
    t.equal(order(simulation), 'AABABABABABAAA');
    t.equal(simulation.sent.at(-1).sentAt, 130);
  });

  await t.test('a light client barely waits, where first come, first served would fail it', async (t) => {
    const longestPoliteWait = (fair_by) => {
      const simulation = new Simulation(protecting({ concurrency: 8, max_wait: '1s', fair_by }), 120);
      for (let n = 0; n < 12; n++) simulation.stream(25, 20_000, { from: client(100 + n) });
      simulation.advance(1000);
      for (let n = 0; n < 20; n++) simulation.stream(1, 19_000, { from: client(n), polite: true });
      simulation.advance(30_000);
      const polite = simulation.requests.filter(({ polite }) => polite);
      return Math.max(...polite.map(({ sentAt = Infinity, arrivedAt }) => sentAt - arrivedAt));
    };
    t.ok(longestPoliteWait('client') < 250);
    t.equal(longestPoliteWait('global'), Infinity);
  });

  await t.test('heavy clients share time equally, however much each sends and whenever it starts', async (t) => {
    const takes = ({ url }) => (url === '/big' ? 80 : 20);
    const simulation = new Simulation(protecting({ concurrency: 2, max_wait: '2s' }), (request, reply) =>
      simulation.clock.after(takes(request), reply),
    );
    simulation.stream(1000, 35_000, A);
    simulation.advance(10_000);
    simulation.stream(100, 25_000, B);
    simulation.stream(100, 25_000, { ...C, url: '/big' });
    simulation.advance(25_000);
    const [a, b, c] = servedSince(simulation, 15_000);
    t.ok(Math.abs(a / b - 1) < 0.02 && Math.abs(a / c / 4 - 1) < 0.03, `${a} ${b} ${c}`);
  });

  await t.test('under a rate, they share its turns, by cost', async (t) => {
    const simulation = new Simulation(
      protecting({ rate: '100/s', max_wait: '2s' }, { routes: [{}, { path: '/big', cost: 4 }] }),
    );
    for (const request of [A, B, { ...C, url: '/big' }]) simulation.stream(200, 25_000, request);
    simulation.advance(25_000);
    const [a, b, c] = servedSince(simulation, 5000);
    t.ok(Math.abs(a / b - 1) < 0.02 && Math.abs(a / c / 4 - 1) < 0.03, `${a} ${b} ${c}`);
  });

  await t.test('a client is not shut out for good by a crowd of newcomers', async (t) => {
    const simulation = new Simulation(protecting({ concurrency: 1, max_wait: '1s' }), 20);
    simulation.stream(60, 40_000, A);
    simulation.advance(2000);
    let n = 100;
    simulation.stream(55, 38_000, () => ({ from: client(n++) }));
    simulation.advance(38_000);
    t.ok(simulation.sent.some(({ from, sentAt }) => from === A.from && sentAt > 10_000));
  });

  await t.test('higher priority goes first', async (t) => {
    const simulation = new Simulation(protecting({ concurrency: 1 }, byPriority), 10);
    for (const url of ['/low', '/low', '/normal', '/high', '/normal', '/high']) simulation.send({ url });
    simulation.advance(1000);
    t.same(
      simulation.sent.map(({ url }) => url),
      ['/low', '/high', '/high', '/normal', '/normal', '/low'],
    );
  });

  await t.test('in a full queue, the newest of the heaviest in the lowest priority gives way', async (t) => {
    const simulation = new Simulation(protecting({ concurrency: 1, queue: 5 }, byPriority), 10);
    const [, ...heavy] = simulation.sendMany(5, { ...A, url: '/normal' });
    const low = simulation.send({ ...C, url: '/low' });
    const light = simulation.sendMany(3, { ...B, url: '/normal' });
    const refused = [low, ...heavy, ...light].filter(({ status }) => status === 503);
    t.strictSame(refused, [low, heavy[2], heavy[3]]);
    t.match(low, { code: 'queue_full', headers: { 'retry-after': '1' } });
    t.equal(simulation.send({ ...C, url: '/low' }).status, 503);
  });
});

t.test('refusing', async (t) => {
  await t.test("on arrival, by the request's own place in the order", async (t) => {
    for (const protect of [{ rate: '10/s' }, { concurrency: 1 }]) {
      const simulation = new Simulation(protecting({ ...protect, max_wait: '1s' }), 100);
      for (let n = 0; n < 4; n++) (simulation.send(A), simulation.advance(500));
      const flood = simulation.sendMany(50, A);
      const queued = flood.filter(({ status }) => !status).length;
      t.ok(queued === 11 || queued === 12, `${queued} can start in time`);
      t.match(flood.at(-1), { code: 'wait_too_long', finishedAt: 2000 });
      const light = simulation.send(B);
      simulation.advance(5000);
      t.ok(light.sentAt <= 2900, "a stranger has a share beside a regular's burst");
      t.match(flood[10], { code: 'wait_too_long', finishedAt: 3000 }, 'one that is overtaken, at max_wait');
    }
  });

  await t.test("by a route's own max_wait", async (t) => {
    const routes = [{}, { path: '/patient', max_wait: '5min' }, { path: '/hasty', max_wait: '0s' }];
    const simulation = new Simulation(protecting({ rate: '1/min' }, { routes }));
    const requests = ['/hasty', '/hasty', '/', '/patient'].map((url) => simulation.send({ url }));
    simulation.advance(100_000);
    t.same(statuses(requests), [200, 503, 503, 200]);
  });

  await t.test('before a body is asked for, when that would be in vain', async (t) => {
    const simulation = new Simulation(protecting({ concurrency: 1, queue: 0 }), 100);
    simulation.send();
    t.match(simulation.send({ body: 'pending' }), { status: 503, invited: undefined });
  });

  await t.test('past 20,000 waiting in the whole process', async (t) => {
    const upstream = { url: UPSTREAM, protect: { concurrency: 1, queue: 20_000 } };
    const simulation = new Simulation(
      { upstreams: { a: upstream, b: upstream }, routes: [{ upstream: 'a' }, { path: '/b', upstream: 'b' }] },
      100,
    );
    for (let n = 0; n <= 20_000; n++) simulation.send({ from: client(n) });
    t.strictSame(
      simulation.sendMany(2, { url: '/b' }).map(({ code }) => code),
      [undefined, 'queue_full'],
    );
  });

  await t.test(
    'at shutdown, those who cannot start in time, even for an upstream that a reload has removed',
    async (t) => {
      const simulation = new Simulation(protecting({ rate: '1/s' }));
      const requests = simulation.sendMany(5);
      simulation.reload({});
      simulation.engine.closeAt(2500);
      t.strictSame(
        requests.map(({ code }) => code),
        [undefined, undefined, undefined, 'shutting_down', 'shutting_down'],
      );
      simulation.advance(5000);
      t.equal(simulation.sent.length, 3);
    },
  );
});

t.test('a slot is held until the upstream answers, though the client has left', async (t) => {
  const simulation = new Simulation(protecting({ concurrency: 1 }), 100);
  const [first, second, third] = simulation.sendMany(3);
  first.leave();
  second.leave();
  simulation.advance(1000);
  t.strictSame(sentTimes([first, second, third]), [0, undefined, 100]);
});

t.test('pause_on', async (t) => {
  const pausing = (protect, replies) => {
    const simulation = new Simulation(protecting({ concurrency: 1, ...protect }), (_, reply) => {
      const [status, retryAfter] = replies.shift() ?? [200];
      simulation.clock.after(10, () => reply(status, retryAfter ? ['Retry-After', retryAfter] : []));
    });
    return simulation;
  };
  const timesOf = (protect, replies, count = 5) => {
    const simulation = pausing(protect, replies);
    const requests = simulation.sendMany(count);
    simulation.advance(600_000);
    return sentTimes(requests);
  };
  const thrice = (...reply) => [reply, reply, reply];

  t.same(timesOf({}, thrice(503, '2')), [0, 10, 20, 2030, 2040], 'three in a row pause');
  t.same(timesOf({}, thrice(503, 'Mon, 04 Jan 2027 00:00:03 GMT')), [0, 10, 20, 3000, 3010], 'until a date');
  t.same(timesOf({}, [...thrice(503, '2'), [503, '1']]), [0, 10, 20, 2030, 3040], 'a refused probe pauses again');
  t.same(timesOf({ max_wait: '1h' }, thrice(503, '9999')), [0, 10, 20, 120_030, 120_040], 'for at most two minutes');
  t.same(timesOf({}, [[503, '2'], [503, '2'], [200], [503, '2']]), [0, 10, 20, 30, 40], 'only in a row');
  t.same(timesOf({}, thrice(503)), [0, 10, 20, 30, 40], 'only with Retry-After');
  t.same(timesOf({}, thrice(429, '2')), [0, 10, 20, 30, 40], 'not on 429');
  t.same(timesOf({ pause_on: 429 }, thrice(429, '2')), [0, 10, 20, 2030, 2040], 'unless asked');
  t.same(
    timesOf({ concurrency: 3, fair_by: 'global' }, thrice(503, '2'), 9).slice(5),
    [2010, 2020, 2020, 2020],
    'one probes before the rest follow',
  );

  const simulation = pausing({}, thrice(503, '60'));
  simulation.sendMany(3);
  simulation.advance(1000);
  t.match(
    simulation.send(),
    { code: 'upstream_paused', headers: { 'retry-after': '60' } },
    'a pause beyond max_wait refuses at once',
  );
});

t.test('a reload keeps the queue, the slots and the pace, under the new figures', async (t) => {
  const simulation = new Simulation(protecting({ rate: '1/s', concurrency: 2, max_wait: '1min' }), 5000);
  const requests = [0, 1, 2, 3].map((n) => simulation.send({ from: client(n) }));
  simulation.advance(500);
  simulation.reload(protecting({ rate: '10/s', concurrency: 3, max_wait: '1min' }));
  simulation.advance(20_000);
  t.same(sentTimes(requests), [0, 550, 650, 5000]);
});

t.test('with one target paused and the other down, requests wait for the pause to end', async (t) => {
  const settings = {
    upstreams: { service: { url: [UPSTREAM, 'http://down'], protect: { concurrency: 1 } } },
    routes: [{ upstream: 'service' }],
  };
  const busy = (_, reply) => simulation.clock.after(10, () => reply(503, ['Retry-After', '1']));
  const simulation = new Simulation(settings, busy);
  simulation.upstream.availability.setUp('http://down', false);
  const requests = simulation.sendMany(4);
  simulation.advance(5000);
  t.same(sentTimes(requests), [0, 10, 20, 1030]);
});

t.test('a waiter goes as soon as a target that was down is back, though another is paused', async (t) => {
  const settings = {
    upstreams: { service: { url: [UPSTREAM, 'http://down'], protect: { concurrency: 1, max_wait: '1min' } } },
    routes: [{ upstream: 'service' }],
  };
  const simulation = new Simulation(settings, (_, reply) =>
    simulation.clock.after(10, () => reply(503, ['Retry-After', '30'])),
  );
  const { availability } = simulation.upstream;
  availability.setUp('http://down', false);
  const requests = simulation.sendMany(4);
  simulation.advance(1000);
  availability.setUp('http://down', true);
  simulation.advance(60_000);
  t.same(sentTimes(requests), [0, 10, 20, 1000]);
});

t.test('a probe that ends with no reply leaves the next request to probe', async (t) => {
  const simulation = new Simulation(protecting({ concurrency: 2, max_wait: '1min' }), () => {});
  for (let i = 0; i < 3; i++) simulation.send().reply(503, ['Retry-After', '1']);
  const [probe, next] = simulation.sendMany(2);
  simulation.advance(2000);
  t.same([probe.permit.probeTarget, next.sentAt], [UPSTREAM, undefined]);
  probe.permit.release(false);
  simulation.advance(1);
  t.equal(next.permit.probeTarget, UPSTREAM);
});
