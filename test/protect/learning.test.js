// What a gate learns, one rule at a time, and the bounds on it.
import t from 'tap';
import { anywhere, Overload, titleFrom } from '../support/overloads.js';
import { UPSTREAM } from '../support/config.js';
import { client, protecting, sentTimes, Simulation, statuses } from '../support/simulation.js';

const P8 = { concurrency: 8, max_wait: '2s' };

/** Each request says how long it `takes`. */
function timed(protect = P8, more) {
  const simulation = new Simulation(protecting(protect, more), ({ takes = 20 }, reply) =>
    simulation.clock.after(takes, reply),
  );
  simulation.pages = (duration) => {
    for (let n = 1; n <= 10; n++) {
      const page = { from: anywhere(n), url: '/page', isPage: true };
      simulation.clock.after(50 * n, () => simulation.send(page));
      simulation.stream(2, duration, page);
    }
  };
  simulation.longestPageWait = () =>
    Math.max(
      ...simulation.requests.flatMap(({ isPage, sentAt = Infinity, arrivedAt }) => (isPage ? sentAt - arrivedAt : [])),
    );
  return simulation;
}

const standingOf = (request) => request.context.outcome.queueing.standing;

t.test("one client's long work leaves room, whether or not its URL gives it away", async (t) => {
  for (const url of ['/export', '/page']) {
    const simulation = timed();
    simulation.pages(30_000);
    simulation.advance(2000);
    const again = () => simulation.clock.now() < 30_000 && simulation.clock.after(1, send);
    const send = () => simulation.send({ from: client(99), url, takes: 5000, onFinished: again });
    for (let n = 0; n < 10; n++) send();
    simulation.advance(40_000);
    t.ok(simulation.longestPageWait() < 60, `${url}: ${simulation.longestPageWait()}`);
    t.ok(simulation.sent.filter(({ takes }) => takes).length >= 20, 'and is not starved');
  }
});

t.test('slow work gets every slot once no quick work is about', async (t) => {
  const simulation = timed({ concurrency: 8, max_wait: '1h' });
  simulation.pages(5000);
  simulation.advance(2000);
  for (let n = 0; n < 100; n++) simulation.send({ from: client(100 + n), url: '/export', takes: 3000 });
  simulation.advance(2500);
  t.ok(simulation.sent.filter(({ takes }) => takes).length < 8);
  simulation.advance(15_000);
  t.equal(simulation.inService, 8);
});

t.test('a lower priority leaves room too', async (t) => {
  const simulation = timed(P8, { routes: [{}, { path: '/batch', priority: 'low' }] });
  simulation.pages(20_000);
  simulation.advance(2000);
  simulation.stream(500, 18_000, { from: client(99), url: '/batch', takes: 100 });
  simulation.advance(25_000);
  t.ok(simulation.longestPageWait() < 40, `${simulation.longestPageWait()}`);
});

t.test('on an idle service, one client cannot fill every slot with a kind that was never answered', async (t) => {
  const simulation = timed();
  simulation.sendMany(8, { from: client(99), url: '/hang', takes: 1e6 });
  simulation.pages(10_000);
  simulation.advance(20_000);
  t.ok(simulation.longestPageWait() < 60, `${simulation.longestPageWait()}`);
});

t.test('an endpoint that was quick starts to hang, for the users themselves', async (t) => {
  const overload = new Overload({ slots: 8, time: 40 });
  overload.users(20_000);
  overload.stream(10, 20_000, () => ({
    from: anywhere(1_000_000 + Math.floor(overload.random() * 25)),
    url: `/search/${titleFrom(overload.random)}`,
    cost: overload.now < 5000 ? 1 : 1e6,
  }));
  overload.simulation.advance(25_000);
  const { served, p95 } = overload.fared(5000, 20_000);
  t.ok(served === 1 && p95 < 120, `${served}, p95 ${p95}`);
});

