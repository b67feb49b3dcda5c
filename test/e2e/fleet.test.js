// Gateways that share a real Redis, which is killed, frozen and restarted under them.
import { Agent } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needsRedis, startCluster, startRedis, startSentinel } from '../support/redis.js';
import { freePort, heldService, rawClient, service, statusesOf, until } from '../support/sockets.js';
import { certificate, folder, startWeir } from '../support/weir.js';

/** Far above the default, so that a slow machine is not taken for a failing Redis. */
const timeout = '2s';

async function startFleet(t, redis, config, options = []) {
  const upstream = await service(t);
  const whole = { redis: { timeout, ...redis }, defaults: { upstream: upstream.url }, ...config };
  const fleet = [await startWeir(t, whole, options[0]), await startWeir(t, whole, options[1])];
  fleet.reaches = (name, value) => Promise.all(fleet.map((gateway) => gateway.reaches(name, value)));
  /** How many of `count` requests at once, spread over the fleet, are let through. */
  fleet.passing = async (count, path, options) => {
    const replies = await Promise.all(Array.from({ length: count }, (_, i) => fleet[i % 2].send(path, options)));
    return replies.filter(({ status }) => status === 200).length;
  };
  return fleet;
}

const TEN_AN_HOUR = { routes: [{ limits: { rate: '10/h', key: ['ip', 'path'] } }] };

/** Keeps requests going until stopped, and resolves to the statuses seen. */
function underLoad(fleet) {
  const agent = new Agent({ keepAlive: true });
  const statuses = new Set();
  let isOn = true;
  const clients = fleet.map(async (gateway) => {
    for (let n = 0; isOn; n++, await sleep(2)) statuses.add((await gateway.send(`/load-${n % 50}`, { agent })).status);
  });
  return async () => {
    isOn = false;
    await Promise.all(clients);
    agent.destroy();
    return [...statuses].filter((status) => status !== 200 && status !== 429);
  };
}

t.test('two gateways count as one, though their clocks differ by 10 s', needsRedis, async (t) => {
  const { url } = await startRedis(t);
  const skew = join(folder({ 'skew.cjs': 'const { now } = Date; Date.now = () => now() + 10_000;' }), 'skew.cjs');
  const routes = ['token_bucket', 'sliding_window', 'quota'].map((algorithm) => ({
    path: `/${algorithm}`,
    limits: { algorithm, rate: '10/month' },
  }));
  routes.push({ path: '/own', limits: [{ rate: '3/h', scope: 'instance' }, { rate: '8/h' }] });
  const fleet = await startFleet(t, { url }, { routes }, [{ env: { NODE_OPTIONS: `--require ${skew}` } }]);
  for (const { path } of routes) t.equal(await fleet.passing(50, path), path === '/own' ? 6 : 10, path);
  t.match(await fleet[0].event(/is listening/), { msg: /shared through Redis/ });
});

t.test('shared limiting resumes unaided after anything that befalls a single server', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const fleet = await startFleet(t, { url: redis.url }, TEN_AN_HOUR);
  const stopLoad = underLoad(fleet);
  const outage = (begin, end) => async (path) => {
    await begin();
    await fleet.reaches('redis_up', 0);
    t.equal(await fleet.passing(50, `${path}-meanwhile`), 20, 'each enforces the limit in full');
    await end();
    await fleet.reaches('redis_up', 1);
  };
  const mishaps = {
    scripts: () => redis.client.script('FLUSH'),
    data: () => redis.client.flushall(),
    restart: outage(redis.kill, redis.start),
    freeze: outage(
      () => redis.signal('SIGSTOP'),
      () => redis.signal('SIGCONT'),
    ),
    full: outage(
      () => redis.client.config('SET', 'maxmemory', 1),
      () => redis.client.config('SET', 'maxmemory', 0),
    ),
  };
  for (const [name, mishap] of Object.entries(mishaps)) {
    await mishap(`/${name}`);
    t.equal(await fleet.passing(50, `/${name}`), 10, name);
  }
  t.same(await stopLoad(), []);
  await until(() => fleet[0].events.filter(({ msg }) => /^Redis is/.test(msg)).length >= 6);
  t.same(
    fleet[0].events.filter(({ msg }) => /^Redis is/.test(msg)).map(({ level }) => level),
    ['error', 'info', 'error', 'info', 'error', 'info'],
  );
});

t.test('quota spent during a freeze is counted once, however long that lasts', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const [gateway] = await startFleet(
    t,
    { url: redis.url, timeout: '300ms' },
    { routes: [{ limits: { algorithm: 'quota', rate: '100/month', lease: false } }] },
  );
  const remaining = async () => Number((await gateway.send()).headers['x-ratelimit-remaining']);
  let expected = 100;
  for (const extra of [0, 3000]) {
    redis.signal('SIGSTOP');
    await Promise.all([gateway.send(), gateway.send()]);
    await statusesOf(3, () => gateway.send());
    await sleep(extra);
    redis.signal('SIGCONT');
    await gateway.reaches('redis_up', 1);
    t.equal(await remaining(), (expected -= 6));
  }
});

t.test('with Redis absent at start', needsRedis, async (t) => {
  const url = `redis://:hunter2@127.0.0.1:${await freePort()}`;
  const routes = [{ limits: { rate: '20/h', key: 'global' } }];
  const passing = async (on_failure) => {
    const gateway = await startWeir(t, {
      redis: { url, on_failure, expected_instances: 4 },
      defaults: { upstream: (await service(t)).url },
      routes,
    });
    t.match(await gateway.event(/Redis is unavailable/), { msg: /ECONNREFUSED/ });
    t.notMatch(JSON.stringify(gateway.events), /hunter2/);
    t.equal((await fetch(`${gateway.admin}/readyz`)).status, 200);
    const statuses = await statusesOf(25, () => gateway.send());
    t.equal(await gateway.metric('fallback_decisions_total'), 25);
    return [statuses.filter((status) => status === 200).length, statuses.at(-1)];
  };
  t.same(
    [await passing('local'), await passing('allow'), await passing('refuse')],
    [
      [6, 429],
      [25, 200],
      [0, 503],
    ],
  );
});

