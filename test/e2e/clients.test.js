// What a client may cost, and how it is told when it asks for more.
import { existsSync } from 'node:fs';
import { Agent } from 'node:http';
import t from 'tap';
import { needs } from '../support/programs.js';
import { heldService, rawClient, send, service, statusesOf, until } from '../support/sockets.js';
import { certificate, proxyTo } from '../support/weir.js';

const GET = 'GET / HTTP/1.1\r\nHost: a\r\n\r\n';
const post = (headers) => `POST / HTTP/1.1\r\nHost: a\r\n${headers}\r\n\r\n`;

t.test('100 Continue comes only once the request is admitted', async (t) => {
  const upstream = await service(t);
  const weir = await proxyTo(t, upstream.url, { route: { limits: { rate: '1/h' } } });
  const asking = post('Expect: 100-continue\r\nContent-Length: 4');
  const admitted = rawClient(t, weir.port, asking);
  await admitted.sees(/^HTTP\/1.1 100 Continue\r\n\r\n$/);
  admitted.socket.write('body');
  await admitted.sees(/200 OK/);
  t.strictSame([upstream.seen[0].body.toString(), upstream.seen[0].headers.expect], ['body', undefined]);
  t.match(await rawClient(t, weir.port, asking).closed, /^HTTP\/1.1 429.*Connection: close/s);
});

t.test('a large refused upload leaves the refusal readable and the connection usable', async (t) => {
  const weir = await proxyTo(t, (await service(t)).url, {
    route: { limits: { rate: '1/h', when: { methods: 'POST' } } },
  });
  await weir.send('/', { method: 'POST' });
  const body = 'x'.repeat(5_000_000);
  t.match(
    await rawClient(t, weir.port, post('Content-Length: 5000000') + body + GET).sees(/ok$/),
    /^HTTP\/1.1 429.*HTTP\/1.1 200/s,
  );
  const closing = rawClient(t, weir.port, post('Connection: close\r\nContent-Length: 5000000') + body);
  t.match(await closing.closed, /^HTTP\/1.1 429/);
  t.equal(closing.error, undefined);
});

t.test('max_body', async (t) => {
  const upstream = await service(t);
  for (const protect of [undefined, { concurrency: 1 }]) {
    const weir = await proxyTo(t, upstream.url, { upstream: { protect }, route: { max_body: '1kb' } });
    const statusOf = async (size, headers) =>
      (await weir.send('/', { method: 'POST', body: Buffer.alloc(size), headers })).status;
    const chunked = { 'Transfer-Encoding': 'chunked' };
    t.same(
      [await statusOf(1024), await statusOf(1025), await statusOf(1024, chunked), await statusOf(1025, chunked)],
      [200, 413, 200, 413],
    );
    t.ok(await weir.settles());
  }
  t.equal(upstream.seen.length, 4);
});

t.test('pipelined requests go one at a time and in order', async (t) => {
  const upstream = await service(t, (req, res) => res.end(`<${req.url}>`));
  const weir = await proxyTo(t, upstream.url);
  const numbers = Array.from({ length: 50 }, (_, i) => `/${i}`);
  const text = await rawClient(t, weir.port, numbers.map((path) => GET.replace('/', path)).join('')).sees(/<\/49>/);
  t.same(text.match(/(?<=<)\/\d+/g), numbers);
  t.equal(upstream.accepted, 1);
  await rawClient(t, weir.port, GET.repeat(1500)).closed;
  t.ok(await weir.settles());
});

t.test('each bound has its refusal', async (t) => {
  const upstream = await service(t, (req, res) => res.end(req.url === '/large' ? Buffer.alloc(50_000_000) : 'ok'));
  const clients = { max_header_size: '2kb', header_timeout: '500ms', body_timeout: '300ms' };
  const weir = await proxyTo(t, upstream.url, { clients, keep_alive: '200ms' });
  const outcome = (bytes) => rawClient(t, weir.port, bytes).closed;
  t.match(await outcome(post(`X-A: ${'a'.repeat(3000)}`)), /^HTTP\/1.1 431.*headers_too_large/s);
  t.match(await outcome('GET / HTTP/1.1\r\nHost:'), /^HTTP\/1.1 408.*request_timeout/s);
  t.equal(await outcome(''), '', 'a silent connection is closed without a word');
  for (const length of [10, 1_000_000])
    t.match(await outcome(post(`Content-Length: ${length}`) + 'abc'), /^HTTP\/1.1 408/);
  t.match(await outcome(GET), /ok$/, 'an idle one is closed after keep_alive');
  rawClient(t, weir.port, GET.replace('/', '/large')).socket.pause();
  t.match(await weir.logged(({ path }) => path === '/large'), { status: 499, error: /stopped taking/ });
  t.equal(await weir.metric('connection_problems_total'), 2);
  t.ok(await weir.settles());
});

