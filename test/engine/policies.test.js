import { hash } from 'node:crypto';
import { parseList } from 'structured-headers';
import t from 'tap';
import { UPSTREAM } from '../support/config.js';
import { client, protecting, sentTimes, Simulation, statuses } from '../support/simulation.js';

const HOUR = 3_600_000;
const limited = (limits, more, service) => new Simulation({ routes: [{ name: 'api', limits }], ...more }, service);
const passed = (requests) => requests.filter(({ code }) => !code).length;

t.test('a quota follows the calendar of its time zone, across daylight-saving changes', async (t) => {
  const resetAfter = (time, rate, timezone) => {
    const simulation = limited({ algorithm: 'quota', rate, timezone });
    simulation.clock.epoch = Date.parse(time);
    const wait = Number(simulation.sendMany(2)[1].headers['retry-after']) * 1000;
    simulation.advance(wait - 1);
    const early = simulation.send();
    simulation.advance(1);
    t.strictSame([early.code, simulation.send().code], ['rate_limited', undefined]);
    return wait / HOUR;
  };
  t.equal(resetAfter('2027-03-28T00:00+01:00', '1/day', 'Europe/Berlin'), 23);
  t.equal(resetAfter('2027-10-31T00:00+02:00', '1/day', 'Europe/Berlin'), 25);
  t.equal(resetAfter('2027-10-31T02:30+02:00', '1/h', 'Europe/Berlin'), 0.5, 'the first 02:30');
  t.equal(resetAfter('2027-10-31T02:30+01:00', '1/h', 'Europe/Berlin'), 0.5, 'the second');
  t.equal(resetAfter('2027-09-04T12:00-04:00', '1/day', 'America/Santiago'), 12, 'a midnight that does not exist');
  t.equal(resetAfter('2027-09-05T01:00-03:00', '1/day', 'America/Santiago'), 23);
  t.equal(resetAfter('2027-01-01T10:15+05:30', '1/h', 'Asia/Kolkata'), 0.75);
  t.equal(resetAfter('2027-01-03T23:00Z', '1/week'), 1, 'a week starts on Monday');
  t.equal(resetAfter('2028-02-01T00:00Z', '1/month'), 29 * 24);
});

t.test('concurrency counts a request until both its client and the upstream are finished', async (t) => {
  const simulation = limited({ algorithm: 'concurrency', max: 2 }, {}, 1000);
  const [first, , third] = simulation.sendMany(3);
  t.match(third, { status: 429, headers: { 'retry-after': '1' } });
  first.leave();
  t.same([passed([simulation.send()]), passed([simulation.send({ from: client(2) })])], [0, 1]);
  simulation.advance(1000);
  t.equal(passed(simulation.sendMany(3)), 2);
  simulation.advance(1000);
  t.equal(simulation.store.usage()['limit 1 of api'].keys, 0);
});

t.test('when, unless and deny', async (t) => {
  const simulation = new Simulation({
    defaults: { deny: { headers: { 'User-Agent': { regex: '(?i)badbot' } } } },
    routes: [
      {
        deny: [{ ip: '10.0.0.9' }, { path: '/admin', methods: 'DELETE' }],
        limits: { rate: '1/h', when: { methods: 'POST' }, unless: { ip: '10.0.0.2' } },
      },
    ],
  });
  t.same(
    [{}, { method: 'POST' }, { method: 'POST', from: client(2) }].map((request) =>
      passed(simulation.sendMany(3, request)),
    ),
    [3, 1, 3],
  );
  const denied = [
    { headers: { 'user-agent': 'a BadBot/1' } },
    { from: client(9) },
    { url: '//ADMIN/x', method: 'DELETE' },
    { url: '/admin' },
  ];
  t.strictSame(
    denied.map((request) => simulation.send(request).status),
    [403, 403, 403, undefined],
  );
});