t.test('a password and TLS', needsRedis, async (t) => {
  const [{ files }, port] = [certificate(), await freePort()];
  const tls = [`tls-port ${port}`, `tls-cert-file ${files.cert}`, `tls-key-file ${files.key}`, 'tls-auth-clients no'];
  await startRedis(t, tls, { password: 'p@ss' });
  const fleet = await startFleet(
    t,
    { url: `rediss://:p%40ss@localhost:${port}`, tls: { ca: files.cert } },
    TEN_AN_HOUR,
  );
  t.equal(await fleet.passing(50, '/'), 10);
  const causeWith = async (redis) =>
    (await (await startWeir(t, { redis, routes: { upstream: 'http://127.0.0.1:1' } })).event(/unavailable/)).msg;
  t.match(await causeWith({ url: `rediss://localhost:${port}`, password: 'p@ss' }), /self.signed/);
  t.match(
    await causeWith({ url: `rediss://localhost:${port}`, password: 'wrong', tls: { ca: files.cert } }),
    /WRONGPASS/,
  );
});

t.test('a Cluster, with a node frozen and then restarted', needsRedis, async (t) => {
  const { cluster, nodes } = await startCluster(t);
  const fleet = await startFleet(t, { cluster }, TEN_AN_HOUR);
  const stopLoad = underLoad(fleet);
  t.equal(await fleet.passing(50, '/before'), 10);
  const outages = {
    frozen: [() => nodes[0].signal('SIGSTOP'), () => nodes[0].signal('SIGCONT')],
    killed: [nodes[1].kill, nodes[1].start],
  };
  for (const [name, [begin, end]] of Object.entries(outages)) {
    await begin();
    await fleet.reaches('redis_up', 0);
    t.equal(await fleet.passing(50, `/while-${name}`), 20);
    await end();
    for (const { client } of nodes) await until(async () => /cluster_state:ok/.test(await client.cluster('INFO')));
    await fleet.reaches('redis_up', 1);
    t.equal(await fleet.passing(50, `/after-${name}`), 10);
  }
  t.same(await stopLoad(), []);
});

t.test('Sentinel, with a failover from a frozen master', needsRedis, async (t) => {
  const { sentinel, master, replica } = await startSentinel(t);
  const fleet = await startFleet(t, { sentinel, timeout: '1s' }, TEN_AN_HOUR);
  const stopLoad = underLoad(fleet);
  t.equal(await fleet.passing(6, '/kept'), 6);
  await until(async () => (await replica.client.keys('*/kept*')).length === 1);
  await sleep(300);
  master.signal('SIGSTOP');
  await Promise.all(fleet.map((gateway) => gateway.event(/Redis is back/)));
  t.equal(await fleet.passing(50, '/kept'), 4);
  t.same(await stopLoad(), []);
});

t.test('a gateway is killed while it holds the only slot and the only place', needsRedis, async (t) => {
  const [{ url }, upstream] = [await startRedis(t), await heldService(t)];
  const [doomed, survivor] = await startFleet(
    t,
    { url },
    {
      upstreams: { one: { url: upstream.url, protect: { concurrency: 1, max_wait: '1min' } } },
      routes: [{ upstream: 'one', limits: { algorithm: 'concurrency', max: 1 } }],
    },
  );
  rawClient(t, doomed.port, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n');
  await until(() => upstream.held.length === 1);
  t.equal((await survivor.send()).status, 429);
  const waiting = survivor.send('/', { from: 2 });
  await survivor.reaches('queue_length', 1);
  await sleep(300);
  t.equal(upstream.held.length, 1);
  doomed.child.kill('SIGKILL');
  await until(() => upstream.held.length === 2);
  const answering = setInterval(upstream.release, 5);
  t.teardown(() => clearInterval(answering));
  t.equal((await waiting).status, 200);
  t.ok(await until(async () => (await survivor.send()).status === 200));
});

t.test('what ends during an outage, or at a shutdown, is given back', needsRedis, async (t) => {
  const [redis, upstream] = [await startRedis(t), await heldService(t)];
  const [gateway] = await startFleet(
    t,
    { url: redis.url, timeout: '500ms' },
    {
      shutdown: { timeout: '0s' },
      upstreams: { one: { url: upstream.url, protect: { concurrency: 1, max_wait: '1min' } } },
      routes: [
        {
          upstream: 'one',
          limits: [
            { algorithm: 'concurrency', max: 1 },
            { algorithm: 'quota', rate: '1/month', count_status: 401 },
          ],
        },
      ],
    },
  );
  const first = gateway.send();
  await until(() => upstream.held.length === 1);
  redis.signal('SIGSTOP');
  await gateway.reaches('redis_up', 0);
  upstream.release();
  await first;
  redis.signal('SIGCONT');
  await gateway.reaches('redis_up', 1);
  rawClient(t, gateway.port, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n');
  t.ok(await until(() => upstream.held.length === 1));

  gateway.child.kill('SIGTERM');
  await gateway.exited;
  const members = "return #cmsgpack.unpack(redis.call('GET', KEYS[1])).members";
  t.equal(await redis.client.eval(members, 1, 'weir:v1:protect:{one}'), 1);
});
