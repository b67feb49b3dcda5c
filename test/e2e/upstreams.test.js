// Choosing targets, and what happens when they fail.
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { join } from 'node:path';
import t from 'tap';
import { needs } from '../support/programs.js';
import {
  freePort,
  heldService,
  listen,
  OK,
  rawClient,
  rawService,
  service,
  statusesOf,
  until,
} from '../support/sockets.js';
import { certificate, folder, proxyTo, startWeir } from '../support/weir.js';

t.test('a closed port is 502, then a fast 503 until it opens; only the log has the address', async (t) => {
  const port = await freePort();
  const weir = await proxyTo(t, `http://127.0.0.1:${port}`, {
    upstream: { retries: 0 },
    route: { limits: { rate: '1/h' } },
  });
  const failed = await weir.send();
  t.match(failed, { status: 502, json: { code: 'upstream_unreachable' } });
  t.notMatch(failed.text, /127\.0/);
  t.match(await weir.logged(({ status }) => status === 502), {
    error: /ECONNREFUSED/,
    id: failed.headers['x-request-id'],
  });
  t.same(await statusesOf(3, () => weir.send()), [502, 502, 503]);
  await service(t, undefined, port);
  await weir.event(/is back/);
  t.same(await statusesOf(2, () => weir.send()), [200, 429], 'what never reached the upstream cost nothing');
});

t.test("no reply in time is 504, by the route's timeout; a reply that stalls is cut", async (t) => {
  const upstream = await service(t, (req, res) => req.url === '/stall' && res.write('a'));
  const weir = await proxyTo(t, upstream.url, { route: { timeout: { response: '500ms', read: '100ms' } } });
  t.match(await weir.send(), { status: 504, json: { code: 'upstream_timeout' } });
  t.match(await weir.logged(({ status }) => status === 504), { error: /timeout\.response/ });
  await t.rejects(weir.send('/stall'));
  t.match(await weir.logged(({ path }) => path === '/stall'), { error: /timeout\.read/ });
  await until(() => upstream.sockets.size === 0);
  t.equal(upstream.seen.length, 2, 'neither is tried again');
});

t.test('an idle connection that closes as a request is sent on it', async (t) => {
  const upstream = await rawService(t, (socket, _, served) => (served === 0 ? socket.write(OK) : socket.destroy()));
  const weir = await proxyTo(t, upstream.url);
  t.same(await statusesOf(2, () => weir.send()), [200, 200], 'GET is sent again');
  t.equal((await weir.send('/', { method: 'PUT', body: 'twice' })).status, 200);
  t.equal((await weir.send('/', { method: 'POST', body: 'once' })).status, 502);
  t.same(
    upstream.heads.map((head) => head.split(' ')[0]),
    ['GET', 'GET', 'GET', 'PUT', 'PUT', 'POST'],
  );
});

t.test('retries stay within a budget', async (t) => {
  const upstream = await rawService(t, (socket) => socket.destroy());
  const weir = await proxyTo(t, upstream.url, { upstream: { retries: 3 } });
  t.same(new Set(await statusesOf(100, () => weir.send())), new Set([502]));
  t.ok(upstream.heads.length > 100 && upstream.heads.length <= 130, `${upstream.heads.length} sent`);
});

t.test('with one of two targets refusing connections, any request goes to the other', async (t) => {
  const upstream = await service(t);
  const weir = await proxyTo(t, [`http://127.0.0.1:${await freePort()}`, upstream.url]);
  const body = Buffer.alloc(200_000);
  const replies = await Promise.all(Array.from({ length: 40 }, () => weir.send('/', { method: 'POST', body })));
  t.same(new Set(replies.map(({ status }) => status)), new Set([200]));
  t.same(
    upstream.seen.map((req) => req.body.length),
    Array(40).fill(body.length),
  );
});

t.test('the target with the fewest requests in progress gets the next', async (t) => {
  const [slow, quick] = [await heldService(t), await service(t)];
  const weir = await proxyTo(t, [slow.url, quick.url]);
  const held = weir.send();
  await until(() => slow.held.length === 1);
  await statusesOf(5, () => weir.send());
  slow.release();
  await held;
  t.same([slow.seen.length, quick.seen.length], [1, 5]);
});

t.test('a target that hangs is taken out, unless it is the last', async (t) => {
  const [hung, sound] = [await heldService(t), await service(t)];
  const upstream = { timeout: { response: '300ms' } };
  const pair = await proxyTo(t, [hung.url, sound.url], { upstream });
  await statusesOf(6, () => pair.send());
  t.match(await pair.event(/taken out/), { target: hung.url });
  const alone = await proxyTo(t, hung.url, { upstream });
  t.same(await statusesOf(4, () => alone.send()), [504, 504, 504, 504]);
});

t.test('health checks take a target out and bring it back', async (t) => {
  const status = { a: 200, b: 200 };
  const [a, b] = await Promise.all(
    ['a', 'b'].map((name) =>
      service(t, (req, res) => res.writeHead(req.url === '/app/ping?x' ? status[name] : 200).end(name)),
    ),
  );
  const weir = await proxyTo(t, [`${a.url}/app`, `${b.url}/app`], {
    upstream: { health: { path: '/ping?x', every: '200ms' } },
  });
  status.a = 500;
  await weir.reaches('target_up', 0, a.url);
  t.same([(await weir.send()).text, (await weir.send()).text], ['b', 'b']);
  status.b = 500;
  await weir.reaches('target_up', 0);
  t.match(await weir.send(), { status: 503, headers: { 'retry-after': '1' }, json: { code: 'upstream_down' } });
  status.a = 200;
  await weir.reaches('target_up', 1);
  t.equal((await weir.send()).text, 'a');
});

