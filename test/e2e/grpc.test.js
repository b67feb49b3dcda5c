// gRPC through Weir, with @grpc/grpc-js at both ends.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import t from 'tap';
import { H2, http2Client, http2Service } from '../support/http2.js';
import { heldService, until } from '../support/sockets.js';
import { proxyTo } from '../support/weir.js';

t.jobs = 3;

const { status: CODE } = grpc;
const method = (path, requestStream, responseStream) => {
  const [pack, unpack] = [(text) => Buffer.from(text, 'latin1'), (bytes) => bytes.toString('latin1')];
  return {
    path,
    requestStream,
    responseStream,
    requestSerialize: pack,
    requestDeserialize: unpack,
    responseSerialize: pack,
    responseDeserialize: unpack,
  };
};
const METHODS = {
  unary: method('/test.Echo/Unary', false, false),
  up: method('/test.Echo/Up', true, false),
  down: method('/test.Echo/Down', false, true),
  both: method('/test.Echo/Both', true, true),
  check: method('/grpc.health.v1.Health/Check', false, false),
};
const metadata = (entries) => grpc.Metadata.fromHttp2Headers(entries);

async function grpcServer(t, handlers, port = 0) {
  const server = new grpc.Server();
  server.addService(METHODS, handlers);
  const bound = await promisify(server.bindAsync).call(
    server,
    `127.0.0.1:${port}`,
    grpc.ServerCredentials.createInsecure(),
  );
  t.teardown(() => server.forceShutdown());
  return { server, port: bound, url: `http://127.0.0.1:${bound}` };
}

/** Its `ask` resolves to the answer or the error. */
async function through(t, urls, { upstream, ...config } = {}) {
  const weir = await proxyTo(t, urls, { listen: H2, upstream: { http2: true, ...upstream }, ...config });
  const options = { 'grpc.enable_http_proxy': 0, 'grpc.use_local_subchannel_pool': 1 };
  const client = new (grpc.makeGenericClientConstructor(METHODS))(
    `127.0.0.1:${weir.port}`,
    grpc.credentials.createInsecure(),
    options,
  );
  t.teardown(() => client.close());
  const ask = (text = 'x', ...more) =>
    new Promise((resolve) => client.unary(text, ...more, (error, answer) => resolve(error ?? answer)));
  return { weir, client, ask };
}

for (const protect of [undefined, { concurrency: 4 }]) {
  t.test(`all four kinds of call, ${protect ? 'through a queue' : 'directly'}`, async (t) => {
    const { url } = await grpcServer(t, {
      unary: ({ request, metadata: given }, done) =>
        request === 'fail'
          ? done({ code: CODE.NOT_FOUND, details: 'nö' })
          : done(null, request, metadata({ 'x-echo': given.get('x-key') })),
      up: async (call, done) => done(null, (await call.toArray()).join('+')),
      down: (call) => ([...call.request].forEach((letter) => call.write(letter.repeat(100_000))), call.end()),
      both: (call) => (
        call.write('hello'),
        call.on('data', (text) => (text === 'bye' ? call.end() : call.write(`${text}!`)))
      ),
    });
    const timeouts = { clients: { body_timeout: '300ms' }, upstream: { protect, timeout: { read: '300ms' } } };
    const { weir, client, ask } = await through(t, url, timeouts);
    const unary = client.unary('a', metadata({ 'x-key': 'v' }), () => {});
    t.same((await once(unary, 'status'))[0].metadata.get('x-echo'), ['v']);
    t.equal((await ask('x'.repeat(3_000_000))).length, 3_000_000);
    t.match(await ask('fail'), { code: CODE.NOT_FOUND, details: 'nö' });

    const sum = new Promise((resolve) =>
      client
        .up((_, answer) => resolve(answer))
        .on('metadata', () => {})
        .end('only'),
    );
    t.equal(await sum, 'only');
    t.same(
      (await client.down('abc').toArray()).map((text) => text[0] + text.length),
      ['a100000', 'b100000', 'c100000'],
    );

    const both = client.both();
    t.same(await once(both, 'data'), ['hello'], 'the server may speak first');
    await sleep(700);
    both.write('late');
    t.same(await once(both, 'data'), ['late!']);
    both.write('bye');
    t.equal((await once(both, 'status'))[0].code, CODE.OK, 'and may end first');

    await weir.reaches('grpc_calls_total', 5, 'grpc_status="OK"');
    t.ok(await weir.logged(({ status, grpc_status }) => status === 200 && grpc_status === 'NOT_FOUND'));
    t.ok(await weir.settles());
  });
}

t.test("Weir's refusals are trailers alone, with a code and pushback", async (t) => {
  const { url, server } = await grpcServer(t, { unary: (_, done) => done(null, 'ok') });
  const { weir, ask } = await through(t, url, {
    route: { path: '/test.Echo', limits: { rate: '1/min' }, deny: { headers: { bad: 'yes' } } },
  });
  t.equal((await ask('x', metadata({ bad: 'yes' }))).code, CODE.PERMISSION_DENIED);
  t.equal(await ask(), 'ok');
  const refusal = await ask();
  t.match(refusal, { code: CODE.RESOURCE_EXHAUSTED, details: /^rate_limited/ });
  t.match(refusal.metadata.get('grpc-retry-pushback-ms'), [/^\d{5}$/]);
  const raw = await http2Client(t, weir.url).send('/other', {
    method: 'POST',
    headers: { 'content-type': 'application/grpc' },
    body: '',
  });
  t.match(raw, { status: 200, isBare: true, headers: { 'grpc-status': '12', 'content-type': 'application/grpc' } });
  server.forceShutdown();
  t.equal((await (await through(t, url)).ask()).code, CODE.UNAVAILABLE);
  t.ok(await weir.logged(({ status, grpc_status }) => status === 429 && grpc_status === 'RESOURCE_EXHAUSTED'));
});

