// `concurrency: auto` against services that defeat the well-known estimators. Each is flooded throughout.
import t from 'tap';
import { randomFrom } from '../support/random.js';
import { client, protecting, Simulation } from '../support/simulation.js';

/**
 * A service with `workers()` threads and an unbounded backlog, which never cancels. With `thrash`, each request
 * beyond the workers slows all of them by that share. Replies later than `timeout` count as 504.
 */
function run({
  workers,
  work,
  thrash = 0,
  timeout = Infinity,
  seconds,
  demand,
  concurrency = 'auto',
  seed = 1,
  maxWait = '1s',
  fails,
}) {
  const random = randomFrom(seed);
  const backlog = [];
  const trace = [];
  let busy = 0;
  const now = () => simulation.clock.now();
  const startWork = () => {
    while (backlog.length > 0 && busy < workers(now())) {
      const { request, reply } = backlog.shift();
      const effort = work(random, now());
      busy++;
      simulation.clock.after(effort * (1 + thrash * backlog.length), () => {
        busy--;
        const status = now() - request.sentAt > timeout ? 504 : fails?.(random, now()) ? 503 : 200;
        Object.assign(request, { effort: status === 200 ? effort : 0 });
        startWork();
        reply(status);
      });
    }
  };
  const simulation = new Simulation(protecting({ concurrency, max_wait: maxWait }), (request, reply) => {
    backlog.push({ request, reply });
    startWork();
  });
  simulation.stream(demand, seconds * 1000, { from: client(1) }, seed);
  for (let tick = 0; tick < seconds * 10; tick++) {
    simulation.advance(100);
    trace.push({ limit: simulation.upstream.gate.slots.limit, workers: workers(now()) });
  }
  /** Useful work as a share of capacity, and the limit, between two times in seconds. */
  const during = (from, to = seconds) => {
    const ticks = trace.slice(from * 10, to * 10);
    const done = simulation.sent.filter(({ finishedAt }) => finishedAt >= from * 1000 && finishedAt < to * 1000);
    return {
      goodput:
        done.reduce((sum, { effort }) => sum + effort, 0) / ticks.reduce((sum, tick) => sum + tick.workers * 100, 0),
      meanLimit: ticks.reduce((sum, { limit }) => sum + limit, 0) / ticks.length,
      highestLimit: Math.max(...ticks.map(({ limit }) => limit)),
    };
  };
  return { simulation, during };
}

const uniform = (low, high) => (random) => low + random() * (high - low);

function expect(t, name, { goodput, meanLimit }, leastGoodput, mostLimit) {
  t.ok(
    goodput >= leastGoodput && meanLimit <= mostLimit,
    `${name}: goodput ${goodput.toFixed(2)}, limit ${meanLimit.toFixed(1)}`,
  );
}

t.test('a service that queues, from a cold start, whatever its size', async (t) => {
  for (const size of [2, 8, 30, 200]) {
    for (const seed of [1, 2, 3]) {
      const { during } = run({ workers: () => size, work: uniform(20, 60), seconds: 10, demand: size * 40, seed });
      expect(t, `${size} workers`, during(0), 0.85, size * 1.5 + 4);
    }
  }
});

t.test('the limit does not creep up under standing load', async (t) => {
  const lognormal = (random) =>
    25 * Math.exp(Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random()));
  for (const work of [uniform(20, 60), lognormal, () => 40]) {
    expect(t, 'after five minutes', run({ workers: () => 8, work, seconds: 300, demand: 260 }).during(200), 0.85, 16);
  }
});

t.test('a service that thrashes', async (t) => {
  const { during } = run({ workers: () => 16, work: uniform(20, 60), thrash: 0.1, seconds: 60, demand: 600 });
  expect(t, 'settled', during(10), 0.8, 22);
});

t.test('a service that times out on everything until the load is light', async (t) => {
  const { during } = run({ workers: () => 2, work: uniform(80, 120), timeout: 180, seconds: 120, demand: 60 });
  expect(t, 'settled', during(10), 0.75, 4);
});

t.test('a service that fails everything for a while, then recovers', async (t) => {
  const fails = (_, now) => now > 20_000 && now < 40_000;
  const { during } = run({ workers: () => 30, work: uniform(20, 60), fails, seconds: 80, demand: 1000 });
  t.equal(during(25, 40).highestLimit, 1);
  expect(t, 'afterwards', during(50), 0.85, 50);
});

t.test('errors that have nothing to do with load are not taken for overload', async (t) => {
  const { during } = run({
    workers: () => 16,
    work: uniform(20, 60),
    fails: (random) => random() < 0.2,
    seconds: 60,
    demand: 600,
  });
  expect(t, 'a fifth fail', during(10), 0.8 * 0.85, 30);
});

