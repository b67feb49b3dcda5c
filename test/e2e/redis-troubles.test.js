// A count that was spent stays spent, whatever befalls Redis.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { configOf, EACH_KIND, MONTHLY, outages, passing, passingEach, upstream, using } from '../support/counts.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { freePort, service, statusesOf, until } from '../support/sockets.js';
import { folder, startWeir, weir, yamlOf } from '../support/weir.js';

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
