// Three engines in front of one upstream, on one virtual clock, with a coordinator a little way off.
import { setImmediate as turn } from 'node:timers/promises';
import t from 'tap';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { allot, freshLedger } from '#weir/protect/capacity/coordinator';
import { client, protecting, Simulation } from '../support/simulation.js';

const ONE_WAY = 0.25;

function fleet(protect, serviceTime, more) {
  const clock = new VirtualClock();
  const ledger = freshLedger();
  const world = { clock, inService: 0, most: 0, sent: [], isUp: true, dead: new Set(), listeners: new Map() };
  const service = (request, reply) => {
    world.most = Math.max(world.most, ++world.inService);
    world.sent.push(request);
    const done = (...answer) => (world.inService--, reply(...answer));
    if (typeof serviceTime === 'function') serviceTime(done, world);
    else clock.after(serviceTime, done);
  };
  const coordinatorFor = (owner) => ({
    owner,
    processes: 3,
    get isUp() {
      return world.isUp;
    },
    watch: (_, listener) => world.listeners.set(owner, listener),
    announce: (_, news) => {
      for (const [other, listener] of world.listeners) if (other !== owner) clock.after(ONE_WAY, () => listener(news));
    },
    allot: (_, claim) =>
      new Promise((resolve) => {
        if (world.dead.has(owner)) return;
        clock.after(ONE_WAY, () => {
          const grant = allot(ledger, claim, clock.now() + 1e6);
          clock.after(ONE_WAY, () => resolve(grant));
          for (const other of grant.wake) clock.after(ONE_WAY, world.listeners.get(other));
        });
      }),
  });
  world.engines = ['a', 'b', 'c'].map((owner) => {
    const coordinator = coordinatorFor(owner);
    return new Simulation(protecting(protect, more), service, { clock, coordinatorFor: () => coordinator });
  });
  world.run = async (duration) => {
    for (const end = clock.now() + duration; clock.now() < end;) {
      clock.advanceTo(Math.min(end, clock.timers.first()?.rank ?? end));
      for (let i = 0; i < 4; i++) await null;
    }
    await turn();
  };
  world.setUp = (isUp) => {
    world.isUp = isUp;
    for (const listener of world.listeners.values()) listener();
  };
  world.sentBy = (since = 0) => world.engines.map(({ sent }) => sent.filter(({ sentAt }) => sentAt >= since).length);
  return world;
}

t.test('slots are shared in proportion to waiting clients, and hardly idle', async (t) => {
  for (const concurrency of [1, 8]) {
    const world = fleet({ concurrency, max_wait: '1s' }, 40);
    [1, 2, 5].forEach((clients, i) =>
      Array.from({ length: clients }, (_, n) =>
        world.engines[i].stream(100, 10_000, { from: client(10 * i + n) }, 10 * i + n + 1),
      ),
    );
    await world.run(10_000);
    const [a, b, c] = world.sentBy(2000);
    t.equal(world.most, concurrency);
    t.ok(a + b + c > 0.95 * 200 * concurrency, `${a + b + c} sent`);
    t.ok(Math.abs(b / a - 2) < 0.2 && Math.abs(c / a - 5) < 0.5, `${a}, ${b}, ${c}`);
  }
});

t.test('a lone instance gets everything, until a higher priority waits elsewhere', async (t) => {
  const world = fleet({ concurrency: 4, max_wait: '1min' }, 100, {
    routes: [{}, { path: '/urgent', priority: 'high' }],
  });
  for (let n = 0; n < 200; n++) world.engines[0].send({ from: client(n) });
  await world.run(1050);
  t.same(world.sentBy(), [44, 0, 0]);
  for (let n = 0; n < 20; n++) world.engines[1].send({ from: client(n), url: '/urgent' });
  await world.run(500);
  const [normal, urgent] = world.sentBy(1050);
  t.ok(normal <= 2 && urgent >= 16, 'apart from a slot or two while its kind is on trial');
});

t.test('the pace holds for all together', async (t) => {
  for (const perSecond of [5, 200, 3000]) {
    const world = fleet({ rate: `${perSecond}/s`, burst: 2, max_wait: '1s' }, 0);
    const duration = 600_000 / perSecond + 1000;
    world.engines.forEach((engine, i) => engine.stream(perSecond * (i + 1), duration, {}, i + 1));
    await world.run(duration);
    const times = world.sent.map(({ sentAt }) => sentAt);
    t.ok(times.length > (0.98 * perSecond * duration) / 1000, `${times.length} at ${perSecond}/s`);
    t.ok(
      [2, 3, 10, 100].every((span) =>
        times.slice(span).every((at, i) => span + 1 <= 2 + (perSecond * (at - times[i] + 5)) / 1000),
      ),
    );
  }
});