t.test('a deadline bounds the wait and reaches the server shortened, and a cancellation frees the slot', async (t) => {
  const calls = [];
  const { url } = await grpcServer(t, { unary: (call) => calls.push(call) });
  const { weir, client } = await through(t, url, { upstream: { protect: { concurrency: 1, max_wait: '1min' } } });
  const first = client.unary('first', () => {});
  await until(() => calls.length === 1);
  const raw = http2Client(t, weir.url);
  const within = (timeout) =>
    raw.send(METHODS.unary.path, {
      method: 'POST',
      body: Buffer.from('\0\0\0\0\x01x'),
      headers: { 'content-type': 'application/grpc', te: 'trailers', 'grpc-timeout': timeout },
    });
  const sentAt = Date.now();
  void within('50S');
  t.match((await within('1S')).headers, { 'grpc-status': '14', 'grpc-message': /^wait_too_long/ });
  const cancelledAt = Date.now();
  first.cancel();
  await until(() => calls.length === 2 && calls[0].cancelled);
  const waited = cancelledAt - sentAt;
  t.ok(calls[1].getDeadline() - Date.now() < 50_000 - waited / 2);
  t.ok(await weir.logged(({ grpc_status }) => grpc_status === 'CANCELLED'));
});

t.test("a call's status counts for health, for pauses and for count_status", async (t) => {
  const failing = await grpcServer(t, { unary: (_, done) => done({ code: CODE.UNAVAILABLE }) });
  const sound = await grpcServer(t, {
    unary: ({ request }, done) => done(request === 'wrong' ? { code: CODE.UNAUTHENTICATED } : null, 'ok'),
  });
  const pair = await through(t, [failing.url, sound.url]);
  for (let i = 0; i < 6; i++) await pair.ask();
  await pair.weir.event(/is taken out: its calls end with UNAVAILABLE/);

  const { ask } = await through(t, sound.url, { route: { limits: { rate: '1/h', count_status: 401 } } });
  t.match(
    [await ask(), await ask(), await ask('wrong'), await ask()],
    ['ok', 'ok', { code: CODE.UNAUTHENTICATED }, { code: CODE.RESOURCE_EXHAUSTED }],
  );

  const pushing = await grpcServer(t, {
    unary: (_, done) => done({ code: CODE.UNAVAILABLE, metadata: metadata({ 'grpc-retry-pushback-ms': '60000' }) }),
  });
  const paused = await through(t, pushing.url, { upstream: { protect: { concurrency: 2 } } });
  for (let i = 0; i < 3; i++) await paused.ask();
  t.match((await paused.ask()).details, /^upstream_paused/);
});

t.test("gRPC's own health check takes a server out and brings it back", async (t) => {
  let [status, asked] = [2, undefined];
  const { url } = await grpcServer(t, {
    check: ({ request }, done) => ((asked = request), done(null, String.fromCharCode(8, status))),
  });
  const { weir } = await through(t, url, { upstream: { health: { grpc: 'test.Echo', every: '300ms' } } });
  await weir.event(/its health check failed: it is not serving/);
  t.equal(asked, '\n\x09test.Echo');
  status = 1;
  await weir.event(/is back/);
});

t.test('a stream whose server dies ends with UNAVAILABLE, and a graceful restart fails no call', async (t) => {
  const handlers = { down: (call) => call.write('first'), unary: (_, done) => setTimeout(done, 5, null, 'ok') };
  const [a, b] = [await grpcServer(t, handlers), await grpcServer(t, handlers)];
  const { client, ask } = await through(t, [a.url, b.url]);
  const answers = [];
  const callers = Array.from({ length: 6 }, async () => {
    while (answers.length < 300) answers.push(await ask());
  });
  await until(() => answers.length > 50);
  await promisify(a.server.tryShutdown).call(a.server);
  await Promise.all(callers);
  t.same(new Set(answers), new Set(['ok']));

  const stream = client.down('x');
  await once(stream, 'data');
  b.server.forceShutdown();
  t.match((await once(stream, 'error'))[0], { code: CODE.UNAVAILABLE, details: /^upstream_failed/ });
});

t.test("gRPC's content type earns nothing at an HTTP/1.1 upstream", async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, {
    listen: H2,
    clients: { body_timeout: '300ms' },
    upstream: { protect: { concurrency: 1 } },
  });
  const reply = await http2Client(t, weir.url).send('/', {
    method: 'POST',
    headers: { 'content-type': 'application/grpc' },
    body: 'x',
    isOpen: true,
  });
  t.match(reply.headers['grpc-message'], /^request_timeout/);
  t.equal(upstream.accepted, 0);
});

t.test('a silent call gives up its slot, and one that is reset at its deadline has exceeded it', async (t) => {
  const upstream = await http2Service(t, (req) => {
    setTimeout(() => req.stream.close(8), parseInt(req.headers['grpc-timeout']) + 5);
  });
  const start = (settings) => proxyTo(t, upstream.url, { listen: H2, upstream: { http2: true, ...settings } });
  const call = async ({ url }, isOpen, more) => {
    const headers = { 'content-type': 'application/grpc', ...more };
    return (await http2Client(t, url).send('/', { method: 'POST', headers, body: 'x', isOpen })).headers;
  };
  const weir = await start({ protect: { concurrency: 1 }, timeout: { response: '300ms' } });
  t.match((await call(weir, true))['grpc-message'], /^request_timeout/);
  t.ok(await weir.settles());
  t.equal(
    (await call(await start(), false, { 'grpc-timeout': '200m' }))['grpc-status'],
    String(CODE.DEADLINE_EXCEEDED),
  );
});
