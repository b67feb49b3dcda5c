// What is particular to HTTP/2: negotiation, streams and their bounds, resets, and GOAWAY.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { promisify } from 'node:util';
import t from 'tap';
import { WebSocketServer } from 'ws';
import { lacksHttp2Fixes } from '#weir/http/http2';
import { needsBrowser, openPage } from '../support/browser.js';
import {
  fieldBlock,
  frame,
  frameClient,
  H2,
  http2Client,
  http2Service,
  replyOn,
  requestBlock,
} from '../support/http2.js';
import { needs } from '../support/programs.js';
import { heldService, listen, rawClient, service, until } from '../support/sockets.js';
import { certificate, proxyTo } from '../support/weir.js';

t.jobs = 3;

const CANCEL = Buffer.from([0, 0, 0, 8]);
const [END_HEADERS, WHOLE] = [4, 5];
const statuses = async (replies) => (await Promise.all(replies)).map(({ status }) => status);

t.test(
  'both protocols share a port, by prior knowledge or ALPN, behind a PROXY header too',
  needs('openssl'),
  async (t) => {
    const upstream = await service(t, (req, res) => res.end(`${req.headers.via[0]} ${req.headers['x-forwarded-for']}`));
    const listeners = [H2, { ...H2, tls: certificate().files }, { ...H2, proxy_protocol: true }];
    const weir = await proxyTo(t, upstream.url, { listen: listeners, trusted_proxies: '127.0.0.2' });
    for (const url of weir.urls.slice(0, 2)) t.equal((await http2Client(t, url).send()).text, '2 127.0.0.1');
    t.equal((await weir.send()).text, '1 127.0.0.1');
    const split = rawClient(t, weir.port, 'P');
    setTimeout(() => split.socket.write('UT / HTTP/1.1\r\nHost: a\r\n\r\n'), 50);
    await split.sees(/1 127/);
    const { socket } = rawClient(t, new URL(weir.urls[2]).port, 'PROXY TCP4 192.0.2.7 192.0.2.1 1 2\r\n', {
      localAddress: '127.0.0.2',
    });
    await once(socket.removeAllListeners('data'), 'connect');
    t.equal((await http2Client(t, weir.urls[2], { createConnection: () => socket }).send()).text, '2 192.0.2.7');
    t.equal(
      weir.events.some(({ msg }) => /lacks known security fixes/.test(msg)),
      lacksHttp2Fixes(process.versions.node),
    );
    const versions = ['20.20.2', '22.23.1', '25.9.0', '26.5.0', '22.23.2', '24.19.0', '26.10.0', '28.0.0'];
    t.same(versions.filter(lacksHttp2Fixes), versions.slice(0, 4));
  },
);

t.test('an upstream is spoken to over TLS, and one that lacks HTTP/2 is named', needs('openssl'), async (t) => {
  const { cert, key, files } = certificate();
  const secure = await http2Service(t, undefined, { tls: { cert, key } });
  const weir = await proxyTo(t, `https://localhost:${secure.port}`, {
    upstream: { http2: true, tls: { ca: files.cert } },
  });
  t.same(await statuses([weir.send(), weir.send(), weir.send()]), [200, 200, 200]);
  t.same([secure.accepted, secure.seen[0].headers[':scheme']], [1, 'https']);
  const wrong = await proxyTo(t, (await service(t)).url, { upstream: { http2: true } });
  t.equal((await wrong.send()).status, 502);
  t.ok(await wrong.logged(({ error }) => /does not answer in HTTP\/2/.test(error)));
});

t.test('each stream is a request to limits and the queue, and a reset ends no other', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, {
    listen: H2,
    upstream: { protect: { concurrency: 1 } },
    route: { limits: { rate: '1/h', burst: 4 } },
  });
  const client = http2Client(t, weir.url);
  const streams = Array.from({ length: 5 }, () => client.open());
  const replies = streams.map(replyOn);
  await weir.reaches('queue_length', 3);
  for (const stream of streams.slice(0, 2)) stream.close(8);
  await weir.reaches('queue_length', 2);
  t.equal(upstream.seen.length, 1, 'the slot is held while the upstream works on');
  await until(() => (upstream.release(), weir.log.length === 5));
  t.same(await statuses(replies), [undefined, undefined, 200, 200, 429]);
  t.same(weir.log.map(({ status }) => status).sort(), [200, 200, 429, 499, 499]);
  t.ok(await weir.settles());
});

t.test('a refusal reaches a client that is still sending', async (t) => {
  const weir = await proxyTo(t, (await service(t)).url, { listen: H2, route: { max_body: '1kb' } });
  const client = http2Client(t, weir.url);
  t.match(await client.send('/', { method: 'POST', body: Buffer.alloc(5_000_000), isOpen: true }), {
    status: 413,
    text: /body_too_large/,
  });
  t.equal((await client.send()).status, 200);
  t.ok(await weir.settles());
});