t.test('max_connections', async (t) => {
  const weir = await proxyTo(t, (await service(t)).url, { clients: { max_connections: 2 } });
  const held = [rawClient(t, weir.port, GET), rawClient(t, weir.port, GET)];
  await Promise.all(held.map((client) => client.sees(/ok$/)));
  t.match(await weir.send(), { status: 503, json: { code: 'too_many_connections' } });
  held[0].socket.destroy();
  await weir.reaches('connections', 1);
  t.equal((await weir.send()).status, 200);
});

t.test('several listeners, one with TLS', needs('openssl'), async (t) => {
  const upstream = await service(t);
  const { files, cert } = certificate();
  const weir = await proxyTo(t, upstream.url, { listen: ['127.0.0.1:0', { address: '127.0.0.1:0', tls: files }] });
  await weir.send();
  await send(weir.urls[1], { ca: cert });
  t.same(
    upstream.seen.map(({ headers }) => headers['x-forwarded-proto']),
    ['http', 'https'],
  );
  await t.rejects(send(weir.urls[1].replace('https', 'http')));
  t.equal((await send(weir.urls[1], { ca: cert })).status, 200);
});

t.test('a log that cannot be written drops and counts lines, and holds up nothing', async (t) => {
  const upstream = await service(t);
  const agent = new Agent({ keepAlive: true });
  t.teardown(() => agent.destroy());

  await t.test('a full pipe', async (t) => {
    const weir = await proxyTo(t, upstream.url, { route: { path: '/api' } }, { readLog: false });
    const statuses = await statusesOf(5000, () => weir.send(`/${'a'.repeat(2000)}`, { agent }));
    t.same(new Set(statuses), new Set([404]));
    t.ok(await until(() => weir.metric('log_lines_dropped_total')));
    weir.child.kill('SIGTERM');
    t.equal(await weir.exited, 0);
  });

  await t.test('a full disk', { skip: !existsSync('/dev/full') && 'there is no /dev/full' }, async (t) => {
    const weir = await proxyTo(t, upstream.url, { access_log: '/dev/full' });
    t.same(await statusesOf(3, () => weir.send()), [200, 200, 200]);
    await weir.reaches('log_lines_dropped_total', 3);
  });
});

t.test('SIGTERM finishes what is in progress, and refuses waiters that cannot start in time', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, {
    shutdown: { delay: '1s', timeout: '20s' },
    route: { limits: { algorithm: 'leaky_bucket', rate: '1/min', max_wait: '5min' } },
  });
  const working = rawClient(t, weir.port, GET);
  await until(() => upstream.held.length === 1);
  const [waiting, idle] = [weir.send(), rawClient(t, weir.port, '')];
  await weir.reaches('waiting_requests', 1);
  t.equal((await send(`${weir.admin}/readyz`)).status, 200);

  weir.child.kill('SIGTERM');
  await weir.event(/Draining/);
  t.same([(await send(`${weir.admin}/readyz`)).status, (await send(`${weir.admin}/healthz`)).status], [503, 200]);
  t.match(await waiting, { status: 503, json: { code: 'shutting_down' } });
  await idle.closed;
  await t.rejects(weir.send(), /ECONNREFUSED/);
  upstream.release();
  t.match(await working.closed, /^HTTP\/1.1 200.*Connection: close.*ok$/s);
  t.equal(await weir.exited, 0);
  t.ok(await weir.logged(({ status }) => status === 200), 'the last line is written');
});

t.test('SIGTERM cuts what outlasts shutdown.timeout', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, { shutdown: { timeout: '200ms' } });
  const working = rawClient(t, weir.port, GET);
  await until(() => upstream.held.length === 1);
  weir.child.kill('SIGTERM');
  t.equal(await working.closed, '');
  t.match(await weir.event(/Stopped/), { cut: 1 });
});

t.test('behind a slow request, a pipeline is left unread rather than held or dropped', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url);
  const { socket } = rawClient(t, weir.port, GET.repeat(100));
  const held = await until(() => weir.metric('buffered_bytes'));
  for (let i = 0; i < 20; i++) {
    socket.write(GET.repeat(100));
    t.equal(await weir.metric('buffered_bytes'), held);
  }
});