t.test('a general stall is held against nobody', async (t) => {
  const overload = new Overload({ slots: 8, time: 40 });
  overload.users(20_000);
  overload.simulation.advance(3000);
  overload.crowd(500, 17_000, anywhere);
  overload.simulation.advance(3000);
  const { service } = overload.simulation;
  overload.simulation.service = (request, reply) =>
    overload.simulation.clock.after(Math.max(0, 9000 - overload.now), () => service(request, reply));
  overload.simulation.advance(20_000);
  t.equal(overload.fared(9500, 20_000).served, 1);
  t.ok(overload.busy(10_000, 20_000) > 0.95);
});

t.test('a quick burst after long requests is not refused on their account', async (t) => {
  for (const url of ['/quick', '/slow']) {
    const simulation = timed();
    for (let n = 0; n < 8; n++) simulation.send({ from: client(n), url: '/slow', takes: 10_000 });
    simulation.advance(10_100);
    const burst = simulation.sendMany(30, { url });
    simulation.advance(3000);
    t.same(new Set(statuses(burst)), new Set([200]), url);
  }
});

t.test('standing', async (t) => {
  await t.test('a consumer is a regular from the start, and a regular who floods is not', async (t) => {
    const simulation = timed(P8, { consumers: { acme: { api_keys: 'key' } } });
    const proven = { headers: { 'X-Api-Key': 'key' } };
    t.same([simulation.send(proven), simulation.send({ from: client(2) })].map(standingOf), ['regular', 'stranger']);
    simulation.stream(1000, 3000, proven);
    simulation.advance(3000);
    t.same([simulation.send(proven), simulation.send({ from: client(2) })].map(standingOf), ['stranger', 'regular']);
    simulation.advance(10_000);
    t.equal(standingOf(simulation.send(proven)), 'regular');
  });

  await t.test('a swarm cannot make a regular be forgotten; two days away do', async (t) => {
    const simulation = timed({ concurrency: 100 });
    const ask = () => (simulation.advance(100), standingOf(simulation.send({ from: '203.0.113.7' })));
    t.same([ask(), ask()], ['stranger', 'regular']);
    for (let n = 0; n < 120_000; n++) {
      simulation.send({
        from: client(n),
        url: `/${n.toString(36)}/${(n >> 1).toString(36).replace(/\d/g, 'z')}`,
        takes: 1,
      });
      simulation.advance(1);
      simulation.requests.length = simulation.sent.length = 0;
    }
    simulation.advance(20 * 3600_000);
    t.equal(ask(), 'regular');
    simulation.advance(49 * 3600_000);
    t.equal(ask(), 'stranger');
  });

  await t.test(
    'in a lasting overload, strangers get a share, and one who keeps coming becomes a regular',
    async (t) => {
      const overload = new Overload({ slots: 2, time: 40 });
      overload.crowd(125, 90_000, anywhere);
      overload.simulation.advance(2000);
      overload.users(88_000);
      overload.simulation.advance(90_000);
      t.ok(overload.fared(2000, 50_000).served < 0.6);
      t.equal(overload.fared(75_000, 90_000).served, 1);

      const crowded = new Overload({ slots: 8, time: 40 });
      for (const round of [0, 1])
        crowded.stream(50 + 350 * round, 3000 + 10_000 * round, () => ({
          from: anywhere(1e6 + Math.floor(crowded.random() * 200)),
        }));
      crowded.crowd(100, 13_000, anywhere, { isStranger: true });
      crowded.simulation.advance(13_000);
      t.ok(crowded.busy(5000, 13_000, ({ isStranger }) => isStranger) > 0.04);
    },
  );
});

