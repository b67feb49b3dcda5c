import t from 'tap';
import { client, protecting, sentTimes, Simulation, statuses } from '../support/simulation.js';

const limited = (...limits) => new Simulation({ routes: [{ name: 'api', limits }] });
const passed = (requests) => requests.filter(({ code }) => !code).length;

t.test('exactly the burst passes at once, then one for each interval, with no drift', async (t) => {
  const simulation = limited({ rate: '3/s', burst: 1000 });
  simulation.advance(200 * 86_400_000);
  t.equal(passed(simulation.sendMany(1100)), 1000);
  let later = 0;
  for (let second = 0; second < 2000; second++) {
    simulation.advance(1000);
    later += passed(simulation.sendMany(4));
  }
  t.equal(later, 6000);
});

t.test('a refusal is a problem with a true Retry-After and the closest limit in its headers', async (t) => {
  const simulation = limited({ rate: '100/s' }, { rate: '1/10s' });
  const first = simulation.send();
  simulation.advance(2000);
  const second = simulation.send();
  t.match(first.headers, { 'x-ratelimit-limit': '1', 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '10' });
  t.match(second.headers, { 'content-type': 'application/problem+json', 'retry-after': '8', 'x-ratelimit-reset': '8' });
  t.match(JSON.parse(second.body), { status: 429, code: 'rate_limited', 'violated-policies': ['limit 2 of api'] });
});

t.test("one client's refused requests do not use up the overall limit", async (t) => {
  const limits = [{ rate: '2/min' }, { rate: '10/min', key: 'global' }];
  for (const order of [limits, limits.toReversed()]) {
    const simulation = limited(...order);
    t.equal(passed(simulation.sendMany(10)), 2);
    t.equal(passed(simulation.sendMany(2, { from: client(2) })), 2);
  }
});

t.test('refusals are not counted, and long overload earns no fresh allowance', async (t) => {
  const passedOf = (limit, seconds) => {
    const simulation = limited(limit);
    for (let second = 0; second < seconds; second++) {
      simulation.send();
      simulation.advance(1000);
    }
    return simulation.sent.length;
  };
  t.equal(passedOf({ algorithm: 'sliding_window', rate: '2/4s' }, 12), 6);
  t.equal(passedOf({ rate: '1/10s', burst: 5 }, 1000), 104);
});

t.test('a named limit is shared by its routes, and one written in a route is its own', async (t) => {
  const simulation = new Simulation({
    limits: { shared: { rate: '1/h' }, split: { rate: '1/h', key: ['client', 'route'] } },
    routes: ['shared', 'shared', 'split', 'split', { rate: '1/h' }, { rate: '1/h' }].map((limits, i) => ({
      path: `/${i}`,
      limits,
    })),
  });
  t.same(
    [0, 1, 2, 3, 4, 5].map((i) => passed([simulation.send({ url: `/${i}` })])),
    [1, 0, 1, 1, 1, 1],
  );
});

t.test('a leaky bucket', async (t) => {
  const leaky = (settings) => limited({ algorithm: 'leaky_bucket', rate: '5/s', ...settings });

  await t.test('lets requests go in order, one interval apart, within max_wait', async (t) => {
    const simulation = leaky({ max_wait: '1s' });
    const requests = simulation.sendMany(7);
    simulation.advance(5000);
    t.strictSame(sentTimes(requests), [0, 200, 400, 600, 800, 1000, undefined]);
  });

  await t.test('frees the place of one who leaves, and lets its turn pass unused', async (t) => {
    const simulation = leaky({ queue: 3 });
    const [first, a, b, c, refused] = simulation.sendMany(5);
    b.leave();
    const [d, alsoRefused] = simulation.sendMany(2);
    simulation.advance(5000);
    t.strictSame(sentTimes([first, a, b, c, d]), [0, 200, undefined, 600, 800]);
    t.same(statuses([refused, alsoRefused]), [429, 429]);
    t.equal(simulation.engine.waiting, 0);
  });

  await t.test('gives back every turn when all leave', async (t) => {
    const simulation = leaky();
    for (const request of simulation.sendMany(6).slice(1)) request.leave();
    const next = simulation.send();
    simulation.advance(5000);
    t.equal(next.sentAt, 200);
  });
});

t.test('a request that protection refuses, or whose client leaves first, is refunded', async (t) => {
  for (const limit of [
    { rate: '3/h' },
    { algorithm: 'sliding_window', rate: '3/h' },
    { algorithm: 'quota', rate: '3/h' },
  ]) {
    const simulation = new Simulation(protecting({ concurrency: 1, queue: 1 }, { routes: [{ limits: limit }] }), 1000);
    const [, leaver, ...shed] = simulation.sendMany(10);
    t.same(new Set(statuses(shed)), new Set([503]));
    simulation.advance(500);
    leaver.leave();
    for (let i = 0; i < 5; i++) {
      simulation.advance(1000);
      simulation.send();
    }
    t.equal(simulation.sent.length, 3);
  }
});

t.test('a late refund does not let more than the burst through', async (t) => {
  const simulation = limited({ rate: '1/s' });
  const slow = simulation.send({ body: 'pending' });
  simulation.advance(5000);
  simulation.send();
  slow.leave();
  t.equal(simulation.send().status, 429);
});

t.test("buckets and windows do not notice the system's clock jumping", async (t) => {
  for (const algorithm of ['token_bucket', 'sliding_window']) {
    const simulation = limited({ algorithm, rate: '1/min' });
    simulation.send();
    simulation.clock.epoch += 3_600_000;
    t.equal(simulation.send().headers['retry-after'], '60');
    simulation.clock.epoch -= 7_200_000;
    simulation.advance(60_000);
    t.equal(passed([simulation.send()]), 1);
  }
});

t.test('a full table', async (t) => {
  const passes = (simulation, ...clients) => clients.map((n) => passed([simulation.send({ from: client(n) })]));

  await t.test('drops the key least recently seen, refused or not, and counts that', async (t) => {
    const simulation = limited({ rate: '1/h', max_keys: 2 });
    t.same(passes(simulation, 1, 2, 1, 3, 1, 2), [1, 1, 0, 1, 0, 1]);
    t.same(simulation.store.usage(), { 'limit 1 of api': { keys: 2, overflows: 2 } });
  });

  await t.test('keeps every live quota, and new keys share one counter', async (t) => {
    const simulation = limited({ algorithm: 'quota', rate: '1/h', max_keys: 2 });
    t.same(passes(simulation, 1, 2, 3, 4, 1, 2), [1, 1, 1, 0, 0, 0]);
    simulation.advance(3_600_000);
    t.same(passes(simulation, 3, 4), [1, 1]);
  });
});

t.test('closing refuses and refunds those whose turn would come too late', async (t) => {
  const simulation = new Simulation({
    routes: [
      {
        limits: [
          { algorithm: 'leaky_bucket', rate: '1/s' },
          { algorithm: 'quota', rate: '10/day' },
        ],
      },
    ],
  });
  const requests = simulation.sendMany(5);
  simulation.engine.closeAt(2500);
  t.same(
    requests.map(({ code }) => code ?? 'goes'),
    ['goes', 'goes', 'goes', 'shutting_down', 'shutting_down'],
  );
  t.equal(simulation.send().context.outcome.charges[1].remaining, 7);
});