t.test('what could be read otherwise as HTTP/1.1 never reaches the upstream', async (t) => {
  const upstream = await service(t);
  const weir = await proxyTo(t, upstream.url, { listen: H2 });
  for (const [block, data] of [
    [requestBlock('GET', '/a HTTP/1.1\r\nX: y')],
    [requestBlock('GET /x', '/')],
    [requestBlock('GET', 'a')],
    [requestBlock('GET', '/', 'host', 'b')],
    [requestBlock('POST', '/', 'transfer-encoding', 'chunked'), '0\r\n\r\n'],
    [requestBlock('POST', '/', 'content-length', '0'), 'GET /x HTTP/1.1\r\n\r\n'],
    [requestBlock('POST', '/', 'content-length', '9'), 'short'],
    [fieldBlock(':method', 'CONNECT', ':authority', 'a:1')],
  ]) {
    const client = await frameClient(t, weir.port);
    client.write(
      frame('headers', data ? END_HEADERS : WHOLE, 1, block),
      ...(data ? [frame('data', 1, 1, Buffer.from(data))] : []),
    );
    await until(() => client.socket.destroyed || client.frames.some(({ id, type }) => id === 1 || type === 'goaway'));
  }
  t.same(upstream.seen, []);
  t.ok(await weir.settles());
});

t.test('streams, heads, idle time and a client that does not read are bounded', async (t) => {
  const upstream = await service(t, (req, res) => res.end(Buffer.alloc(Number(req.url.slice(1)))));
  const clients = { max_streams: 7, max_header_size: '4kb', body_timeout: '1s', header_timeout: '2s' };
  const weir = await proxyTo(t, upstream.url, { listen: H2, keep_alive: '2s', clients });
  const client = http2Client(t, weir.url, { settings: { initialWindowSize: 10 } });
  t.has((await once(client.session, 'remoteSettings'))[0], { maxConcurrentStreams: 7, maxHeaderListSize: 4096 });
  for (const size of [100, 5_000_000]) client.open(`/${size}`).pause();
  t.equal((await client.send('/50')).status, 200);
  await until(() => weir.log.filter(({ error }) => /the client/.test(error)).length === 2);
  await once(client.session, 'goaway');

  const large = await frameClient(t, weir.port);
  large.write(frame('headers', WHOLE, 1, requestBlock('GET', '/1', ...Array(100).fill('x'.repeat(100)))));
  await until(() => large.frames.some(({ id, type }) => id === 1 || type === 'goaway'));
  const unfinished = await frameClient(t, weir.port);
  unfinished.write(frame('headers', 0, 1, requestBlock('GET', '/1')));
  await Promise.all([unfinished.closed, rawClient(t, weir.port, 'PRI * HTTP/2.0\r\n').closed]);
  t.equal(upstream.seen.length, 3);
  t.ok(await weir.settles());
});

t.test("one address's streams leave room for another's", async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, { listen: H2, clients: { max_connections: 40 } });
  const hog = http2Client(t, weir.url);
  for (let i = 0; i < 50; i++) hog.open();
  await until(() => upstream.held.length === 10 && weir.log.length === 40);
  t.equal(weir.log[0].code, 'too_many_connections');
  const other = await frameClient(t, weir.port, { localAddress: '127.0.0.2' });
  other.write(...[1, 3].map((id) => frame('headers', WHOLE, id, requestBlock('GET', '/'))));
  t.ok(await until(() => upstream.held.length === 12));
});

t.test('streams that are opened and reset at once reach no upstream, and their address is sent away', async (t) => {
  const upstream = await service(t);
  const weir = await proxyTo(t, upstream.url, { listen: H2 });
  const flooder = await frameClient(t, weir.port, { localAddress: '127.0.0.2' });
  const isSentAway = () => flooder.frames.some(({ type }) => type === 'goaway') || flooder.socket.destroyed;
  for (let id = 1; id < 20_000 && !isSentAway();) {
    const pairs = Array.from({ length: 100 }, () => [
      frame('headers', WHOLE, id, requestBlock('GET', '/flood')),
      frame('reset', 0, (id += 2) - 2, CANCEL),
    ]);
    const answered = flooder.frames.length;
    flooder.write(...pairs.flat(), frame('ping', 0, 0, Buffer.alloc(8)));
    await until(() => flooder.frames.slice(answered).some(({ type }) => type === 'ping') || isSentAway());
  }
  await flooder.closed;
  t.ok(await weir.logged(({ code, ip }) => code === 'too_many_resets' && ip === '127.0.0.2'));
  t.equal((await http2Client(t, weir.url).send()).status, 200);
  t.same(
    upstream.seen.map(({ url }) => url),
    ['/'],
  );
});

t.test('at shutdown a client is told to go away, and its streams finish', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, { listen: H2 });
  const client = http2Client(t, weir.url);
  const replies = [client.send(), client.send()];
  await until(() => upstream.held.length === 2);
  const stopped = weir.stop();
  t.equal((await once(client.session, 'goaway'))[0], 0);
  upstream.release();
  t.same(await statuses(replies), [200, 200]);
  t.equal(await stopped, 0);
});