t.test('with no queue or no wait allowed, a free upstream is still used', async (t) => {
  for (const bound of [{ queue: 0 }, { max_wait: '0s' }]) {
    const world = fleet({ concurrency: 3, ...bound }, 100);
    const requests = [0, 0, 1, 1, 1].map((engine, n) => world.engines[engine].send({ from: client(n) }));
    await world.run(20);
    t.same([world.sent.length, requests.filter(({ status }) => status === 503).length], [3, 2]);
  }
});

t.test("a dead instance's slot is free within 10 s; a live one keeps its slot", async (t) => {
  const world = fleet({ concurrency: 1, max_wait: '1min' }, 1e6);
  world.engines[0].send();
  await world.run(10);
  const waiter = world.engines[1].send();
  await world.run(30_000);
  t.equal(waiter.sentAt, undefined);
  world.dead.add('a');
  await world.run(10_000);
  t.ok(waiter.sentAt);
});

t.test('without the coordinator, each goes on at exactly its share', async (t) => {
  const world = fleet({ concurrency: 7, rate: '300/s', max_wait: '1s' }, 10);
  world.engines.forEach((engine, i) => engine.stream(400, 6000, {}, i + 1));
  await world.run(1000);
  world.setUp(false);
  await world.run(100);
  world.most = 0;
  await world.run(1900);
  t.ok(world.sentBy(2000).every((count) => Math.abs(count - 100) <= 1) && world.most <= 6, `${world.sentBy(2000)}`);
  world.setUp(true);
  await world.run(3000);
  t.ok(Math.abs(world.sent.filter(({ sentAt }) => sentAt >= 5000).length - 300) <= 3, `${world.sentBy(5000)}`);
});

t.test('a pause that one instance is asked for holds for all', async (t) => {
  const world = fleet({ concurrency: 1 }, (reply, { clock, sent }) =>
    clock.after(10, () => (sent.length <= 3 ? reply(503, ['Retry-After', '5']) : reply())),
  );
  world.engines[0].sendMany(3);
  await world.run(100);
  const other = world.engines[1].send();
  await world.run(6000);
  t.ok(other.sentAt > 5030 && other.sentAt < 5100, `${other.sentAt}`);
});

t.test('concurrency: auto finds one figure for all', async (t) => {
  const free = Array(20).fill(0);
  const world = fleet({ concurrency: 'auto', max_wait: '1s' }, (reply, { clock }) => {
    const worker = free.indexOf(Math.min(...free));
    free[worker] = Math.max(free[worker], clock.now()) + 30 + ((clock.now() * 7) % 20);
    clock.after(free[worker] - clock.now(), reply);
  });
  world.engines.forEach((engine, i) => engine.stream(300, 30_000, {}, i + 1));
  await world.run(15_000);
  world.most = 0;
  await world.run(15_000);
  const sent = world.sentBy(15_000).reduce((sum, count) => sum + count);
  t.ok(sent > 0.85 * 500 * 15 && world.most <= 45, `${sent} sent, at most ${world.most} at once`);
});

t.test('a new pace applies at once', async (t) => {
  const world = fleet({ rate: '1/min' }, 0);
  world.engines[0].send();
  await world.run(100);
  world.engines[0].reload(protecting({ rate: '10/s' }));
  await world.run(10);
  const next = world.engines[0].send();
  await world.run(200);
  t.equal(next.status, 200);
});

t.test('a process that has been quiet does not wait on slow work that has long ended elsewhere', async (t) => {
  const world = fleet({ concurrency: 2, max_wait: '2s' }, (reply, { clock, sent }) =>
    clock.after(sent.at(-1).takes ?? 20, reply),
  );
  const [a, b] = world.engines;
  for (let n = 0; n < 4; n++) (b.send({ url: '/page' }), await world.run(50));
  a.send({ from: client(2), url: '/export/all', takes: 4000 });
  await world.run(7000);
  const late = b.send({ from: client(3), url: '/some/new/page' });
  await world.run(100);
  t.equal(late.status, 200);
});

t.test('a regular of one process is a regular of all', async (t) => {
  const world = fleet({ concurrency: 8 }, 20);
  world.engines[0].send();
  await world.run(200);
  t.equal(world.engines[1].send().context.outcome.queueing.standing, 'regular');
});

t.test('a process that was frozen does not use slots that have since gone to another', async (t) => {
  const world = fleet({ concurrency: 1, max_wait: '1min' }, (reply, { clock, sent }) =>
    clock.after(sent.at(-1).takes, reply),
  );
  const [a, b] = world.engines;
  a.send({ takes: 10 });
  await world.run(50);
  world.dead.add('a');
  await world.run(9000);
  b.send({ from: client(2), takes: 5000 });
  await world.run(50);
  a.send({ takes: 10 });
  await world.run(50);
  t.same([world.sent.length, world.most], [2, 1]);
});
