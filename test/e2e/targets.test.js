// Names that move, weights, backups, caps of their own, and sticky sessions.
import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import t from 'tap';
import { freePort, heldService, service, until } from '../support/sockets.js';
import { folder, proxyTo, ROOT, startWeir } from '../support/weir.js';

t.jobs = 3;

const named = (t, name, where) => service(t, (req, res) => res.end(name), where);
const cookieOf = ({ headers }) => ({ cookie: headers['set-cookie'].at(-1).split(';')[0] });

async function tally(count, request) {
  const counts = {};
  for (let i = 0; i < count; i++) {
    const { text } = await request(i);
    counts[text] = (counts[text] ?? 0) + 1;
  }
  return counts;
}

/** A server at each of 127.0.0.N on one port. Each answers with its N, unless `handle` does. */
async function servers(t, numbers, handle = () => false) {
  const port = await freePort();
  const connections = Object.fromEntries(numbers.map((n) => [n, 0]));
  for (const n of numbers) {
    const server = createServer((req, res) => handle(n, req, res) || res.end(String(n)));
    server.on('connection', (socket) => (connections[n]++, socket.on('close', () => connections[n]--)));
    await once(server.listen(port, `127.0.0.${n}`), 'listening');
    t.teardown(() => (server.closeAllConnections(), server.close()));
  }
  return { port, connections };
}

function hostsFile(entries) {
  const file = join(folder(), 'hosts.json');
  const set = (next) => (writeFileSync(`${file}.new`, JSON.stringify(next)), renameSync(`${file}.new`, file));
  set(entries);
  return { set, options: { env: { HOSTS: file, NODE_OPTIONS: `--import ${join(ROOT, 'test/support/hosts.js')}` } } };
}

const at = (...numbers) => ({ addresses: numbers.map((n) => `127.0.0.${n}`) });

t.test('a name that moves is followed, and a request at the old address finishes', async (t) => {
  const held = [];
  const { port, connections } = await servers(t, [2, 3], (_, req, res) => req.url === '/long' && held.push(res));
  const hosts = hostsFile({ 'app.test': at(2) });
  const weir = await proxyTo(t, `http://app.test:${port}`, {}, hosts.options);
  const long = weir.send('/long');
  await until(() => held.length === 1);
  hosts.set({ 'app.test': at(3) });
  await until(async () => {
    const { status, text } = await weir.send();
    return status === 200 ? text === '3' : t.fail(`a request got ${status}`);
  });
  held[0].end('finished');
  t.equal((await long).text, 'finished');
  await until(() => connections[2] === 0);
  t.equal(await weir.metric('target_up', `target="http://app.test:${port}"`), 1);

  hosts.set({});
  await weir.event(/app.test cannot be looked up, so its last addresses stand/);
  t.equal((await weir.send()).text, '3');
});

t.test('each address has its own health, which outlasts lookups', async (t) => {
  const hostsSeen = new Set();
  const { port } = await servers(t, [2, 3, 4, 5], (n, req, res) => {
    if (req.url === '/ping') hostsSeen.add(req.headers.host);
    return n === 2 && req.url === '/ping' && res.writeHead(500).end();
  });
  const hosts = hostsFile({ 'app.test': at(2, 3, 4) });
  const health = { path: '/ping', every: '300ms', host: 'status.example' };
  const weir = await proxyTo(t, `http://app.test:${port}`, { upstream: { health } }, hosts.options);
  await weir.event(/\(127.0.0.2\) is taken out/);
  t.same(await tally(10, () => weir.send()), { 3: 5, 4: 5 });
  hosts.set({ 'app.test': at(5, 4, 3, 2) });
  await weir.event(/is now at/);
  t.same(Object.keys(await tally(9, () => weir.send())), [3, 4, 5]);
  t.same([...hostsSeen], ['status.example']);
});