t.test("an upstream's GOAWAY, its bound on streams and its refusals fail no request, not even a POST", async (t) => {
  const upstream = await http2Service(t, (req, res) => setTimeout(() => res.end(req.body), 5), {
    settings: { maxConcurrentStreams: 3 },
  });
  const [serve] = upstream.server.listeners('stream');
  let streams = 0;
  upstream.server.removeAllListeners('stream').on('stream', (stream, headers, ...rest) => {
    if (++streams % 10 === 0) stream.session.close();
    if (headers['x-refuse'] && streams % 2 === 1) stream.on('error', () => {}).close(7);
    else serve.call(upstream.server, stream, headers, ...rest);
  });
  const weir = await proxyTo(t, upstream.url, { upstream: { http2: true, retries: 0 } });
  const post = async (body, headers) => (await weir.send('/', { method: 'POST', body, headers })).text === body;
  const outcomes = await Promise.all(
    Array.from({ length: 8 }, async (_, client) => {
      for (let i = 0; i < 15; i++) if (!(await post(`${client} ${i}`))) return false;
      return true;
    }),
  );
  t.same(new Set(outcomes), new Set([true]));
  t.equal(upstream.seen.length, 120, 'none was acted on twice');
  for (let i = 0; i < 4; i++) t.ok(await post('streamed', { 'x-refuse': 1, 'transfer-encoding': 'chunked' }));
  await weir.reload({ routes: [{ respond: 204 }] });
  t.ok(await until(() => upstream.sessions.size === 0));
});

t.test('curl and h2load are served', { ...needs('h2load'), ...needs('curl') }, async (t) => {
  const weir = await proxyTo(t, (await service(t)).url, { listen: [H2, { ...H2, tls: certificate().files }] });
  const run = async (...command) => (await promisify(execFile)(command[0], command.slice(1))).stdout;
  t.equal(await run('curl', '-sk', '--noproxy', '*', '-w', ' %{http_version}', weir.urls[1]), 'ok 2');
  t.equal(
    await run('curl', '-s', '--noproxy', '*', '--http2-prior-knowledge', '-d', 'x', '-w', ' %{http_version}', weir.url),
    'ok 2',
  );
  for (const url of weir.urls) t.match(await run('h2load', '-n', '600', '-c', '3', '-m', '20', url), '600 2xx');
});

t.test('a browser uses HTTP/2 for pages, and still gets its WebSocket', needsBrowser, async (t) => {
  const server = createServer((req, res) => res.setHeader('content-type', 'text/html').end('<title>page</title>'));
  new WebSocketServer({ server }).on('connection', (socket) => socket.on('message', (data) => socket.send(`${data}!`)));
  const weir = await proxyTo(t, (await listen(t, server)).url, { listen: { ...H2, tls: certificate().files } });
  const page = await openPage(t, { ignoreHTTPSErrors: true });
  await page.goto(weir.url);
  const chat = `new Promise((resolve) => {
    const socket = new WebSocket(location.href.replace('http', 'ws'));
    socket.onopen = () => socket.send(performance.getEntriesByType('navigation')[0].nextHopProtocol);
    socket.onmessage = ({ data }) => resolve(data);
  })`;
  t.equal(await page.evaluate(chat), 'h2!');
});

t.test('over a thousand resets from a trusted proxy end no other stream, on either side', async (t) => {
  const upstream = await http2Service(t, (req, res) => res.write('begun'));
  const weir = await proxyTo(t, upstream.url, { listen: H2, trusted_proxies: '127.0.0.1', upstream: { http2: true } });
  let client = http2Client(t, weir.url);
  const bystander = client.send();
  await until(() => upstream.seen.length === 1);
  for (let round = 0; round < 30; round++) {
    if (client.session.closed) client = http2Client(t, weir.url);
    const streams = Array.from({ length: 50 }, () => client.open());
    await Promise.all(
      streams.map((stream) => new Promise((resolve) => stream.on('response', resolve).on('close', resolve))),
    );
    for (const stream of streams) stream.close(8);
  }
  t.ok(upstream.seen.length > 1200);
  upstream.seen[0].stream.end();
  t.match(await bystander, { text: 'begun', reset: undefined });
});

t.test('a client that reads slowly but steadily has none of its replies cut', async (t) => {
  const upstream = await service(t, (req, res) => res.end(Buffer.alloc(Number(req.url.slice(1)))));
  const weir = await proxyTo(t, upstream.url, { listen: H2, clients: { body_timeout: '2s' } });
  const client = await frameClient(t, weir.port);
  const NO_WINDOW = Buffer.from([0, 4, 0, 0, 0, 0]);
  client.write(frame('settings', 0, 0, NO_WINDOW), frame('headers', WHOLE, 1, requestBlock('GET', '/30')));
  const reading = setInterval(() => client.write(frame('window', 0, 1, Buffer.from([0, 0, 0, 1]))), 100);
  t.teardown(() => clearInterval(reading));
  t.has(await weir.logged(() => true), { status: 200, error: undefined });
});