t.test('a pause covers what the refused requests had in common', async (t) => {
  const pausedAfter = (status, urls, between) => {
    const simulation = new Simulation(protecting({ ...P8, pause_on: [429, 503] }), () => {});
    for (const url of urls) {
      simulation.send({ url }).reply(status, ['Retry-After', '120']);
      if (between) simulation.send({ url: between }).reply();
    }
    return ['/report/other', '/wiki/x?action=history', '/wiki/x', '/'].filter((url) => simulation.send({ url }).code);
  };
  const reports = ['/report/a', '/report/b', '/report/c'];
  const all = ['/report/other', '/wiki/x?action=history', '/wiki/x', '/'];
  t.same(pausedAfter(503, reports), ['/report/other']);
  t.same(pausedAfter(503, reports, '/wiki/y'), ['/report/other']);
  t.same(
    pausedAfter(
      503,
      ['a', 'b', 'c'].map((title) => `/wiki/${title}?action=history`),
    ),
    ['/wiki/x?action=history'],
  );
  t.same(pausedAfter(503, ['/a', '/b/c', '/d']), all, 'nothing in common');
  t.same(pausedAfter(503, ['/a', '/b/c', '/d'], '/wiki/y'), [], 'and served between');
  t.same(pausedAfter(503, reports, '/report/d'), [], 'not in a row');
  t.same(pausedAfter(429, reports), all, "a vendor's overall 429");
  t.same(pausedAfter(429, reports, '/wiki/y'), ['/report/other'], "one endpoint's 429");
});

t.test('a kind that one target has paused goes to the other', async (t) => {
  const upstreams = { service: { url: [UPSTREAM, 'http://other'], protect: P8 } };
  const simulation = new Simulation({ upstreams, routes: [{ upstream: 'service' }] }, () => {});
  for (let n = 0; n < 3; n++) simulation.send({ url: '/report' }).reply(503, ['Retry-After', '120']);
  const { permit } = simulation.send({ url: '/report' });
  const { availability } = simulation.upstream;
  t.same(
    [UPSTREAM, 'http://other'].map((target) => availability.isAvailable(target, permit.words)),
    [false, true],
  );
});

t.test("a route's max_slots is not taken up by a paused kind, and holds through an edit to the route", async (t) => {
  const configOf = (more) => protecting({ concurrency: 8, max_wait: '1min' }, { routes: [{ max_slots: 2, ...more }] });
  const simulation = new Simulation(configOf(), () => {});
  const ask = (url, n) => simulation.send({ url, from: anywhere(n) });
  for (let n = 0; n < 3; n++) ask('/busy', n).reply(503, ['Retry-After', '30']);
  const requests = [ask('/busy', 3), ask('/busy', 4), ask('/fine', 5), ask('/fine', 6)];
  simulation.reload(configOf({ methods: 'GET' }));
  requests.push(ask('/fine', 7));
  t.strictSame(sentTimes(requests), [undefined, undefined, 0, 0, undefined]);
});

t.test('endpoints that were quick hang together', async (t) => {
  const simulation = timed();
  simulation.pages(30_000);
  for (const url of ['/search', '/cart', '/orders', '/account', '/feed', '/tags']) {
    simulation.stream(1, 30_000, () => ({ from: anywhere(1), url, takes: simulation.clock.now() < 10_000 ? 20 : 1e6 }));
  }
  simulation.advance(35_000);
  t.ok(simulation.longestPageWait() < 100, `${simulation.longestPageWait()}`);
});

t.test('with no overload, room costs nobody a refusal', async (t) => {
  const refusals = (concurrency, traffic) => {
    const simulation = timed({ concurrency, max_wait: '2s' }, { routes: [{}, { path: '/ping', priority: 'high' }] });
    let n = 0;
    for (const [perSecond, request] of traffic)
      simulation.stream(perSecond, 60_000, () => ({ from: anywhere(n++ % 500), ...request(n) }));
    simulation.advance(65_000);
    return simulation.requests.filter(({ code }) => code).length;
  };
  const pages = (takes) => () => ({ url: '/page', takes });
  const word = (n) => String(n % 200).replace(/\d/g, (digit) => 'abcdefghij'[digit]);
  t.equal(
    refusals(2, [
      [12, pages(100)],
      [0.2, () => ({ url: '/ping', takes: 2 })],
    ]),
    0,
    'a ping of high priority',
  );
  t.equal(
    refusals(4, [
      [8, pages(150)],
      [240, () => ({ url: '/asset', takes: 4 })],
    ]),
    0,
    'pages and their assets',
  );
  t.equal(refusals(8, [[16, (n) => ({ url: `/api/${word(n)}`, takes: 300 })]]), 0, 'many endpoints');
});
