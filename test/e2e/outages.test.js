// No one client, and no one stuck part, takes the gateway from the others.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync, writeFileSync } from 'node:fs';
import { Agent, createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needs } from '../support/programs.js';
import { freePort, heldService, listen, rawClient, send, service, statusesOf, until } from '../support/sockets.js';
import { certificate, folder, MAIN, proxyTo, startWeir, yamlOf } from '../support/weir.js';

const GET = 'GET / HTTP/1.1\r\nHost: a\r\n\r\n';
const SMALL_HEAP = { env: { NODE_OPTIONS: '--max-old-space-size=64' } };
const from = (n) => ({ localAddress: `127.0.0.${n}` });

/** Serves only so many connections at a time, each until it closes. */
function threadedService(t, threads, handle) {
  const http = createHttpServer(handle);
  const backlog = [];
  const serve = (socket) => {
    http.emit(
      'connection',
      socket.on('close', () => (backlog.length > 0 ? serve(backlog.shift()) : threads++)),
    );
    socket.resume();
  };
  return listen(
    t,
    createServer({ pauseOnConnect: true }, (socket) =>
      threads > 0 ? (threads--, serve(socket)) : backlog.push(socket),
    ),
  );
}

t.test('health checks neither crowd out nor overrule traffic that succeeds', async (t) => {
  let pings = 0;
  const handlers = {
    'a server with two threads': (req, res) => setTimeout(() => res.end(), req.url === '/ping' ? 0 : 120),
    'a check that fails': (req, res) => (req.url === '/ping' ? (pings++, res.writeHead(500).end()) : res.end()),
  };
  for (const [name, handle] of Object.entries(handlers)) {
    const isThreaded = name.includes('threads');
    const { url } = await (isThreaded ? threadedService(t, 2, handle) : service(t, handle));
    const health = { path: '/ping', every: isThreaded ? '50ms' : '700ms' };
    const gateway = await proxyTo(t, url, {
      upstream: { health, protect: { concurrency: isThreaded ? 2 : 20, max_wait: '1min' } },
    });
    const statuses = new Set();
    const client = async () => {
      for (let i = 0; i < 4 || (!isThreaded && pings < 4); i++) statuses.add((await gateway.send()).status);
    };
    await Promise.all(Array.from({ length: 6 }, client));
    t.same([...statuses], [200], name);
  }
});

t.test('bounds follow from the limit on open files', async (t) => {
  for (const workers of [1, 2]) {
    const gateway = await proxyTo(t, (await service(t)).url, { workers }, { openFiles: 256 });
    t.match(await gateway.event(/open files is 256/), { level: 'warn', connections: 64 });
    const crowd = Array.from({ length: 600 }, () => rawClient(t, gateway.port, GET));
    await Promise.all(crowd.map(({ socket, closed }) => Promise.race([once(socket, 'data').catch(() => {}), closed])));
    t.equal((await gateway.send('/', { from: 2 })).status, 200);
    t.equal((await gateway.api('GET', '/readyz')).status, 200);
    for (const { socket } of crowd) socket.destroy();
    await gateway.reaches('connections', 0);
    t.same(await statusesOf(4, () => gateway.send()), [200, 200, 200, 200]);
    t.notMatch(JSON.stringify(gateway.events), /taken out/);
  }
});

t.test('the address with the most connections makes room', needs('openssl'), async (t) => {
  const upstream = await service(t, (req, res) => req.url === '/hang' || res.end());
  const { files, cert } = certificate();
  const listen = ['127.0.0.1:0', { address: '127.0.0.1:0', tls: files }];
  const gateway = await proxyTo(t, upstream.url, { listen, clients: { max_connections: 20, header_timeout: '1min' } });
  const hogs = {
    idle: [gateway.port, GET],
    'half a head': [gateway.port, 'GET / HT'],
    'no handshake': [Number(new URL(gateway.urls[1]).port), ''],
    busy: [gateway.port, GET.replace('/', '/hang')],
  };
  for (const [name, [port, bytes]] of Object.entries(hogs)) {
    const held = Array.from({ length: 20 }, () => rawClient(t, port, bytes, from(2)));
    await gateway.reaches('connections', 20);
    t.equal((await gateway.send('/', { from: 2 })).status, 503, name);
    t.same([(await gateway.send()).status, (await send(gateway.urls[1], { ca: cert })).status], [200, 200], name);
    for (const { socket } of held) socket.destroy();
    await gateway.reaches('connections', 0);
  }
});