t.test('a dry run counts as it would, and changes nothing for the client', async (t) => {
  const simulation = limited([
    { algorithm: 'leaky_bucket', rate: '1/min', queue: 1, max_wait: '1h', dry_run: true },
    { rate: '1/h', key: 'header.X-A', if_missing: 'refuse', dry_run: true },
  ]);
  const requests = simulation.sendMany(3);
  simulation.advance(0);
  t.same(
    requests.map(({ context }) => context.outcome.charges[0].fits),
    [true, true, false],
  );
  t.same([statuses(requests), sentTimes(requests), requests[2].headers], [[200, 200, 200], [0, 0, 0], {}]);
});

t.test('count_status charges first, and refunds other replies', async (t) => {
  for (const algorithm of ['token_bucket', 'sliding_window', 'quota']) {
    const simulation = limited({ algorithm, rate: '2/h', count_status: 401 }, {}, (request, reply) =>
      simulation.clock.after(50, () => reply(request.answer)),
    );
    const attempt = (answer) => {
      const request = simulation.send({ answer });
      simulation.advance(100);
      return `${request.status} ${request.headers['x-ratelimit-remaining']}`;
    };
    t.equal(passed(simulation.sendMany(5, { answer: 200 })), 2, 'guesses cannot be sent in parallel');
    simulation.advance(100);
    t.same([200, 401, 200, 200, 401, 200].map(attempt), ['200 2', '401 1', '200 1', '200 1', '401 0', '429 0']);
  }
});

t.test("a refusal's parts can be replaced, and Retry-After stays", async (t) => {
  const refusal = { status: 418, headers: { 'X-Why': 'busy', 'retry-after': '0' }, body: 'später' };
  const [, own] = limited({ rate: '1/min', refusal }).sendMany(2);
  t.match(own, {
    status: 418,
    body: 'sp\xc3\xa4ter',
    headers: { 'x-why': 'busy', 'retry-after': '60', 'content-type': /text\/plain/ },
  });
  const [, shed] = new Simulation(protecting({ rate: '1/min', refusal: { status: 429 } })).sendMany(2);
  t.match(JSON.parse(shed.body), { status: 429, code: 'wait_too_long' });
});

t.test('the IETF headers are valid structured fields', async (t) => {
  const limits = [
    { rate: '10/s', burst: 20 },
    { algorithm: 'sliding_window', rate: '3/min' },
    { algorithm: 'concurrency', max: 5 },
    { algorithm: 'leaky_bucket', rate: '50/s', dry_run: true },
  ];
  const headersIn = (rate_limit_headers) => {
    const simulation = new Simulation({ rate_limit_headers, routes: [{ name: 'é "x"', limits }] });
    const request = simulation.send();
    simulation.advance(0);
    return request.headers;
  };
  const parse = (field) => parseList(field).map(([name, parameters]) => [name, Object.fromEntries(parameters)]);
  const name = (n) => `limit ${n} of %C3%A9 "x"`;
  const headers = headersIn('ietf');
  t.same(parse(headers['ratelimit-policy']), [
    [name(1), { q: 20, w: 2 }],
    [name(2), { q: 3, w: 60 }],
    [name(3), { q: 5, qu: 'concurrent-requests' }],
  ]);
  t.same(parse(headers.ratelimit), [[name(2), { r: 2, t: 60 }]]);
  t.same(
    ['ietf', 'both', 'none'].map((style) => Object.keys(headersIn(style)).length),
    [2, 5, 0],
  );
});

const KNOWN = {
  tiers: { gold: { priority: 'high' }, internal: null },
  consumers: {
    acme: { api_keys: ['acme-1', `sha256:${hash('sha256', 'acme-2')}`], tier: 'gold' },
    ours: { api_keys: 'ours', tier: 'internal' },
    plain: { api_keys: 'plain' },
  },
};
const withKey = (key, more) => ({ headers: { 'X-Api-Key': key }, ...more });

