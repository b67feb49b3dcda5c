// Large bodies under protect: on disk while there is room there, and as slow work when there is not.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { rawClient, service, until } from '../support/sockets.js';
import { folder, proxyTo } from '../support/weir.js';

const BODY = randomBytes(30_000_000);
const files = (req, res) => res.end(req.url === '/file' ? BODY : 'ok');
const protecting = (t, upstream, protect, TMPDIR = folder()) =>
  proxyTo(
    t,
    upstream.url,
    { upstream: { protect: { concurrency: 2, max_wait: '1min', ...protect } } },
    { env: { TMPDIR } },
  );

/** Resolves at the reply's head, to a function that reads the rest. */
async function download(weir, from = 1) {
  const pending = request(`${weir.url}/file`, { agent: false, localAddress: `127.0.0.${from}` }).end();
  const [res] = await once(pending, 'response');
  return async () => Buffer.concat(await res.toArray());
}

t.test('downloads that nobody reads hold no slot, leave no file in sight, and arrive whole', async (t) => {
  const dir = folder();
  const weir = await protecting(t, await service(t, files), {}, dir);
  const downloads = await Promise.all(Array.from({ length: 8 }, () => download(weir)));
  await weir.reaches('slots_in_use', 0);
  t.ok((await weir.metric('spooled_bytes')) > 8 * 15_000_000);
  t.same(readdirSync(dir), []);
  t.equal((await weir.send('/', { from: 2 })).status, 200);
  for (const read of downloads) t.ok((await read()).equals(BODY));
  t.ok(await weir.settles());
});

t.test('an upload takes no slot until it is whole, with a length or in chunks', async (t) => {
  const upstream = await service(t);
  const weir = await protecting(t, upstream, { concurrency: 1 });
  for (const headers of [{ 'Content-Length': BODY.length }, {}]) {
    const pending = request(weir.url, { agent: false, method: 'POST', headers });
    pending.write(BODY.subarray(0, -1));
    await until(async () => (await weir.metric('spooled_bytes')) === BODY.length - 1);
    t.equal((await weir.send('/', { from: 2 })).status, 200);
    const [res] = await once(pending.end(BODY.subarray(-1)), 'response');
    t.equal(res.resume().statusCode, 200);
    t.ok(upstream.seen.at(-1).body.equals(BODY));
    t.ok(await weir.settles());
  }
});

for (const [name, protect, dir] of [
  ['past the bound', { spool: '8MB' }],
  ['with the spool off', { spool: 0 }],
  ['with no folder to write to', {}, '/nonexistent'],
]) {
  t.test(`${name}, a transfer holds its slot and is still whole`, async (t) => {
    const upstream = await service(t, files);
    const weir = await protecting(t, upstream, protect, dir);
    const read = await download(weir);
    t.equal((await weir.send('/', { from: 2 })).status, 200);
    t.equal(await weir.metric('slots_in_use'), 1);
    t.ok((await read()).equals(BODY));
    for (const headers of [{}, { 'Transfer-Encoding': 'chunked' }]) {
      t.equal((await weir.send('/', { method: 'POST', body: BODY, headers })).status, 200);
      t.ok(upstream.seen.at(-1).body.equals(BODY));
    }
    t.ok(await weir.settles());
    if (dir) t.ok(await weir.event(/cannot be kept in \/nonexistent/));
  });
}

t.test("one client's transfers that hold slots leave some to others", async (t) => {
  const weir = await protecting(t, await service(t, files), { concurrency: 4, spool: 0 });
  const upload = `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 50000000\r\n\r\n${'x'.repeat(1_100_000)}`;
  for (const start of [upload, 'GET /file HTTP/1.1\r\nHost: a\r\n\r\n']) {
    const hogs = Array.from({ length: 6 }, () => rawClient(t, weir.port, start).socket.pause());
    await until(async () => (await weir.metric('queue_length')) >= 3);
    t.equal((await weir.send('/', { from: 2 })).status, 200);
    for (const socket of hogs) socket.destroy();
    t.ok(await weir.settles());
  }
});

t.test('a client that leaves, or stalls for body_timeout, frees its file', async (t) => {
  const upstream = { protect: { concurrency: 2 } };
  const weir = await proxyTo(t, (await service(t, files)).url, { upstream, clients: { body_timeout: '300ms' } });
  const upload = `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 50000000\r\n\r\n${'x'.repeat(3_000_000)}`;
  t.match(await rawClient(t, weir.port, upload).sees(/\r\n\r\n/), /^HTTP\/1.1 408/);
  rawClient(t, weir.port, 'GET /file HTTP/1.1\r\nHost: a\r\n\r\n').socket.pause();
  t.ok(await weir.logged(({ error }) => /stopped taking/.test(error)));
  rawClient(t, weir.port, upload).socket.end();
  t.ok(await weir.logged(({ method, status }) => method === 'POST' && status !== 408));
  t.ok(await weir.settles());
});

t.test('a steady reader is not cut, though it frees too little at a time for a drain', async (t) => {
  const upstream = { protect: { concurrency: 2 } };
  const weir = await proxyTo(t, (await service(t, files)).url, { upstream, clients: { body_timeout: '2s' } });
  const [res] = await once(request(`${weir.url}/file`, { agent: false }).end(), 'response');
  let length = 0;
  for (let step = 0; step < 40; step++, await sleep(100)) length += res.read(30_000)?.length ?? 0;
  t.equal(length + Buffer.concat(await res.toArray()).length, BODY.length);
});
