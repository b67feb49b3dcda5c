import { once } from 'node:events';
import { connect, constants } from 'node:http2';
import { createServer } from 'node:http';
import { join } from 'node:path';
import express from 'express';
import Fastify from 'fastify';
import t from 'tap';
import { ConfigError, createMiddleware } from 'weir-gateway';
import { needsRedis, startRedis } from '../support/redis.js';
import { listen, rawClient, send, statusesOf, until } from '../support/sockets.js';
import { folder } from '../support/weir.js';

const CONFIG = {
  consumers: { acme: { api_keys: 'key' } },
  upstreams: { database: { protect: { concurrency: 1, queue: 1, max_wait: '1min' } } },
  defaults: { request_headers: { 'X-Consumer': { from: 'consumer' } } },
  routes: [
    { path: '/api/limited', limits: { rate: '2/h' }, cors: { origins: '*' } },
    { path: '/api/login', limits: { rate: '1/h', count_status: 401 } },
    { path: '/api/slow', upstream: 'database' },
  ],
};

/** Each makes a server whose one handler gives the status that `handle` resolves to, and the consumer as its body. */
const frameworks = {
  'node:http': (weir, handle) =>
    createServer((req, res) =>
      weir(req, res, async () => res.writeHead(await handle(req)).end(req.headers['x-consumer'])),
    ),
  Express: (weir, handle) =>
    createServer(
      express()
        .use('/api', weir)
        .use(express.json(), async (req, res) => res.status(await handle(req)).send(req.get('x-consumer'))),
    ),
  Fastify: async (weir, handle) => {
    const app = Fastify().addHook('onRequest', weir.fastify);
    app.all('*', async (request, reply) => reply.code(await handle(request)).send(request.headers['x-consumer']));
    return (await app.ready()).server;
  },
};

for (const [name, createApp] of Object.entries(frameworks)) {
  t.test(name, async (t) => {
    const weir = await createMiddleware(CONFIG);
    t.teardown(weir.close);
    const held = [];
    const handle = ({ url }) =>
      url.includes('slow') ? new Promise((resolve) => held.push(resolve)) : url.endsWith('wrong') ? 401 : 200;
    const app = await listen(t, await createApp(weir, handle));
    const get = (path, options) => send(app.url, { path, ...options });

    t.match(await get('/api/limited', { headers: { 'X-Consumer': 'forged' } }), {
      text: /^$/,
      headers: { 'x-ratelimit-remaining': '1' },
    });
    t.same(await statusesOf(2, () => get('/API//limited/')), [200, 429]);
    t.match(await get('/api/limited'), {
      json: { code: 'rate_limited' },
      headers: { 'retry-after': /^\d+$/, 'access-control-allow-origin': '*' },
    });
    t.equal((await get('/api/limited', { headers: { 'X-Api-Key': 'key' } })).text, 'acme');
    t.equal((await get('/api/limited/../other')).status, 400);
    t.equal((await get('/api/other')).status, 200, 'a request with no route passes');
    t.same(await statusesOf(4, (i) => get(`/api/login?${i === 2 ? 'wrong' : 'right'}`)), [200, 200, 401, 429]);

    const leaver = rawClient(t, app.port, 'GET /api/slow HTTP/1.1\r\nHost: a\r\n\r\n');
    await until(() => held.length === 1);
    leaver.socket.destroy();
    await until(() => app.sockets.size === 0);
    const rivals = [0, 1].map(() =>
      get('/api/slow', { method: 'POST', body: '{}', headers: { 'Content-Type': 'application/json' } }),
    );
    t.equal((await Promise.race(rivals)).status, 503);
    t.equal(held.length, 1, 'the slot follows the handler, not the client');
    held[0](200);
    (await until(() => held[1]))(201);
    t.same((await Promise.all(rivals)).map(({ status }) => status).sort(), [201, 503]);
  });
}

t.test('it takes a file, and keeps quotas across a close', async (t) => {
  const file = join(folder({ 'weir.yaml': 'routes: [{ limits: { algorithm: quota, rate: 1/month } }]' }), 'weir.yaml');
  const statusAfterStart = async () => {
    const weir = await createMiddleware(file);
    const { status } = await send(
      (
        await listen(
          t,
          frameworks['node:http'](weir, () => 200),
        )
      ).url,
    );
    await weir.close();
    return status;
  };
  t.same([await statusAfterStart(), await statusAfterStart()], [200, 429]);
  await t.rejects(createMiddleware({ routes: [{ limits: 'unknown' }] }), ConfigError);
});

t.test('with Redis, a handler may finish after close', needsRedis, async (t) => {
  const weir = await createMiddleware({ ...CONFIG, redis: { url: (await startRedis(t)).url, timeout: '2s' } });
  let finish;
  const app = await listen(
    t,
    frameworks['node:http'](weir, () => new Promise((resolve) => (finish = resolve))),
  );
  const reply = send(`${app.url}/api/slow`);
  await until(() => finish);
  await weir.close();
  finish(200);
  t.equal((await reply).status, 200);
});