t.test('consumers and tiers', async (t) => {
  const simulation = limited({ rate: '2/h', burst: 1, tiers: { gold: { rate: '4/h' }, internal: 'unlimited' } }, KNOWN);
  t.equal(
    passed([
      ...simulation.sendMany(3, withKey('acme-1')),
      ...simulation.sendMany(3, withKey('acme-2', { from: client(2) })),
    ]),
    4,
  );
  t.same(
    ['ours', 'plain'].map((key) => passed(simulation.sendMany(9, withKey(key)))),
    [9, 1],
  );
  t.equal(
    passed(['made', 'up', `sha256:${hash('sha256', 'acme-2')}`].map((key) => simulation.send(withKey(key)))),
    1,
    'made-up keys share an address',
  );

  const exempt = limited({ rate: '1/h', unless: [{ tier: 'gold' }, { consumer: 'ours' }] }, KNOWN);
  t.same(
    ['acme-1', 'ours', 'plain'].map((key) => passed(exempt.sendMany(2, withKey(key)))),
    [2, 2, 1],
  );

  const queued = new Simulation(protecting({ concurrency: 1 }, KNOWN), 10);
  const requests = ['plain', 'ours', 'acme-1'].map((key) => queued.send(withKey(key)));
  queued.advance(100);
  t.same(sentTimes(requests), [0, 20, 10], "a tier's priority");
});

t.test("one tier's requests do not wipe what another has spent under the same key", async (t) => {
  for (const algorithm of ['token_bucket', 'sliding_window']) {
    const simulation = limited({ algorithm, key: 'ip', rate: '1/s', tiers: { gold: { rate: '10/h' } } }, KNOWN);
    const gold = [];
    for (let round = 0; round < 3; round++) {
      gold.push(...simulation.sendMany(10, withKey('acme-1')));
      simulation.advance(2000);
      simulation.send();
    }
    t.equal(passed(gold), 10);
  }
});

t.test('a request that fails auth is charged to its address, whatever the key', async (t) => {
  const limits = [
    { rate: '2/h', key: 'header.X-Api-Key' },
    { rate: '3/h', key: 'global' },
  ];
  const simulation = new Simulation({ ...KNOWN, routes: [{ auth: 'required', limits }] });
  const guesses = ['a', 'b', 'c'].map((key) => simulation.send(withKey(key)));
  t.same(statuses(guesses), [401, 401, 429]);
  t.equal(guesses[0].headers['www-authenticate'], 'ApiKey');
  t.equal(passed(simulation.sendMany(2, { ...withKey('plain'), from: client(2) })), 2);
});

t.test('cors', async (t) => {
  const cors = { origins: ['https://App.example.com/', 'https://*.example.org'], credentials: true, expose: 'X-Total' };
  const simulation = new Simulation(
    {
      ...KNOWN,
      routes: [
        { path: '/api', methods: ['GET', 'PUT'], cors, auth: 'required', limits: { rate: '1/h' } },
        {
          path: '/csv',
          when: { headers: { 'X-Format': 'csv' } },
          cors: { origins: '*', methods: 'GET', headers: 'X-Format' },
        },
        { path: '/csv/own', cors, deny: { headers: { 'X-Client': { present: false } } } },
        { path: '/' },
      ],
    },
    (_, reply) => reply(200, ['Access-Control-Allow-Origin', '*']),
  );
  const Origin = 'https://app.example.com';
  const preflight = (url, method, origin = Origin) =>
    simulation.send({
      url,
      method: 'OPTIONS',
      headers: {
        Origin: origin,
        'Access-Control-Request-Method': method,
        'Access-Control-Request-Headers': 'x-api-key',
      },
    });
  const readable = {
    'access-control-allow-origin': Origin,
    'access-control-allow-credentials': 'true',
    'access-control-expose-headers': /Retry-After.*X-Total/,
  };

  for (let i = 0; i < 3; i++) {
    t.match(preflight('/api', 'PUT'), {
      status: 204,
      headers: { ...readable, 'access-control-allow-methods': 'PUT', 'access-control-allow-headers': 'x-api-key' },
    });
  }
  t.same(
    statuses(
      ['https://a.b.example.org', 'https://example.org', 'https://evilexample.org', 'null'].map((origin) =>
        preflight('/api', 'GET', origin),
      ),
    ),
    [204, 403, 403, 403],
  );
  t.same(statuses([preflight('/csv', 'GET'), preflight('/csv', 'POST')]), [204, 403]);
  t.equal(preflight('/csv/own', 'POST').status, 204);
  t.equal(simulation.sent.length, 0);
  t.equal(preflight('/other', 'GET').status, 200, 'a route without cors leaves it to the upstream');

  const replies = [undefined, undefined, 'plain'].map((key) =>
    simulation.send({ url: '/api', headers: { Origin, ...(key && { 'X-Api-Key': key }) } }),
  );
  t.match(
    replies,
    [401, 429, 200].map((status) => ({ status, headers: readable })),
  );
  const foreign = simulation.send({ url: '/api', headers: { Origin: 'https://evil.test', 'X-Api-Key': 'ours' } });
  t.strictSame(
    [foreign.headers['access-control-allow-origin'], foreign.headers.vary],
    [undefined, 'Origin, X-Api-Key'],
  );
});

