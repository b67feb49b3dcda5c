// Gateways that share a Redis. Usage: npm run bench:fleet [-- SCENARIO…]
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { BALANCERS } from '../test/support/fleet.js';
import { startRedis, withFleet } from './fleet/network.js';
import { goodput, waits } from './fleet/protect.js';
import { fastify, traefik, upstream, weir } from './lib/contenders.js';
import { CONTENDER_CORE, cpuTime, freePort, installPeers, machine, need, writeScratch } from './lib/processes.js';
import { race, wrk } from './lib/race.js';
import { chosen, median, table } from './lib/report.js';

need('wrk', 'nginx', 'redis-server', 'taskset');
installPeers();
const service = await upstream();
const SECONDS = 10;

/** Sends `perSecond` evenly, to gateways chosen by `pick`. Resolves to when each admitted request was sent and answered. */
async function offer(fleet, perSecond, pick) {
  // With no bound, a cold start leaves a backlog whose new connections fill the machine.
  const agent = new Agent({ keepAlive: true, maxSockets: 200 });
  const [admitted, pending] = [[], []];
  const started = performance.now();
  for (let n = 0; n < perSecond * SECONDS; n++) {
    while (n > ((performance.now() - started) * perSecond) / 1000) await sleep(1);
    const sentAt = performance.now() - started;
    const options = {
      host: '127.0.0.1',
      port: fleet[pick(n, fleet.length)].port,
      agent,
    };
    const note = ([res]) =>
      res.resume().statusCode === 200 && admitted.push({ sentAt, answeredAt: performance.now() - started });
    pending.push(once(request(options).end(), 'response').then(note));
  }
  await Promise.all(pending);
  agent.destroy();
  return admitted;
}

async function accuracy() {
  const [rate, burst] = [500, 500];
  const routes = [
    { upstream: `http://127.0.0.1:${service.port}`, limits: { rate: `${rate}/s`, burst, key: 'global' } },
  ];
  const rows = [];
  for (const [name, pick] of Object.entries(BALANCERS)) {
    const admitted = await withFleet(3, '5 ms', { routes }, (fleet) => offer(fleet, 10 * rate, pick));
    // Each decision lies between its sending and its answer, so this many were certainly decided within the span.
    const excess = (from, to) =>
      admitted.filter(({ sentAt, answeredAt }) => sentAt >= from && answeredAt <= to).length -
      (rate * (to - from)) / 1000;
    const spans = Array.from({ length: 100 }, (_, i) =>
      [200, 1000, 5000].map((length) => excess(i * 100, i * 100 + length)),
    ).flat();
    const seconds = Math.max(SECONDS, ...admitted.map(({ answeredAt }) => answeredAt / 1000));
    rows.push([
      name,
      admitted.length,
      `${((100 * admitted.length) / (burst + rate * seconds)).toFixed(2)}%`,
      `${Math.max(...spans)} of ${1.1 * burst}`,
    ]);
  }
  table(`A shared bucket of ${rate}/s under 10× overload, three gateways, 5 ms from Redis`, [
    ['traffic', 'admitted', 'of its figure', 'largest burst, and its bound'],
    ...rows,
  ]);
}

async function calls() {
  const routes = [{ upstream: `http://127.0.0.1:${service.port}`, limits: { rate: '100000/s' } }];
  const ratio = await withFleet(3, '5 ms', { routes }, async (fleet, redis) => {
    let requests = 0;
    for (let round = 0; round < 5; round++) for (const count of await Promise.all(fleet.map(wrk()))) requests += count;
    return requests / (await redis.scriptCalls());
  });
  console.log(
    `\nOn a busy key with three gateways 5 ms away, Redis sees one call for every ${Math.round(ratio)} requests.`,
  );
}

/** Each contender has a Redis of its own on its core, whose CPU time counts as the contender's. */
async function onRedis(startContender) {
  const redis = await startRedis(CONTENDER_CORE);
  const contender = await startContender(redis);
  return contender && { ...contender, helperPids: [redis.pid], stop: () => contender.stop().then(redis.stop) };
}

