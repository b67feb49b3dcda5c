// Gateways whose Redis is at the far end of a network that delays, goes silent, and moves keys about.
import { createServer as createTlsServer } from 'node:tls';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needsRedis, startCluster, startRedis } from '../support/redis.js';
import { startRelay } from '../support/relay.js';
import { freePort, heldService, listen, rawClient, service, statusesOf, until } from '../support/sockets.js';
import { certificate, startWeir } from '../support/weir.js';

const outages = ({ events }) => events.filter(({ msg }) => /^Redis is unavailable/.test(msg)).length;

async function relayTo(t, port, delay) {
  const relay = await startRelay(port, delay);
  t.teardown(relay.stop);
  return relay;
}

const protecting = (redis, url, protect, route) => ({
  redis,
  upstreams: { app: { url, protect: { max_wait: '1min', ...protect } } },
  routes: [{ upstream: 'app', ...route }],
});

/** Everything that the gateway sends to Redis is held back, until the result is called. */
function holdCalls(relay) {
  const links = relay.links.filter(({ sent }) => /\beval/.test(sent));
  for (const { far } of links) far.cork();
  const held = () => links.reduce((sum, { far }) => sum + far.writableLength, 0);
  return { held, release: () => links.forEach(({ far }) => far.uncork()) };
}

t.test('a request that has a slot in its gateway waits for nothing from Redis', needsRedis, async (t) => {
  const [relay, upstream] = [await relayTo(t, (await startRedis(t)).port, 5), await service(t)];
  const config = protecting({ url: relay.url, timeout: '20s' }, upstream.url, { concurrency: 8 });
  const fleet = [await startWeir(t, config), await startWeir(t, config)];
  for (const gateway of fleet) await statusesOf(5, () => gateway.send());
  const calls = holdCalls(relay);
  for (const gateway of fleet) t.same(await statusesOf(5, () => gateway.send()), Array(5).fill(200));
  t.same(fleet.map(outages), [0, 0]);
  calls.release();
});

t.test("a limit and a turn are asked for together, and a refused request's turn is not lost", needsRedis, async (t) => {
  const [redis, upstream] = [await startRedis(t), await service(t)];
  const relay = await relayTo(t, redis.port, 20);
  const limits = { rate: '1/h', lease: false };
  const gateway = await startWeir(
    t,
    protecting({ url: relay.url, timeout: '20s' }, upstream.url, { rate: '1/min', burst: 2 }, { limits }),
  );
  const ledger = (field) =>
    redis.client.eval(`return cmsgpack.unpack(redis.call('GET', KEYS[1])).${field}`, 1, 'weir:v1:protect:{app}');
  await until(() =>
    ledger('paidAt').then(
      () => true,
      () => false,
    ),
  );
  const link = relay.links.find(({ sent }) => /\beval/.test(sent));
  link.far.pause();
  const first = gateway.send();
  await until(
    async () => (await ledger('members[1].dealt')) === 1 && (await redis.client.keys('*bucket*')).length === 1,
  );
  link.far.resume();
  t.equal((await first).status, 200);
  t.same(await statusesOf(3, () => gateway.send()), [429, 429, 429]);
  await until(async () => (await ledger('paidAt')) < Date.now() + 61_000);
  t.equal((await gateway.send('/', { from: 2 })).status, 200);
});

