// How slots follow the upstream's work rather than the client's, on real sockets.
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { heldService, rawClient, service, statusesOf, until } from '../support/sockets.js';
import { proxyTo } from '../support/weir.js';

const get = (path) => `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`;
const post = (path, length) => `POST ${path} HTTP/1.1\r\nHost: a\r\nContent-Length: ${length}\r\n\r\n`;
const protecting = (t, upstream, protect, more) =>
  proxyTo(t, upstream.url, { upstream: { protect: { max_wait: '1min', ...protect }, ...more } });

t.test(
  'a client that leaves keeps its slot until the upstream answers; a waiter that leaves is never sent',
  async (t) => {
    const upstream = await heldService(t);
    const weir = await protecting(t, upstream, { concurrency: 1 });
    const first = rawClient(t, weir.port, get('/first'));
    await until(() => upstream.held.length === 1);
    const uploader = rawClient(t, weir.port, post('/uploader', 500_000) + 'x'.repeat(500_000));
    const pipeliner = rawClient(t, weir.port, get('/pipeliner').repeat(3));
    const last = weir.send('/last');
    await weir.reaches('queue_length', 3);
    for (const { socket } of [first, uploader, pipeliner]) socket.destroy();
    await weir.reaches('requests_total', 3, '499');
    t.same([await weir.metric('queue_length'), upstream.seen.length], [1, 1]);
    upstream.release();
    await until(() => upstream.held.length === 1);
    upstream.release();
    t.equal((await last).status, 200);
    t.same(
      upstream.seen.map(({ url }) => url),
      ['/first', '/last'],
    );
    t.equal(upstream.accepted, 1, 'with no more connections than slots');
    t.match(await weir.logged(({ path }) => path === '/last'), {
      decision: 'delayed',
      queued_ms: Number,
      upstream_ms: Number,
    });
    t.ok(await weir.settles());
  },
);

t.test('after a timeout the slot is held, for at most twice timeout.response', async (t) => {
  const upstream = await heldService(t);
  const weir = await protecting(t, upstream, { concurrency: 1 }, { timeout: { response: '400ms' } });
  const started = performance.now();
  t.same(await statusesOf(2, () => weir.send()), [504, 504]);
  t.ok(upstream.seen[1].at - started >= 800);
  t.ok(await weir.settles());
});

t.test('slow clients hold no slot while their bodies fit the buffer', async (t) => {
  const large = Buffer.alloc(20_000_000, 'abc');
  const upstream = await service(t, (req, res) => res.end(req.url === '/large' ? large : 'ok'));
  const weir = await protecting(t, upstream, { concurrency: 1, body_buffer: '32MB' });
  const uploader = rawClient(t, weir.port, post('/', 200_000) + 'x'.repeat(100_000));
  const reader = rawClient(t, weir.port, get('/large'));
  reader.socket.pause();
  await until(() => upstream.seen.length === 1);
  t.equal((await weir.send()).status, 200);
  t.ok((await weir.metric('buffered_bytes')) > 1_000_000);
  uploader.socket.write('x'.repeat(100_000));
  reader.socket.resume();
  await uploader.sees(/ok$/);
  await until(() => reader.socket.bytesRead > large.length);
  t.ok(reader.text.endsWith(large.toString()));
  t.ok(await weir.settles());
});

t.test("a client's bodies may take a quarter of the memory for bodies", async (t) => {
  const weir = await protecting(t, await service(t), { concurrency: 1, body_buffer: '64MB' });
  const most = Buffer.alloc(40_000_000);
  const hogs = [0, 1].map(() => rawClient(t, weir.port, post('/', most.length + 1)));
  for (const { socket } of hogs) socket.write(most);
  await until(() => hogs.some(({ text }) => /^HTTP\/1.1 503.*buffers_full/s.test(text)));
  t.equal((await weir.send('/', { method: 'POST', body: most, from: 2 })).status, 200);
  for (const { socket } of hogs) socket.destroy();
  t.ok(await weir.settles());
});

t.test('sends are paced, retries included, and a stall is not followed by a burst', async (t) => {
  const upstream = await service(t, (req, res) => (upstream.seen.length % 5 === 2 ? req.socket.destroy() : res.end()));
  const weir = await protecting(t, upstream, { rate: '20/s' });
  const started = performance.now();
  const replies = Promise.all(Array.from({ length: 20 }, () => weir.send()));
  await until(() => upstream.seen.length >= 5);
  weir.child.kill('SIGSTOP');
  await sleep(500);
  const [before, resumed] = [upstream.seen.length, performance.now()];
  weir.child.kill('SIGCONT');
  t.same(new Set((await replies).map(({ status }) => status)), new Set([200]));
  t.ok(upstream.seen.length > 20);
  // Lower bounds only, so that a slow machine cannot fail them.
  t.ok(upstream.seen.every(({ at }, i) => at - started >= i * 50 - 5));
  t.ok(upstream.seen.slice(before + 1).every(({ at }, i) => at - resumed >= i * 50 - 5));
});

t.test('a target that asks for a pause gets one, and the other takes over', async (t) => {
  const busy = await service(t, (req, res) => res.writeHead(503, { 'Retry-After': '60' }).end());
  const sound = await service(t);
  const weir = await protecting(t, { url: [busy.url, sound.url] }, { concurrency: 2 });
  await statusesOf(12, () => weir.send());
  t.same([busy.seen.length, await weir.metric('target_paused', busy.url)], [3, 1]);
});
