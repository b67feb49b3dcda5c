// A count that was spent stays spent, through an edit and a restart.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { configOf, EACH_KIND, MONTHLY, passing, passingEach, upstream, using } from '../support/counts.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { folder, startWeir } from '../support/weir.js';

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