t.test('the cap holds when one gateway alone is cut off, and it rejoins', needsRedis, async (t) => {
  const [redis, upstream] = [await startRedis(t), await heldService(t)];
  const relay = await relayTo(t, redis.port, 1);
  const [near, far] = await Promise.all(
    [redis.url, relay.url].map((url) =>
      startWeir(t, protecting({ url, timeout: '1s' }, upstream.url, { concurrency: 4 })),
    ),
  );
  const send = (gateway, from) =>
    rawClient(t, gateway.port, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n', { localAddress: `127.0.0.${from}` });
  for (let n = 0; n < 10; n++) send(near, 2 + n);
  await until(() => upstream.held.length === 4);
  relay.isCut = true;
  for (let n = 0; n < 10; n++) send(far, 20 + n);
  await far.reaches('redis_up', 0);
  t.equal(upstream.held.length, 4, 'it takes nothing at once');
  await sleep(700);
  upstream.release();
  await until(() => upstream.seen.length >= 8);
  t.equal(upstream.held.length, 4);
  relay.isCut = false;
  await far.reaches('redis_up', 1);
  t.ok(await until(() => (upstream.release(), upstream.seen.length === 20)));
  upstream.release();
});

t.test('a wake-up connection that goes silent is replaced', needsRedis, async (t) => {
  const [relay, upstream] = [await relayTo(t, (await startRedis(t)).port), await service(t)];
  const gateway = await startWeir(t, protecting({ url: relay.url, timeout: '1s' }, upstream.url, { concurrency: 8 }));
  const subscribers = () => relay.links.filter(({ sent }) => /subscribe/.test(sent));
  await until(() => subscribers().length === 1);
  await statusesOf(3, () => gateway.send());
  await sleep(300);
  subscribers()[0].isSilent = true;
  await gateway.event(/wake-up channel has gone silent/);
  await until(() => subscribers().length === 2);
  t.same([(await gateway.send()).status, outages(gateway)], [200, 0]);
});

t.test("a Cluster's connection that goes silent is replaced", needsRedis, async (t) => {
  const [port, bus] = [await freePort(), await freePort()];
  const relay = await relayTo(t, port);
  const settings = [
    'cluster-enabled yes',
    `cluster-port ${bus}`,
    'cluster-announce-ip 127.0.0.1',
    `cluster-announce-port ${relay.port}`,
  ];
  const { client } = await startRedis(t, settings, { port });
  await client.cluster('ADDSLOTSRANGE', 0, 16383);
  await until(async () => /cluster_state:ok/.test(await client.cluster('INFO')));
  const routes = [{ upstream: (await service(t)).url, limits: { rate: '2/h', lease: false } }];
  const gateway = await startWeir(t, { redis: { cluster: relay.address, timeout: '1s' }, routes });
  t.equal((await gateway.send()).status, 200);
  for (const link of relay.links) link.isSilent = true;
  await gateway.event(/Redis is back/);
  t.same(await statusesOf(2, () => gateway.send()), [200, 429]);
});

t.test('sharing goes on while a Cluster moves its hash slots', needsRedis, async (t) => {
  const [{ cluster, nodes }, upstream] = [await startCluster(t), await service(t)];
  const limits = [
    { rate: '10/h', lease: false },
    { algorithm: 'quota', rate: '100/month', lease: false },
  ];
  const config = protecting({ cluster, timeout: '1s' }, upstream.url, { concurrency: 2 }, { limits });
  const fleet = [await startWeir(t, config), await startWeir(t, config)];
  const passing = async (count) =>
    (await statusesOf(count, (i) => fleet[i % 2].send())).filter((status) => status === 200).length;
  t.equal(await passing(3), 3);

  const ids = await Promise.all(nodes.map(({ client }) => client.cluster('MYID')));
  const moves = [];
  for (const tag of ['127.0.0.1', 'app', 'weir:v1:processes']) {
    const slot = await nodes[0].client.cluster('KEYSLOT', tag);
    const from = Math.floor(slot / 5462);
    const to = (from + 1) % 3;
    await nodes[to].client.cluster('SETSLOT', slot, 'IMPORTING', ids[from]);
    await nodes[from].client.cluster('SETSLOT', slot, 'MIGRATING', ids[to]);
    moves.push({ slot, to, source: nodes[from].client });
  }
  const moveKeys = async (count) => {
    for (const { slot, to, source } of moves)
      for (const key of await source.cluster('GETKEYSINSLOT', slot, count))
        await source.migrate('127.0.0.1', nodes[to].port, key, 0, 5000);
  };
  await sleep(1200);
  await moveKeys(1);
  t.equal(await passing(3), 3);
  await sleep(1200);
  await moveKeys(10);
  t.equal(await passing(2), 2);
  for (const { slot, to } of moves)
    for (const node of [nodes[to], ...nodes]) await node.client.cluster('SETSLOT', slot, 'NODE', ids[to]);
  t.equal(await passing(6), 2);
  t.same(fleet.map(outages), [0, 0]);
  for (const gateway of fleet) t.equal(await gateway.metric('fallback_decisions_total'), 0);
});

t.test('each node of a Cluster, each sentinel and their master is asked for by name', needsRedis, async (t) => {
  const { files, cert, key } = certificate();
  const routes = [{ upstream: (await service(t)).url, limits: { rate: '2/h' } }];
  /** Like a load balancer that routes by the server name, it passes on no connection that lacks one. */
  const byName = (port) => {
    const server = createTlsServer({ cert, key }, (near) => {
      if (near.servername !== 'localhost') return near.destroy();
      const far = connect(port, '127.0.0.1').on('error', () => near.destroy());
      near
        .on('error', () => {})
        .on('close', () => far.destroy())
        .pipe(far)
        .pipe(near);
    });
    return listen(t, server);
  };
  const works = async (where) => {
    const gateway = await startWeir(t, { redis: { ...where, tls: { ca: files.cert }, timeout: '2s' }, routes });
    await gateway.reaches('redis_up', 1);
    t.same(await statusesOf(3, () => gateway.send()), [200, 200, 429]);
  };

  const port = await freePort();
  const front = await byName(port);
  const announced = [
    'cluster-announce-hostname localhost',
    'cluster-preferred-endpoint-type hostname',
    `cluster-announce-port ${front.port}`,
  ];
  const { client } = await startRedis(t, ['cluster-enabled yes', `cluster-port ${await freePort()}`, ...announced], {
    port,
  });
  await client.cluster('ADDSLOTSRANGE', 0, 16383);
  await until(async () => /cluster_state:ok/.test(await client.cluster('INFO')));
  await works({ cluster: `localhost:${front.port}` });

  const master = await byName((await startRedis(t)).port);
  const watching = [
    'sentinel resolve-hostnames yes',
    'sentinel announce-hostnames yes',
    `sentinel monitor main localhost ${master.port} 1`,
  ];
  const sentinel = await byName((await startRedis(t, watching, { args: ['--sentinel'] })).port);
  await works({ sentinel: { name: 'main', nodes: `localhost:${sentinel.port}` } });
});

t.test('a refusal by 16 shards takes one round trip', needsRedis, async (t) => {
  const redis = await startRedis(t);
  const routes = [{ upstream: (await service(t)).url, limits: { rate: '20/h', shards: 16, lease: false } }];
  const gateway = await startWeir(t, { redis: { url: redis.url, timeout: '2s' }, routes });
  t.same(await statusesOf(21, () => gateway.send()), [...Array(20).fill(200), 429]);
  const before = await gateway.metric('redis_calls_total');
  t.same(await statusesOf(5, () => gateway.send()), Array(5).fill(429));
  t.equal((await gateway.metric('redis_calls_total')) - before, 5);
});

t.test(
  'a gateway of release 0.1 keeps its slots, and its script can read what this one writes',
  needsRedis,
  async (t) => {
    const [redis, upstream] = [await startRedis(t), await heldService(t)];
    const onLedger = (script) => redis.client.eval(script, 1, 'weir:v1:protect:{app}');
    await onLedger(`local seenAt = redis.call('TIME')[1] * 1000 + 60000
    local old = { owner = 'old', held = 2, wants = 0, turns = { seenAt }, seenAt = seenAt, pass = 0, lane = 1, clients = 1, cost = 1 }
    redis.call('SET', KEYS[1], cmsgpack.pack({
      members = { old }, level = 0, paidAt = 0, interval = 0, burst = 1, slots = 4, leader = 'old', ledUntil = 0, pauses = {} }))`);
    const gateway = await startWeir(t, protecting({ url: redis.url, timeout: '2s' }, upstream.url, { concurrency: 4 }));
    for (const from of [2, 3, 4])
      rawClient(t, gateway.port, 'GET / HTTP/1.1\r\nHost: a\r\n\r\n', { localAddress: `127.0.0.${from}` });
    await until(async () => upstream.held.length > 0 && (await gateway.metric('queue_length')) === 2);
    t.equal(upstream.held.length, 1);
    const { members, ...ledger } = JSON.parse(
      await onLedger("return cjson.encode(cmsgpack.unpack(redis.call('GET', KEYS[1])))"),
    );
    t.match(ledger, { level: 0, slots: 4, ledUntil: Number, leader: String });
    t.match(members, [
      { owner: 'old', held: 2 },
      { held: 1, wants: 1, turns: {}, lane: 1, pass: 0, clients: 1, cost: 1, seenAt: Number },
    ]);
    upstream.release();
  },
);
