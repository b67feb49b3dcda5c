// Gateways, their Redis, and the distance between them.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { weirWith } from '../lib/contenders.js';
import { benchPath, freePort, scratch, start } from '../lib/processes.js';

export async function startRedis(core, ...args) {
  const port = await freePort();
  const server = await start(
    'redis-server',
    ['--port', port, '--bind', '127.0.0.1', '--save', '', '--dir', scratch, ...args].map(String),
    { port, core },
  );
  const client = new Redis(port, '127.0.0.1');
  const scriptCalls = async () =>
    [...(await client.info('commandstats')).matchAll(/cmdstat_eval\w*:calls=(\d+)/g)].reduce(
      (sum, [, calls]) => sum + Number(calls),
      0,
    );
  return {
    ...server,
    url: `redis://127.0.0.1:${port}`,
    client,
    scriptCalls,
    stop: () => (client.disconnect(), server.stop()),
  };
}

/** Gateways whose Redis is `distance` away, which is one of DISTANCES. A single one has no Redis. */
export async function startFleet(size, distance, config) {
  const redis = size > 1 ? await startRedis() : undefined;
  const relay = redis && fork(benchPath('fleet/relay.js'), [redis.port, distance]);
  const shared = relay && { url: (await once(relay, 'message'))[0] };
  const gateways = [];
  while (gateways.length < size) gateways.push(await weirWith({ ...config, redis: shared }, {}));
  // Long enough for each to learn the fleet's size.
  await sleep(1500);
  const stop = async () => {
    await Promise.all(gateways.map((gateway) => gateway.stop()));
    relay?.kill();
    await redis?.stop();
  };
  return { gateways, redis, stop };
}

export async function withFleet(size, distance, config, work) {
  const { gateways, redis, stop } = await startFleet(size, distance, config);
  const result = await work(gateways, redis);
  await stop();
  return result;
}
