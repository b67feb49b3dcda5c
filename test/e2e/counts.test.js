// A count that was spent stays spent: through an edit, a restart, and whatever befalls Redis.
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { needsRedis, startRedis } from '../support/redis.js';
import { freePort, service, statusesOf, until } from '../support/sockets.js';
import { folder, startWeir, weir, yamlOf } from '../support/weir.js';

const { url: upstream } = await service(t);
const MONTHLY = { algorithm: 'quota', rate: '5/month' };
const LASTING = { quota: MONTHLY, window: { algorithm: 'sliding_window', rate: '5/h' }, bucket: { rate: '5/h' } };
const EACH_KIND = Object.entries(LASTING).map(([kind, limits]) => ({ path: `/${kind}`, limits }));

const configOf = (routes, more) => ({ defaults: { upstream }, routes, ...more });
const using = ({ url }, timeout = '2s') => ({ redis: { url, timeout } });
const passing = async (gateway, count, path) =>
  (await statusesOf(count, () => gateway.send(path))).filter((status) => status === 200).length;
const passingEach = (gateway, count) => Promise.all(EACH_KIND.map(({ path }) => passing(gateway, count, path)));
const outages = ({ events }) => events.filter(({ msg }) => /^Redis is unavailable/.test(msg)).length;

t.test('an edit that keeps a limit keeps its counters', async (t) => {
  const other = { path: '/other', limits: MONTHLY };
  const edits = [
    [{ path: '/api', methods: ['GET', 'POST'], limits: MONTHLY }, other],
    [other, { name: 'renamed', path: '/api', limits: MONTHLY }],
    [{ name: 'renamed', path: '/', limits: { ...MONTHLY, rate: '5/week' } }, other],
    [{ path: '/', limits: 'named' }, other],
    [{ path: '/api', limits: MONTHLY }, other],
  ].map((routes) => [
    routes,
    routes[0].limits === 'named' ? { limits: { named: { ...MONTHLY, rate: '5/week' } } } : {},
  ]);

  const check = async (t, shared, apply) => {
    let gateway = await startWeir(t, configOf(edits.at(-1)[0], shared));
    t.same([await passing(gateway, 6, '/api'), await passing(gateway, 1, '/other')], [5, 1]);
    for (const [routes, more] of edits) {
      gateway = await apply(gateway, configOf(routes, { ...shared, ...more }));
      t.equal(await passing(gateway, 1, '/api'), 0);
    }
    t.equal(await passing(gateway, 5, '/other'), 4);
  };
  await t.test('on a reload', (t) => check(t, {}, async (gateway, config) => (await gateway.reload(config), gateway)));
  await t.test('on a restart', (t) =>
    check(t, {}, async ({ stop, dir }, config) => (await stop(), startWeir(t, config, { dir }))),
  );
  await t.test('on a new gateway of a fleet', needsRedis, async (t) =>
    check(t, using(await startRedis(t)), async ({ stop }, config) => (await stop(), startWeir(t, config))),
  );
});

t.test('an edit that cannot be followed is refused, and one that starts afresh is logged', async (t) => {
  const routes = (prefix) => ['a', 'b'].map((name) => ({ path: `/${prefix}${name}`, limits: MONTHLY }));
  const named = (key) => ({ limits: { hourly: { rate: '5/h', key } }, defaults: { upstream, limits: 'hourly' } });
  const gateway = await startWeir(t, configOf(routes('old-'), named('ip')));
  t.match(await gateway.reload(configOf(routes('new-'), named('ip'))), {
    status: 422,
    text: /routes\[0\].*give it a name/,
  });
  await gateway.reload(configOf(routes('old-'), named('path')));
  t.match(await gateway.event(/change of key in hourly/), { level: 'warn', msg: /afresh/ });
});

t.test('a restart keeps every count that takes a while to refill', async (t) => {
  for (const workers of [1, 2]) {
    const config = configOf(EACH_KIND, { workers });
    const gateway = await startWeir(t, config);
    await passingEach(gateway, 3);
    t.equal(await gateway.stop(), 0);
    t.same(await passingEach(await startWeir(t, config, { dir: gateway.dir }), 5), [2, 2, 2]);
  }
});

t.test('a shutdown that cannot save its quotas exits with 1', async (t) => {
  const gateway = await startWeir(t, configOf([{ limits: MONTHLY }]));
  mkdirSync(join(gateway.dir, '.weir/quotas.jsonl.new'));
  await gateway.send();
  t.equal(await gateway.stop(), 1);
  t.ok(await gateway.event(/Quotas could not be saved/));
});

t.test('quotas that 0.1.0 saved are added to Redis, once', needsRedis, async (t) => {
  const [redis, dir] = [await startRedis(t), folder()];
  const now = new Date();
  const counters = [['127.0.0.1', 2, Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1)]];
  const lines = [{ format: 'weir-quotas', version: 1 }, { id: 'monthly', name: 'monthly', counters }, { batches: 1 }];
  mkdirSync(join(dir, '.weir'));
  writeFileSync(join(dir, '.weir/quotas.jsonl'), lines.map((line) => JSON.stringify(line) + '\n').join(''));
  const config = configOf([{ limits: 'monthly' }], { ...using(redis), limits: { monthly: MONTHLY } });
  for (const remaining of ['2', '1']) {
    const gateway = await startWeir(t, config, { dir });
    t.equal((await gateway.send()).headers['x-ratelimit-remaining'], remaining);
    gateway.child.kill('SIGKILL');
    await gateway.exited;
  }
});