t.test('names that hang delay no other, and a late first answer serves those who waited', async (t) => {
  const { port } = await servers(t, [2, 3]);
  const slow = { 'a.test': { takes: 2000 }, 'b.test': { takes: 2000 } };
  const hosts = hostsFile({ ...slow, 'app.test': { ...at(2), takes: 1500 } });
  const routes = ['app', 'a', 'b'].map((name) => ({ path: `/${name}`, upstream: `http://${name}.test:${port}` }));
  const weir = await startWeir(t, { routes }, hosts.options);
  t.equal((await weir.send('/app')).text, '2');
  await weir.event(/a.test cannot be looked up/);
  await weir.event(/b.test cannot be looked up/);
  hosts.set({ 'a.test': { takes: 600_000 }, 'b.test': { takes: 600_000 }, 'app.test': at(2) });
  t.match((await weir.send('/a')).status, /50[24]/);
  hosts.set({ 'a.test': { takes: 600_000 }, 'b.test': { takes: 600_000 }, 'app.test': at(3) });
  t.ok(await until(async () => (await weir.send('/app')).text === '3'));
});

t.test('a name with one address of each family is one target, reached by either', async (t) => {
  const { port } = await servers(t, [2]);
  const hosts = hostsFile({ 'app.test': { addresses: ['::1', '127.0.0.2'] } });
  const weir = await proxyTo(t, `http://app.test:${port}`, { upstream: { retries: 0 } }, hosts.options);
  t.same(await tally(4, () => weir.send('/', { headers: { connection: 'close' } })), { 2: 4 });
  t.equal(await weir.metric('target_up'), 1);
});

t.test('weights divide the requests, and a backup serves only while the rest are down', async (t) => {
  const [a, b, spare] = await Promise.all(['a', 'b', 'spare'].map((name) => named(t, name)));
  const weir = await proxyTo(t, [{ url: a.url, weight: 3 }, b.url, { url: spare.url, backup: true }], {
    upstream: { retries: 2 },
  });
  t.same(await tally(40, () => weir.send()), { a: 30, b: 10 });
  await Promise.all([a.stop(), b.stop()]);
  t.same(await tally(8, () => weir.send()), { spare: 8 });
  await named(t, 'b', b.port);
  await weir.event(/is back/);
  t.same(await tally(4, () => weir.send()), { b: 4 });
});

for (const workers of [1, 2]) {
  t.test(`each target keeps to its own cap, with ${workers} workers, also when another fails`, async (t) => {
    const counting = async () => {
      const count = { now: 0, most: 0 };
      const running = await service(t, (req, res) => {
        count.most = Math.max(count.most, ++count.now);
        setTimeout(() => (count.now--, res.end()), 20);
      });
      return Object.assign(running, { count });
    };
    const [small, large] = [await counting(), await counting()];
    const targets = [
      { url: small.url, concurrency: 1 },
      { url: large.url, concurrency: 3 },
    ];
    const weir = await proxyTo(t, targets, { workers });
    const burst = async () =>
      new Set((await Promise.all(Array.from({ length: 40 }, () => weir.send()))).map(({ status }) => status));
    t.same(await burst(), new Set([200]));
    t.equal(small.count.most, 1);
    t.ok(large.count.most === 3 || (workers > 1 && large.count.most === 2), `${large.count.most}`);
    await large.stop();
    t.same(await burst(), new Set([200]));
    t.equal(small.count.most, 1);
    t.ok(await weir.settles());
  });
}

t.test('a cookie keeps a browser on its target, through a restart, until that is down', async (t) => {
  const [a, b] = [await named(t, 'a'), await named(t, 'b')];
  const dir = folder();
  const start = (targets) => proxyTo(t, targets, { upstream: { sticky: true } }, { dir });
  let weir = await start([a.url, b.url]);
  const first = await weir.send();
  t.match(first.headers['set-cookie'], [/^weir_target_[\w-]{6}=1\.[\w-]{16}; Path=\/; HttpOnly$/]);
  const headers = { cookie: `theme=dark; ${cookieOf(first).cookie}` };
  t.same(await tally(6, () => weir.send('/', { headers })), { a: 6 });
  t.equal(a.seen.at(-1).headers.cookie, 'theme=dark');
  t.notOk((await weir.send('/', { headers })).headers['set-cookie']);
  t.ok((await weir.send('/', { headers: { cookie: headers.cookie + 'x' } })).headers['set-cookie']);

  await weir.stop();
  weir = await start([b.url, { url: a.url, weight: 0 }]);
  t.same(await tally(3, () => weir.send('/', { headers })), { a: 3 });
  t.same(await tally(3, () => weir.send()), { b: 3 }, 'a weight of 0 takes no newcomers');
  await a.stop();
  const moved = await weir.send('/', { method: 'POST', body: 'x', headers });
  t.equal(moved.text, 'b');
  await named(t, 'a', a.port);
  t.same(await tally(3, () => weir.send('/', { headers: cookieOf(moved) })), { b: 3 });
});

