import { generateKeyPairSync } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SignJWT } from 'jose';
import t from 'tap';
import { needsRedis, startRedis } from '../support/redis.js';
import { heldService, service, until } from '../support/sockets.js';
import { folder, proxyTo, startWeir, weir, yamlOf } from '../support/weir.js';

const passing = async (gateway, count, path) =>
  (await Promise.all(Array.from({ length: count }, () => gateway.send(path)))).filter(({ status }) => status === 200)
    .length;

t.test('limits, metrics, logs, reloads and quotas cover all workers', async (t) => {
  const upstream = await service(t);
  const configOf = (tag) => ({
    workers: 3,
    trusted_proxies: '127.0.0.2',
    routes: [
      { upstream: upstream.url, limits: { algorithm: 'quota', rate: '40/month' }, response_headers: { 'X-Tag': tag } },
    ],
  });
  const gateway = await startWeir(t, configOf('old'));
  t.equal(await passing(gateway, 30, `/${'a'.repeat(2000)}`), 30);
  await gateway.reaches('requests_total', 30);
  await until(() => gateway.log.length === 30);

  writeFileSync(gateway.file, yamlOf(configOf('new')));
  await gateway.event(/Reloaded/);
  const replies = await Promise.all(Array.from({ length: 6 }, () => gateway.send()));
  t.same(new Set(replies.map(({ headers }) => headers['x-tag'])), new Set(['new']));
  gateway.child.kill('SIGTERM');
  t.equal(await gateway.exited, 0);
  t.equal(await passing(await startWeir(t, configOf('again'), { dir: gateway.dir }), 30), 4);
});

t.test('protect holds for the machine; a worker that dies is replaced, and what it held is freed', async (t) => {
  const upstream = await heldService(t);
  const gateway = await proxyTo(t, upstream.url, {
    workers: 2,
    upstream: { protect: { concurrency: 3, max_wait: '1min' } },
    route: { limits: { algorithm: 'concurrency', max: 8, key: 'global' } },
  });
  for (let i = 0; i < 8; i++) gateway.send('/', { from: 2 + i }).catch(() => {});
  await gateway.reaches('queue_length', 5);
  await gateway.reaches('slots_in_use', 3);
  t.equal((await gateway.send()).status, 429);
  t.same([await until(() => upstream.held.length >= 3 && upstream.held.length), await gateway.metric('slots')], [3, 3]);

  const workerPids = () => gateway.events.flatMap(({ worker, pid }) => (worker ? pid : []));
  await until(() => workerPids().length === 2);
  const [first, second] = workerPids();
  process.kill(first, 'SIGKILL');
  await until(() => workerPids().length === 3);
  process.kill(second, 'SIGKILL');
  await until(() => workerPids().length === 4);
  t.same([await gateway.metric('worker_restarts_total'), await gateway.metric('requests_total', '429')], [2, 1]);
  const answering = setInterval(upstream.release, 5);
  t.teardown(() => clearInterval(answering));
  t.equal(await passing(gateway, 8), 8);
});

t.test('workers share Redis with other gateways, and one another while it is down', needsRedis, async (t) => {
  const [redis, upstream] = [await startRedis(t), await service(t)];
  const config = { redis: { url: redis.url, timeout: '2s' }, route: { limits: { rate: '10/h', key: ['ip', 'path'] } } };
  const [several, single] = [
    await proxyTo(t, upstream.url, { ...config, workers: 2 }),
    await proxyTo(t, upstream.url, config),
  ];
  await several.reaches('fleet_processes', 3);
  t.equal((await passing(single, 4)) + (await passing(several, 20)), 10);
  await redis.kill();
  t.equal(await passing(several, 30, '/alone'), 10);
});

t.test('a failure to start is reported once', async (t) => {
  const taken = await service(t);
  const cwd = folder({
    'gateway.yaml': yamlOf({ workers: 2, listen: `127.0.0.1:${taken.port}`, routes: { upstream: taken.url } }),
  });
  t.match(await weir(['run'], { cwd }), {
    status: 1,
    stderr: /^cannot listen on .*another program is using that port\n$/,
  });
});

t.test('workers append whole lines to one log file', async (t) => {
  const gateway = await proxyTo(t, (await service(t)).url, { workers: 2, access_log: 'access.log' });
  await passing(gateway, 100, `/${'a'.repeat(2000)}`);
  gateway.child.kill('SIGTERM');
  await gateway.exited;
  t.equal(
    readFileSync(join(gateway.dir, 'access.log'), 'utf8')
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line)).length,
    100,
  );
});

t.test('keys that one worker has fetched serve all, and the next config, while their issuer is down', async (t) => {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const issuer = await service(t, (req, res) =>
    res.end(JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] })),
  );
  const { url } = await service(t);
  const config = (audience) => ({
    workers: 2,
    auth: { jwt: { jwks_url: issuer.url, audience, waive: ['issuer', 'exp'] } },
    routes: [{ upstream: url, auth: 'required' }],
  });
  const gateway = await startWeir(t, config('a'));
  const token = await new SignJWT({ sub: 'a', aud: 'a' }).setProtectedHeader({ alg: 'EdDSA' }).sign(privateKey);
  const present = async () => (await gateway.send('/', { headers: { Authorization: `Bearer ${token}` } })).status;
  t.equal(await present(), 200);
  await issuer.stop();
  await gateway.reload(config(['a', 'b']));
  t.same(await Promise.all(Array.from({ length: 20 }, present)), Array(20).fill(200));
});