t.test('a stall earns nobody a fresh allowance, and what is spent in it is added', needsRedis, async (t) => {
  for (const workers of [1, 2]) {
    const redis = await startRedis(t);
    const gateway = await startWeir(t, configOf(EACH_KIND, { ...using(redis, '500ms'), workers }));
    const other = await startWeir(t, configOf(EACH_KIND, using(redis)));
    await passingEach(gateway, 2);
    redis.signal('SIGSTOP');
    t.same(await passingEach(gateway, 6), [3, 3, 3]);
    redis.signal('SIGCONT');
    const used = async () =>
      (await other.api('GET', '/api/counters?ip=127.0.0.1')).json.counters?.every((c) => c.remaining === 0);
    t.ok(await until(used));
  }
});

t.test('a full Redis is one outage, and loses no count', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const gateway = await startWeir(t, configOf([{ limits: { ...MONTHLY, rate: '1000/month' } }], using(redis)));
  await redis.client.config('SET', 'maxmemory', 1);
  await statusesOf(100, () => gateway.send());
  await until(async () => /errorstat_OOM:count=\d\d/.test(await redis.client.info('errorstats')));
  t.same([outages(gateway), await gateway.metric('redis_up')], [1, 0]);
  await redis.client.config('SET', 'maxmemory', 0);
  const remaining = async () => (await gateway.api('GET', '/api/counters?ip=127.0.0.1')).json.counters?.[0].remaining;
  t.ok(await until(async () => (await remaining()) === 900));
});

t.test('what is owed at a shutdown is added at the next start, once', needsRedis, async (t) => {
  for (const workers of [1, 2]) {
    const [redis, dir] = [await startRedis(t), folder()];
    const config = configOf(EACH_KIND, { ...using(redis), workers });
    await redis.kill();
    for (const expected of [
      [2, 2, 2],
      [2, 2, 2],
    ]) {
      const gateway = await startWeir(t, config, { dir });
      t.same(await passingEach(gateway, 2), expected);
      t.equal(await gateway.stop(), 0);
    }
    await redis.start();
    const heirs = await Promise.all([startWeir(t, config, { dir }), startWeir(t, config, { dir })]);
    t.same(await passingEach(heirs[0], 3), [1, 1, 1]);
    t.ok(await until(() => !readdirSync(join(dir, '.weir')).some((name) => name.startsWith('debts'))));
  }
});

t.test('a reset reaches the stand-ins of every gateway', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const config = configOf([{ limits: { ...MONTHLY, lease: false } }], using(redis));
  const [one, other] = [await startWeir(t, config), await startWeir(t, config)];
  t.equal(await passing(other, 6), 5);
  await one.api('DELETE', '/api/counters?ip=127.0.0.1');
  await redis.kill();
  t.equal(await passing(other, 6), 5);
});

t.test('an ACL without channels, or one broken key, is no outage', needsRedis, async (t) => {
  const redis = await startRedis(t, ['user app on >p%ss ~* +@all']);
  const slow = await service(t, (req, res) => setTimeout(() => res.end(), 5));
  const config = {
    redis: { url: `redis://app@${redis.address}`, password: 'p%ss', timeout: '2s' },
    upstreams: { slow: { url: slow.url, protect: { concurrency: 1, max_wait: '1min' } } },
    limits: { hourly: { rate: '5/h' } },
    routes: [{ upstream: 'slow' }, { path: '/limited', upstream, limits: 'hourly' }],
  };
  const fleet = [await startWeir(t, config), await startWeir(t, config)];
  const replies = await Promise.all(Array.from({ length: 20 }, (_, i) => fleet[i % 2].send()));
  t.same(new Set(replies.map(({ status }) => status)), new Set([200]));
  await redis.client.lpush('weir:v1:bucket:hourly:{127.0.0.2}', 'not a bucket');
  await redis.client.multi().del('weir:v1:protect:{slow}').lpush('weir:v1:protect:{slow}', 'not a ledger').exec();
  t.same(await statusesOf(6, () => fleet[0].send('/limited', { from: 2 })), [200, 200, 200, 200, 200, 429]);
  t.equal((await fleet[0].send()).status, 200);
  t.equal((await passing(fleet[0], 3, '/limited')) + (await passing(fleet[1], 5, '/limited')), 5);
  t.same(fleet.map(outages), [0, 0]);
  t.equal(fleet[0].events.filter(({ msg }) => /wake-up channels/.test(msg)).length, 1);
});