t.test('heads count towards the memory bound', async (t) => {
  const [stuck, free] = [await heldService(t), await service(t)];
  const config = {
    upstreams: { stuck: { url: stuck.url, protect: { concurrency: 1, queue: 20_000, max_wait: '7d' } } },
    routes: [{ upstream: 'stuck' }, { path: '/free', upstream: free.url }],
    clients: { header_timeout: '1min' },
  };
  const gateway = await startWeir(t, config, SMALL_HEAP);
  const head = (headers) => `GET / HTTP/1.1\r\nHost: a\r\n${headers}\r\n`;
  const large = `X-Pad: ${'a'.repeat(60_000)}\r\n`;
  const floods = {
    'too many headers': [1, head('a:b\r\n'.repeat(9000)).repeat(990), 'headers_too_large'],
    'a long pipeline': [1, head('ab:cd\r\n'.repeat(990)).repeat(990)],
    'many pipelines': [100, GET.repeat(990), 'buffers_full'],
    'large waiters': [1200, head(large), 'buffers_full'],
    'unfinished heads': [1200, head(large).slice(0, -2), 'buffers_full'],
  };
  for (const [name, [count, bytes, code]] of Object.entries(floods)) {
    gateway.log.length = 0;
    const clients = Array.from({ length: count }, (_, i) => rawClient(t, gateway.port, bytes, from(2 + (i % 50))));
    await (code ? gateway.logged((line) => line.code === code) : until(() => gateway.metric('buffered_bytes')));
    t.equal((await gateway.send('/free', { method: 'POST', body: 'a small body' })).status, 200, name);
    for (const { socket } of clients) socket.resetAndDestroy();
    await until(async () => (stuck.release(), (await gateway.metric('connections')) === 0));
    await gateway.reaches('buffered_bytes', 0);
  }
});

t.test('reading ahead for slow readers leaves room for request bodies', async (t) => {
  const page = Buffer.alloc(12_000_000);
  const upstream = await service(t, (req, res) => res.end(req.method === 'GET' ? page : 'ok'));
  const protect = { concurrency: 100, body_buffer: '16MB' };
  const gateway = await proxyTo(t, upstream.url, { upstream: { protect } }, SMALL_HEAP);
  for (let n = 2; n < 30; n++) rawClient(t, gateway.port, GET, from(n)).socket.pause();
  await until(async () => (await gateway.metric('buffered_bytes')) > 12_000_000);
  t.equal((await gateway.send('/', { method: 'POST', body: Buffer.alloc(1_000_000) })).status, 200);
});

t.test('a frozen worker holds up nothing, and is replaced; readiness is true', async (t) => {
  const { url } = await service(t);
  const config = {
    workers: 2,
    listen: `127.0.0.1:${await freePort()}`,
    shutdown: { timeout: '1s' },
    routes: [{ upstream: url }],
  };
  const gateway = await startWeir(t, config);
  const readiness = (status) => until(async () => (await gateway.api('GET', '/readyz')).status === status);
  await until(() => gateway.workerPids().length === 2);
  const freeze = (index) => process.kill(gateway.workerPids()[index], 'SIGSTOP');
  freeze(0);
  t.same(await statusesOf(6, () => gateway.send()), Array(6).fill(200));
  await gateway.reaches('workers', 1);
  await readiness(200);
  freeze(1);
  await readiness(503);
  t.equal((await gateway.reload({ ...config, keep_alive: '1min' })).status, 200);
  await gateway.event(/had stopped answering/);
  await until(() => gateway.workerPids().length === 4);
  await readiness(200);
  t.equal((await gateway.send()).status, 200);
  freeze(2);
  t.equal(await gateway.stop(), 0);
});