t.test("one browser's slow page costs nobody a session", async (t) => {
  const [own, other] = [await service(t, (req, res) => req.url === '/slow' || res.end('own')), await named(t, 'other')];
  const weir = await proxyTo(t, [own.url, other.url], {
    upstream: { sticky: true },
    routes: [{ upstream: 'service' }, { path: '/slow', upstream: 'service', timeout: { response: '200ms' } }],
  });
  const headers = cookieOf(await weir.send());
  await Promise.all([1, 2, 3].map(() => weir.send('/slow', { headers })));
  await weir.event(/is taken out/);
  t.equal((await weir.send('/', { headers })).text, 'own');
});

t.test('a key is hashed alike by every gateway, and only the keys of a lost target move', async (t) => {
  const all = await Promise.all(['a', 'b', 'c'].map((name) => named(t, name)));
  const urls = all.map(({ url }) => url);
  const placesAt = async (targets) => {
    const weir = await proxyTo(t, targets, { upstream: { sticky: 'header.X-User' } });
    const replies = Array.from({ length: 150 }, (_, user) => weir.send('/', { headers: { 'x-user': user } }));
    return (await Promise.all(replies)).map(({ text }) => text);
  };
  const [three, two] = [await placesAt(urls), await placesAt([urls[1], urls[0]])];
  for (const name of 'abc') t.ok(three.filter((place) => place === name).length > 20, name);
  t.ok(three.every((place, user) => place === 'c' || two[user] === place));
});

t.test('a sticky request waits for its own target, holds up no other, and moves if that goes down', async (t) => {
  const [busy, free] = [await heldService(t), await named(t, 'free')];
  const targets = [busy, free].map(({ url }) => ({ url, concurrency: 1 }));
  const weir = await proxyTo(t, targets, { upstream: { sticky: true, protect: { concurrency: 2, max_wait: '1min' } } });
  const first = weir.send();
  await until(() => busy.held.length === 1);
  busy.release();
  const headers = cookieOf(await first);
  const replies = Array.from({ length: 6 }, () => weir.send('/', { headers }));
  await weir.reaches('waiting_requests', 5);
  t.same(await tally(5, () => weir.send('/', { from: 2 })), { free: 5 });
  busy.release();
  await until(() => busy.held.length === 1);
  t.equal(free.seen.length, 5);
  busy.release();
  await weir.logged(({ waited_for }) => waited_for === 'target');
  await until(() => busy.held.length === 1);
  await busy.stop();
  t.same(new Set((await Promise.all(replies)).map(({ status }) => status)), new Set([200]));
  t.ok(await weir.settles());
});

t.test('a sticky request waits out a pause of its own target', async (t) => {
  const pausing = await service(t, (req, res) =>
    (req.url === '/busy' && pausing.seen.length <= 4 ? res.writeHead(503, { 'Retry-After': '1' }) : res).end('own'),
  );
  const other = await named(t, 'other');
  const weir = await proxyTo(t, [pausing.url, other.url], { upstream: { sticky: true, protect: { concurrency: 4 } } });
  const headers = cookieOf(await weir.send());
  t.same(await tally(4, () => weir.send('/busy', { headers })), { own: 4 });
  t.ok(await weir.logged(({ waited_for }) => waited_for === 'pause'));
});