t.test('one endpoint that is sharded behind', needsRedis, async (t) => {
  const redis = await startRedis(t, ['cluster-enabled yes', `cluster-port ${await freePort()}`]);
  await redis.client.cluster('ADDSLOTSRANGE', 0, 16383);
  await until(async () => /cluster_state:ok/.test(await redis.client.cluster('INFO')));
  const limits = [{ rate: '20/h', key: 'global', lease: false }, { rate: '100/h' }];
  const gateway = await startWeir(t, configOf([{ limits }], using(redis)));
  const replies = await Promise.all(Array.from({ length: 60 }, (_, i) => gateway.send('/', { from: 1 + (i % 10) })));
  t.same([replies.filter(({ status }) => status === 200).length, outages(gateway)], [20, 0]);
  t.equal(await gateway.metric('fallback_decisions_total'), 0);
});

t.test('an eviction policy is named, and a missing database is a failure', needsRedis, async (t) => {
  const redis = await startRedis(t, ['maxmemory-policy volatile-lru']);
  const gateway = await startWeir(t, configOf([{}], using(redis)));
  t.match(await gateway.event(/volatile-lru/), { level: 'warn' });
  t.equal((await gateway.api('GET', '/api/status')).json.redis.eviction_policy, 'volatile-lru');
  await gateway.stop();
  await redis.client.flushall();

  const run = (url) => weir(['run'], { cwd: folder({ 'gateway.yaml': yamlOf(configOf(EACH_KIND, using({ url }))) }) });
  t.match(await run(`${redis.url}/99`), { status: 1, stderr: /names a database that this Redis does not have/ });
  t.match(await run(`redis://:100%@${redis.address}`), { status: 2, stderr: /must be written %25/ });
  t.equal(await redis.client.dbsize(), 0);
});

t.test('a Redis that fills up by itself stays one outage', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const gateway = await startWeir(t, configOf([{ limits: { ...MONTHLY, key: 'path' } }], using(redis)));
  await gateway.send();
  const [, used] = /used_memory:(\d+)/.exec(await redis.client.info('memory'));
  await redis.client.config('SET', 'maxmemory', Number(used) + 60_000);
  await statusesOf(1000, (i) => gateway.send(`/${'a'.repeat(50)}${i}`));
  const refusals = async () => Number(/errorstat_OOM:count=(\d+)/.exec(await redis.client.info('errorstats'))?.[1]);
  const before = await until(refusals);
  await until(async () => (await refusals()) > before + 6);
  t.equal(outages(gateway), 1);
});

t.test('taking Redis away again finds the saved quotas as they were', needsRedis, async (t) => {
  const [redis, dir] = [await startRedis(t), folder()];
  for (const [more, count, expected] of [
    [{}, 3, 3],
    [using(redis), 1, 1],
    [{}, 1, 1],
    [using(redis), 5, 0],
  ]) {
    const gateway = await startWeir(t, configOf([{ limits: MONTHLY }], more), { dir });
    t.equal(await passing(gateway, count), expected);
    await gateway.stop();
  }
});

t.test(
  'a stand-in holds through an edit and a restart, an old reset, a lower tier and a smaller fleet',
  needsRedis,
  async (t) => {
    const redis = await startRedis(t);
    const tiered = { ...MONTHLY, rate: '2/month', key: 'ip', tiers: { gold: { rate: '5/month' } } };
    const config = (methods) => ({
      ...configOf([
        { path: '/api', methods, limits: tiered },
        { path: '/all', limits: { ...MONTHLY, key: 'global' } },
      ]),
      ...using(redis, '500ms'),
      workers: 2,
      tiers: { gold: {} },
      consumers: { acme: { api_keys: 'key', tier: 'gold' } },
    });
    const gold = ({ send }, count) => statusesOf(count, () => send('/api', { headers: { 'X-Api-Key': 'key' } }));
    const [gateway, other] = [await startWeir(t, config('GET')), await startWeir(t, config('GET'))];
    await gateway.reload(config(['GET', 'POST']));
    await gateway.api('DELETE', '/api/counters?ip=127.0.0.1');
    t.same(
      [await gold(gateway, 4), await passing(gateway, 1, '/api'), await passing(gateway, 6, '/all')],
      [[200, 200, 200, 200], 0, 5],
    );
    await other.stop();
    process.kill(gateway.workerPids()[0], 'SIGKILL');
    await until(() => gateway.workerPids().length === 3);
    redis.signal('SIGSTOP');
    t.same([await gold(gateway, 2), await passing(gateway, 2, '/all')], [[200, 429], 0]);
    await gateway.stop();
    t.same(await gold(await startWeir(t, undefined, { dir: gateway.dir }), 1), [429]);
  },
);

t.test('a shutdown during a stall counts nothing twice', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const config = configOf([{ limits: { ...MONTHLY, rate: '100/month', lease: false } }], using(redis, '500ms'));
  const gateway = await startWeir(t, config);
  redis.signal('SIGSTOP');
  await Promise.all(Array.from({ length: 20 }, () => gateway.send()));
  await gateway.stop();
  redis.signal('SIGCONT');
  t.equal((await (await startWeir(t, config, { dir: gateway.dir })).send()).headers['x-ratelimit-remaining'], '79');
});