t.test('a stalled pipe under both logs stops nothing, even when a worker restarts', async (t) => {
  const [dir, port, admin] = [folder(), await freePort(), await freePort()];
  execFileSync('mkfifo', [join(dir, 'pipe')]);
  const pipe = openSync(join(dir, 'pipe'), 'r+');
  const routes = [{ path: '/api', upstream: (await service(t)).url }];
  writeFileSync(join(dir, 'gateway.yaml'), yamlOf({ listen: `127.0.0.1:${port}`, admin, workers: 2, routes }));
  const child = spawn(process.execPath, [MAIN, 'run'], { cwd: dir, stdio: ['ignore', pipe, pipe] });
  t.teardown(() => child.kill('SIGKILL'));
  const metrics = () =>
    send(`http://127.0.0.1:${admin}/metrics`).then(
      ({ text }) => text,
      () => '',
    );
  await until(async () => /^weir_workers 2/m.test(await metrics()));
  const flood = () => statusesOf(100, () => send(`http://127.0.0.1:${port}/${'a'.repeat(2000)}`));
  await flood();
  process.kill(Number.parseInt(execFileSync('pgrep', ['-P', child.pid])), 'SIGKILL');
  await until(async () => /^weir_workers 2.*^weir_worker_restarts_total 1/ms.test(await metrics()));
  t.same(new Set(await flood()), new Set([404]));
  t.ok(await until(async () => /^weir_workers 2/m.test(await metrics())));
  child.kill('SIGTERM');
  t.same(await once(child, 'exit'), [0, null]);
});

t.test('an access log that is a named pipe with no reader stops nothing', async (t) => {
  const dir = folder();
  execFileSync('mkfifo', [join(dir, 'pipe')]);
  const gateway = await proxyTo(t, (await service(t)).url, { access_log: 'pipe' }, { dir });
  const agent = new Agent({ keepAlive: true });
  t.teardown(() => agent.destroy());
  t.same(new Set(await statusesOf(100, () => gateway.send(`/${'a'.repeat(2000)}`, { agent }))), new Set([200]));
  t.equal(await gateway.stop(), 0);
});

t.test('a route that leads back to Weir is refused', async (t) => {
  for (const workers of [1, 2]) {
    const address = `127.0.0.1:${await freePort()}`;
    const gateway = await proxyTo(t, `http://${address}`, { listen: address, workers });
    t.match(await gateway.send(), { status: 508, json: { code: 'loop_detected' } });
    await gateway.reaches('requests_total', 2);
  }
  const inner = await proxyTo(t, (await service(t)).url);
  t.equal((await (await proxyTo(t, inner.url)).send()).status, 200, 'another Weir is no loop');
});

t.test('trailers that never end count towards the memory bound', async (t) => {
  const { url } = await service(t);
  const gateway = await proxyTo(t, url, { clients: { body_timeout: '1min' } }, SMALL_HEAP);
  const start = `POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Pad: ${'a'.repeat(60_000)}`;
  for (let i = 0; i < 400; i++) rawClient(t, gateway.port, start, from(2 + (i % 10)));
  await gateway.logged(({ code }) => code === 'buffers_full');
  t.equal((await gateway.send()).status, 200);
});

t.test('targets whose threads are all at work are not taken out for a silent check', async (t) => {
  const held = [];
  const handle = (req, res) => (req.url === '/ping' ? res.end() : held.push(res));
  const targets = [await threadedService(t, 1, handle), await threadedService(t, 1, handle)];
  const gateway = await proxyTo(
    t,
    targets.map(({ url }) => url),
    {
      upstream: { health: { path: '/ping', every: '200ms' }, protect: { concurrency: 2, max_wait: '1min' } },
    },
  );
  const replies = [gateway.send(), gateway.send('/', { from: 2 })];
  await until(() => held.length === 2);
  await sleep(1200);
  t.equal(await gateway.metric('target_up'), 2);
  for (const res of held) res.end();
  t.match(await Promise.all(replies), [{ status: 200 }, { status: 200 }]);
});

t.test('the admin port takes no pipelines', async (t) => {
  const gateway = await proxyTo(t, (await service(t)).url);
  const request = 'GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n';
  const text = await rawClient(t, Number(new URL(gateway.admin).port), request.repeat(500)).closed;
  t.ok(text.split('HTTP/1.1 200').length <= 2);
  t.equal((await gateway.api('GET', '/metrics')).status, 200);
});