t.test('a reload', async (t) => {
  const withLimit = (limit) => ({ limits: { named: limit }, routes: [{ limits: 'named' }] });

  await t.test('keeps counters by name, or by route, algorithm, key and period', async (t) => {
    const own = { rate: '1/h' };
    const simulation = new Simulation({
      limits: { named: own },
      routes: [
        { path: '/a', limits: own },
        { path: '/b', limits: 'named' },
      ],
    });
    for (const url of ['/a', '/b']) simulation.send({ url });
    const other = { algorithm: 'quota', rate: '9/day' };
    simulation.reload({
      limits: { named: own },
      routes: [
        { path: '/c', limits: 'named' },
        { path: '/a', upstream: `${UPSTREAM}/x`, limits: [other, { rate: '2/h' }] },
      ],
    });
    t.same(
      ['/a', '/c'].map((url) => passed(simulation.sendMany(3, { url }))),
      [1, 0],
    );
  });

  await t.test('applies new figures from the next request, with a true Retry-After', async (t) => {
    for (const algorithm of ['token_bucket', 'sliding_window', 'quota']) {
      const simulation = new Simulation(withLimit({ algorithm, rate: '100/min' }));
      simulation.sendMany(50);
      simulation.reload(withLimit({ algorithm, rate: '2/min' }));
      const wait = Number(simulation.send().headers['retry-after']);
      t.equal(wait, algorithm === 'token_bucket' ? 30 : 60);
      simulation.advance(wait * 1000);
      t.equal(passed(simulation.sendMany(5)), 2);
      simulation.reload(withLimit({ algorithm, rate: '100/min' }));
      t.equal(passed(simulation.sendMany(200)), 98);
    }
  });

  await t.test('lets those who wait keep their turns', async (t) => {
    const leaky = (rate) => withLimit({ algorithm: 'leaky_bucket', rate, max_wait: '5min' });
    const simulation = new Simulation(leaky('100/min'));
    const requests = simulation.sendMany(4);
    simulation.reload(leaky('2/min'));
    requests.push(simulation.send());
    simulation.advance(60_000);
    t.same(sentTimes(requests).map(Math.round), [0, 600, 1200, 1800, 31_800]);
  });
});

t.test('guessing keys is bounded where auth is optional, and where a route has no limits', async (t) => {
  const simulation = new Simulation({
    ...KNOWN,
    auth: { wrong_keys: '3/min' },
    routes: [{}, { path: '/private', auth: 'required' }],
  });
  const consumerFor = (key) => simulation.send(withKey(key)).context.request.identity?.consumer;
  for (const key of 'abc') consumerFor(key);
  t.equal(consumerFor('plain'), undefined);
  t.match(simulation.send({ ...withKey('plain'), url: '/private' }), { status: 429, headers: { 'retry-after': '20' } });
  simulation.advance(20_000);
  t.ok(consumerFor('plain'));
  for (const key of 'abc') consumerFor(key);
  t.ok(consumerFor('plain'), 'once proved, it keeps working');
});