const MANY_CLIENTS = `local n
init = function() math.randomseed(os.time()); n = math.random(100000) end
request = function()
  n = (n + 1) % 100000
  wrk.headers["X-Forwarded-For"] = "100." .. math.floor(n / 65536) .. "." .. math.floor(n / 256) % 256 .. "." .. n % 256
  return wrk.format()
end`;
const manyClients = (connections) => wrk({ args: ['-s', writeScratch('clients.lua', MANY_CLIENTS)], connections });
const quietWeir = (redis, name, limits = { rate: '100/min' }) =>
  weir(service, { name, redis, trusted_proxies: '127.0.0.1', route: { limits } });
const traefikRedis = ({ port }) => ({ endpoints: [`127.0.0.1:${port}`] });

async function busy() {
  const contenders = [
    await onRedis(({ url }) => weir(service, { name: 'Weir on Redis', redis: { url } })),
    await weir(service, { name: 'Weir in memory' }),
    await onRedis(({ url }) => fastify(service, { redis: url })),
    await onRedis((redis) => traefik(service, { redis: traefikRedis(redis) })),
  ];
  await race("One busy key, with Redis's CPU time included, on loopback", contenders.filter(Boolean), wrk());
}

async function quiet() {
  const byHeader = {
    sourceCriterion: { ipStrategy: { depth: 1 } },
    flags: ['--entrypoints.web.forwardedheaders.trustedips=127.0.0.1'],
  };
  const contenders = [
    await onRedis(({ url }) => quietWeir({ url }, 'Weir on Redis')),
    await onRedis(({ url }) => fastify(service, { redis: url, behindProxy: true, limit: 100, period: 60_000 })),
    await onRedis((redis) => traefik(service, { redis: traefikRedis(redis), limit: 100, period: '1m', ...byHeader })),
  ];
  await race(
    "100,000 quiet keys, with Redis's CPU time included, on loopback",
    contenders.filter(Boolean),
    manyClients(),
  );
}

async function startCluster() {
  const nodes = [];
  for (let i = 0; i < 3; i++) {
    const bus = await freePort();
    nodes.push({
      bus,
      ...(await startRedis(
        undefined,
        '--cluster-enabled',
        'yes',
        '--cluster-port',
        bus,
        '--cluster-config-file',
        `nodes-${bus}.conf`,
      )),
    });
    await nodes[i].client.cluster('ADDSLOTSRANGE', i * 5462, Math.min(i * 5462 + 5461, 16383));
    await nodes[i].client.cluster('MEET', '127.0.0.1', nodes[0].port, nodes[0].bus);
  }
  for (const { client } of nodes) while (!/cluster_state:ok/.test(await client.cluster('INFO'))) await sleep(100);
  return nodes;
}

/** Requests a second that would keep the busiest server's core fully occupied. */
async function sizing() {
  const rows = [];
  const window = { algorithm: 'sliding_window', rate: '100/min' };
  for (const [name, isCluster, limits] of [
    ['one server, bucket'],
    ['one server, window', false, window],
    ['three-node Cluster, bucket', true],
  ]) {
    const servers = isCluster ? await startCluster() : [await startRedis()];
    const gateway = await quietWeir(
      isCluster ? { cluster: servers.map(({ port }) => `127.0.0.1:${port}`) } : { url: servers[0].url },
      name,
      limits,
    );
    const capacityAt = async (connections) => {
      const rounds = [];
      for (let round = 0; round < 5; round++) {
        const before = servers.map(({ pid }) => cpuTime(pid));
        const requests = await manyClients(connections)(gateway);
        rounds.push((requests * 1e9) / Math.max(...servers.map(({ pid }, i) => cpuTime(pid) - before[i])));
      }
      return (Math.round(median(rounds) / 1000) * 1000).toLocaleString('en-US');
    };
    rows.push([name, await capacityAt(1), await capacityAt(64)]);
    for (const program of [gateway, ...servers]) await program.stop();
  }
  table('Requests a second on quiet keys that fill a Redis core, on loopback', [
    ['Redis', 'one at a time', '64 at a time'],
    ...rows,
  ]);
}

console.log(machine());
for (const [, run] of chosen({ accuracy, goodput, waits, calls, busy, quiet, sizing })) await run();
process.exit();