t.test('a mix of 5 ms and 2 s endpoints', async (t) => {
  for (const slowShare of [0.05, 0.5]) {
    const work = (random) => (random() < slowShare ? 2000 : 5) * (0.9 + random() * 0.2);
    const demand = (2 * 24_000) / (slowShare * 2000 + 5);
    expect(t, `${slowShare} slow`, run({ workers: () => 24, work, seconds: 300, demand }).during(60), 0.8, 48);
  }
});

t.test('capacity that halves and recovers, by workers or by speed', async (t) => {
  const isLow = (now) => now > 30_000 && now < 60_000;
  const { during } = run({
    workers: (now) => (isLow(now) ? 16 : 32),
    work: uniform(20, 60),
    seconds: 90,
    demand: 1200,
  });
  expect(t, 'halved', during(36, 60), 0.85, 24);
  expect(t, 'recovered', during(66), 0.85, 48);
  const slowed = run({
    workers: () => 32,
    work: (random, now) => uniform(20, 60)(random) * (isLow(now) ? 2 : 1),
    seconds: 90,
    demand: 1200,
  });
  expect(t, 'slowed', slowed.during(30), 0.85, 48);
});

t.test('nobody is refused in order to measure, and an unused limit does not grow', async (t) => {
  for (const demand of [20, 140]) {
    const { simulation, during } = run({ workers: () => 8, work: uniform(20, 60), seconds: 300, demand });
    t.equal(simulation.requests.filter(({ code }) => code).length, 0);
    t.ok(during(0).highestLimit <= 30, `limit ${during(0).highestLimit}`);
  }
});

t.test('min and max bound it', async (t) => {
  const bounded = (size) =>
    run({ workers: () => size, work: uniform(20, 60), seconds: 20, demand: 900, concurrency: { min: 12, max: 20 } });
  t.equal(bounded(100).simulation.mostInService, 20);
  t.ok(bounded(2).during(0).meanLimit >= 12);
});

t.test('a slow service, from a cold start', async (t) => {
  const large = run({ workers: () => 500, work: uniform(900, 1100), seconds: 17, demand: 250, maxWait: '2s' });
  large.simulation.advance(5000);
  const { requests, sent } = large.simulation;
  t.ok(sent.length > 0.9 * requests.length, `${sent.length} of ${requests.length} at half of 500 workers`);
  for (const demand of [2, 20]) {
    const { during } = run({ workers: () => 1, work: uniform(900, 1100), seconds: 120, demand });
    expect(t, `one worker, offered ${demand}/s`, during(15), 0.9, 2.5);
  }
});

t.test('after a burst of errors, light traffic is all served within seconds', async (t) => {
  const simulation = new Simulation(protecting({ concurrency: 'auto', max_wait: '2s' }), ({ fails }, reply) =>
    simulation.clock.after(fails ? 1 : 500, () => reply(fails ? 503 : 200)),
  );
  for (let n = 0; n < 30; n++) simulation.send({ from: client(n), fails: true });
  simulation.advance(1000);
  t.ok(simulation.upstream.gate.slots.limit < 4);
  simulation.stream(20, 20_000, { from: client(1) });
  simulation.advance(25_000);
  t.same(
    new Set(simulation.requests.filter(({ arrivedAt }) => arrivedAt > 6000).map(({ status }) => status)),
    new Set([200]),
  );
});

t.test('an endpoint that always fails does not lower it', async (t) => {
  for (const others of [0, 50]) {
    const simulation = new Simulation(protecting({ concurrency: 'auto' }), ({ url }, reply) =>
      simulation.clock.after(url === '/broken' ? 2 : 40, () => reply(url === '/broken' ? 502 : 200)),
    );
    simulation.stream(200, 30_000, { url: '/broken' });
    if (others) simulation.stream(others, 30_000, { from: client(2), url: '/page' });
    simulation.advance(30_000);
    t.ok(simulation.upstream.gate.slots.limit >= 10, `${simulation.upstream.gate.slots.limit}`);
  }
});

t.test('a service that fails its excess at once', async (t) => {
  for (const [status, size] of [
    [500, 8],
    [429, 8],
    [503, 3],
    [500, 40],
  ]) {
    const random = randomFrom(size);
    let busy = 0;
    const simulation = new Simulation(protecting({ concurrency: 'auto', max_wait: '1s' }), (_, reply) => {
      if (busy >= size) return simulation.clock.after(1, () => reply(status));
      busy++;
      simulation.clock.after(20 + 40 * random(), () => (busy--, reply()));
    });
    simulation.stream(size * 55, 40_000, {});
    simulation.advance(40_000);
    const sent = simulation.sent.filter(({ sentAt }) => sentAt > 10_000);
    const good = sent.filter(({ status }) => status === 200).length;
    t.ok(good > 0.95 * sent.length && good > 0.85 * size * 25 * 30, `${good} of ${sent.length} at ${size}`);
  }
});