t.test('a unix socket', async (t) => {
  const path = join(folder(), 'service.sock');
  await service(t, undefined, path);
  t.equal((await (await proxyTo(t, `unix:${path}`)).send()).text, 'ok');
});

t.test(
  'https is verified, by the name of the target rather than the Host that it is sent',
  needs('openssl'),
  async (t) => {
    const [own, other, client] = [certificate(), certificate('inner.test'), certificate('client')];
    const large = Buffer.alloc(3_000_000, 'tls');
    const report = (req, res) =>
      res.end(req.url.endsWith('large') ? large : `${req.headers.host} ${req.socket.servername}`);
    const plain = await listen(t, createTlsServer(own, report));
    const mutual = await listen(t, createTlsServer({ ...other, ca: client.cert, requestCert: true }, report));
    const url = `https://localhost:${plain.port}`;
    const upstreams = {
      unknown: { url },
      known: { url, tls: { ca: own.files.cert } },
      client: { url, tls: { ca: own.files.cert }, host_header: 'client' },
      lenient: { url: `https://127.0.0.1:${plain.port}`, tls: { ca: own.files.cert }, lenient: true },
      misnamed: { url: `https://127.0.0.1:${mutual.port}`, tls: { ca: other.files.cert, ...client.files } },
      mutual: {
        url: `https://127.0.0.1:${mutual.port}`,
        tls: { ca: other.files.cert, servername: 'inner.test', ...client.files },
      },
    };
    const weir = await startWeir(t, {
      upstreams,
      routes: Object.keys(upstreams).map((name) => ({ path: `/${name}`, upstream: name })),
    });
    const get = (path) => weir.send(path, { headers: { Host: 'public.test' } });
    t.same([(await get('/unknown')).status, (await get('/misnamed')).status], [502, 502]);
    t.equal((await get('/known')).text, `localhost:${plain.port} localhost`);
    t.equal((await get('/client')).text, 'public.test localhost');
    t.equal((await get('/lenient')).text, `127.0.0.1:${plain.port} false`);
    t.equal((await get('/mutual')).text, `127.0.0.1:${mutual.port} inner.test`);
    t.ok((await get('/known/large')).bytes.equals(large));
  },
);

t.test('a handshake that never ends is 504 at timeout.connect', async (t) => {
  const silent = await rawService(t, () => {});
  const weir = await proxyTo(t, `https://127.0.0.1:${silent.port}`, { upstream: { timeout: { connect: '100ms' } } });
  t.equal((await weir.send()).status, 504);
});

t.test('an upstream that refuses an upload without reading it is heard', async (t) => {
  const refusal = 'HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno';
  const upstream = await listen(
    t,
    createServer((req) => req.socket.write(refusal, () => req.socket.destroy())),
  );
  const upload = `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10000000\r\n\r\n${'x'.repeat(10_000_000)}`;
  for (const settings of [{}, { lenient: true }, { protect: { concurrency: 2 } }]) {
    const weir = await proxyTo(t, upstream.url, { upstream: settings });
    for (let i = 0; i < 5; i++)
      t.match(await rawClient(t, weir.port, upload).sees(/\r\n\r\n../), /^HTTP\/1.1 401.*no$/s);
    t.ok(await weir.settles());
  }
});

t.test('only failures in a row take a target out', async (t) => {
  const flaky = await service(t, (req, res) =>
    flaky.seen.length % 3 === 0 ? res.writeHead(200, { Connection: 'close' }).end() : req.socket.destroy(),
  );
  const sound = await service(t);
  const weir = await proxyTo(t, [flaky.url, sound.url]);
  await statusesOf(24, () => weir.send('/', { method: 'POST' }));
  t.same([flaky.seen.length, weir.events.filter(({ msg }) => /taken out/.test(msg))], [12, []]);
});

t.test("a reload takes up an upstream's changed tls, on open connections too", needs('openssl'), async (t) => {
  const [own, other] = [certificate(), certificate()];
  const { port } = await listen(
    t,
    createTlsServer(own, (req, res) => res.end()),
  );
  const trusting = ({ files }) => ({
    upstreams: { service: { url: `https://localhost:${port}`, tls: { ca: files.cert } } },
    routes: [{ upstream: 'service' }],
  });
  const weir = await startWeir(t, trusting(own));
  t.equal((await weir.send()).status, 200);
  await weir.reload(trusting(other));
  t.equal((await weir.send()).status, 502);
  await weir.reload(trusting(own));
  t.equal((await weir.send()).status, 200);
});

t.test('a target that never answers its health check is taken out', async (t) => {
  const [mute, sound] = [await heldService(t), await service(t)];
  const weir = await proxyTo(t, [mute.url, sound.url], { upstream: { health: { path: '/ping', every: '100ms' } } });
  t.match(await weir.event(new RegExp(`${mute.port} is taken out`)), { msg: /no reply in time/ });
});

t.test('a transfer coding that Weir does not know is 502', async (t) => {
  const odd = await rawService(t, 'HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n');
  const weir = await proxyTo(t, odd.url);
  t.equal((await weir.send()).status, 502);
  t.ok(await weir.settles());
});

t.test('a reply with no length that ends in a reset is cut, and one that ends in a close is whole', async (t) => {
  const upstream = await rawService(t, (socket, head) => {
    socket.write(`HTTP/1.1 200 OK\r\n\r\n${'a'.repeat(100_000)}`);
    if (head.includes('/reset')) socket.resetAndDestroy();
    else socket.end();
  });
  for (const lenient of [false, true]) {
    const weir = await proxyTo(t, upstream.url, { upstream: { lenient, retries: 0 } });
    for (let i = 0; i < 5; i++) {
      t.equal((await weir.send('/close')).text.length, 100_000);
      t.not((await weir.send('/reset').catch(() => ({}))).status, 200);
    }
  }
});