t.test('on HTTP/2, as on HTTP/1.1', async (t) => {
  const weir = await createMiddleware({
    consumers: { acme: { api_keys: 'key' } },
    upstreams: { app: { protect: { concurrency: 1, max_wait: '30s' } } },
    defaults: { request_headers: { 'X-Consumer': { from: 'consumer' } } },
    routes: [{ host: 'api.test', auth: 'required', upstream: 'app', max_body: '1kb' }],
  });
  const app = Fastify({ http2: true, forceCloseConnections: true });
  const held = [];
  app.addHook('onRequest', async (_, reply) => void reply.header('Cache-Control', 'public'));
  app.addHook('onRequest', weir.fastify);
  app.all('/', async ({ headers }) => headers['x-consumer'] ?? 'nobody');
  app.get('/held', (_, reply) => void held.push(reply));
  const session = connect(await app.listen({ host: '127.0.0.1', port: 0 }));
  t.teardown(() => (session.destroy(), weir.close(), app.close()));
  const known = { ':authority': 'api.test', 'x-api-key': 'key' };
  const ask = async (headers) => {
    const stream = session.request(headers);
    const [head] = await once(stream, 'response');
    return [head[':status'], head['cache-control'], (await stream.toArray()).join('')];
  };
  t.match(await ask({ ':authority': 'api.test' }), [401, /^no-store$/]);
  t.match(await ask({ ':authority': 'api.test', host: 'other.test' }), [400]);
  t.same(await ask({ ':authority': 'other.test', 'x-consumer': 'forged' }), [200, 'public', 'nobody']);

  const abandoned = session.request({ ...known, ':path': '/held' });
  await until(() => held.length === 1);
  abandoned.close(constants.NGHTTP2_CANCEL);
  await once(abandoned, 'close');
  const next = ask(known);
  held[0].send('too late');
  t.same(await next, [200, 'public', 'acme']);

  const upload = session.request({ ...known, ':method': 'POST', 'content-type': 'text/plain' }).on('error', () => {});
  let isAnswered = false;
  upload
    .on('response', () => (isAnswered = true))
    .resume()
    .end('x'.repeat(5000));
  await new Promise((resolve) => upload.on('close', resolve));
  t.notOk(isAnswered, 'a body with no length is cut at max_body');
  t.match(await ask(known), [200]);
});

t.test("an application's own Vary does not replace the one that tells consumers apart", async (t) => {
  const weir = await createMiddleware({ ...CONFIG, routes: [{ path: '/', auth: 'required' }] });
  t.teardown(weir.close);
  const fastify = Fastify().addHook('onRequest', weir.fastify);
  fastify.get('/', (_, reply) => reply.header('Vary', 'Accept').send());
  const servers = [
    (await fastify.ready()).server,
    createServer((req, res) => weir(req, res, () => res.writeHead(200, { Vary: 'Accept' }).end())),
  ];
  for (const server of servers) {
    const { headers } = await send((await listen(t, server)).url, { headers: { 'X-Api-Key': 'key' } });
    t.match(headers.vary, /^Accept, .*x-api-key/i);
  }
});

t.test('a throw in the middleware is a 500 for that request, and frees its slot', async (t) => {
  const weir = await createMiddleware(CONFIG);
  t.teardown(weir.close);
  const handle = (req, res) => {
    if (req.url.endsWith('throw')) Object.defineProperty(req, 'headers', { get: () => JSON.parse('{') });
    weir(req, res, () => res.end());
  };
  const { url } = await listen(t, createServer(handle));
  t.same(await statusesOf(2, (i) => send(url, { path: i === 0 ? '/api/slow?throw' : '/api/slow' })), [500, 200]);
});

t.test('the waiting room and max_slots work as in the gateway', async (t) => {
  const weir = await createMiddleware({
    state_dir: folder(),
    upstreams: { database: { protect: { concurrency: 4, queue: 0, waiting_room: true } } },
    routes: [{ upstream: 'database', max_slots: 1 }],
  });
  t.teardown(() => weir.close());
  const held = [];
  const handle = (req, res) =>
    req.url === '/hold' ? held.push(res) : res.end(`${req.headers.cookie} ${req.rawHeaders}`);
  const { url } = await listen(
    t,
    createServer((req, res) => weir(req, res, () => handle(req, res))),
  );
  const holding = send(`${url}/hold`, { from: 2 });
  await until(() => held.length === 1);
  const page = await send(url, { headers: { Accept: 'text/html' } });
  t.match(page, { status: 503, text: /reload by itself/ });
  held[0].end();
  await holding;
  const { text } = await send(url, { headers: { Cookie: `a=1; ${page.headers['set-cookie'][0].split(';')[0]}` } });
  t.match(text, /^a=1 /);
  t.notMatch(text, /weir_wait/);
});

t.test('a handler that has sent its head keeps its slot when the client leaves, unless it streams', async (t) => {
  const upstreams = { database: { protect: { concurrency: 1, queue: 0 } } };
  const weir = await createMiddleware({ upstreams, routes: [{ upstream: 'database' }] });
  t.teardown(() => weir.close());
  const held = [];
  const handle = (req, res) => {
    if (req.url === '/') return res.end();
    held.push(res.writeHead(200, { 'Content-Type': req.url === '/events' ? 'text/event-stream' : 'text/html' }));
    res.flushHeaders();
  };
  const { url, port } = await listen(
    t,
    createServer((req, res) => weir(req, res, () => handle(req, res))),
  );
  for (const [path, status] of [
    ['/events', 200],
    ['/report', 503],
  ]) {
    const client = rawClient(t, port, `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`);
    await client.sees(/200 OK/);
    client.socket.destroy();
    await once(held.at(-1), 'close');
    t.equal((await send(url)).status, status, path);
  }
  held.at(-1).end();
  t.equal((await send(url)).status, 200);
});
