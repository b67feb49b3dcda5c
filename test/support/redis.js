// Real Redis servers on free loopback ports. REDIS_SERVER names another program to use, such as valkey-server.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { needs } from './programs.js';
import { freePort, until } from './sockets.js';
import { folder } from './weir.js';

const PROGRAM = process.env.REDIS_SERVER ?? 'redis-server';
export const needsRedis = needs(PROGRAM);

export async function startRedis(t, settings = [], { args = [], password, port } = {}) {
  const dir = folder();
  port ??= await freePort();
  const lines = [
    `port ${port}`,
    'bind 127.0.0.1',
    'save ""',
    `dir ${dir}`,
    ...settings,
    ...(password ? [`requirepass ${password}`] : []),
  ];
  writeFileSync(join(dir, 'redis.conf'), lines.join('\n'));
  const client = new Redis({
    port,
    host: '127.0.0.1',
    password,
    retryStrategy: () => 20,
    maxRetriesPerRequest: null,
  }).on('error', () => {});
  let child;
  const server = {
    port,
    client,
    address: `127.0.0.1:${port}`,
    url: `redis://127.0.0.1:${port}`,
    signal: (name) => child.kill(name),
    start: () => {
      child = spawn(PROGRAM, [join(dir, 'redis.conf'), ...args], { stdio: 'ignore' });
      server.pid = child.pid;
      return client.ping();
    },
    kill: () => child.kill('SIGKILL') && once(child, 'exit'),
  };
  t.teardown(() => (client.disconnect(), server.kill()));
  await server.start();
  return server;
}

export async function startCluster(t) {
  const nodes = [];
  for (let i = 0; i < 3; i++) {
    const bus = await freePort();
    nodes.push({
      ...(await startRedis(t, ['cluster-enabled yes', `cluster-port ${bus}`, 'cluster-node-timeout 60000'])),
      bus,
    });
    await nodes[i].client.cluster('ADDSLOTSRANGE', i * 5462, Math.min(i * 5462 + 5461, 16383));
    await nodes[i].client.cluster('SET-CONFIG-EPOCH', i + 1);
  }
  for (const { port, bus } of nodes.slice(1)) await nodes[0].client.cluster('MEET', '127.0.0.1', port, bus);
  for (const { client } of nodes) await until(async () => /cluster_state:ok/.test(await client.cluster('INFO')));
  return { nodes, cluster: nodes.map(({ address }) => address) };
}

export async function startSentinel(t) {
  const master = await startRedis(t, ['repl-diskless-sync-delay 0']);
  const replica = await startRedis(t, [`replicaof 127.0.0.1 ${master.port}`]);
  await until(async () => /master_link_status:up/.test(await replica.client.info('replication')));
  const watching = [
    `sentinel monitor main 127.0.0.1 ${master.port} 1`,
    'sentinel down-after-milliseconds main 1500',
    'sentinel failover-timeout main 3000',
  ];
  const watcher = await startRedis(t, watching, { args: ['--sentinel'] });
  await until(async () => (await watcher.client.call('SENTINEL', 'REPLICAS', 'main')).flat().includes('ok'));
  return { master, replica, sentinel: { name: 'main', nodes: [watcher.address] } };
}
