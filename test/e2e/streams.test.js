import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { WebSocket, WebSocketServer } from 'ws';
import { heldService, listen, rawClient, rawService, service, until } from '../support/sockets.js';
import { proxyTo } from '../support/weir.js';

const GET = 'GET / HTTP/1.1\r\nHost: a\r\n\r\n';
const HANDSHAKE = GET.replace(
  '\r\n\r\n',
  '\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n',
);

async function echoService(t) {
  const upstream = await service(t);
  const sockets = new WebSocketServer({ server: upstream.server, perMessageDeflate: true });
  sockets.on('headers', (headers) => headers.push('Set-Cookie: a=1', 'Set-Cookie: b=2'));
  sockets.on('connection', (socket, req) => {
    upstream.seen.push(req);
    socket.on('message', (data, binary) => socket.send(data, { binary }));
  });
  return upstream;
}

async function openSocket(t, weir, path = '/') {
  const socket = new WebSocket(weir.url.replace('http', 'ws') + path, ['chat']);
  t.teardown(() => socket.terminate());
  const [[res]] = await Promise.all([once(socket, 'upgrade'), once(socket, 'open')]);
  return Object.assign(socket, {
    headers: res.headers,
    echo: async (data) => (socket.send(data), (await once(socket, 'message'))[0]),
  });
}

t.test('a WebSocket is tunnelled, past every timeout, with limits on its handshake', async (t) => {
  const upstream = await echoService(t);
  const weir = await proxyTo(t, upstream.url, {
    keep_alive: '200ms',
    clients: { body_timeout: '200ms' },
    route: {
      path: '/chat',
      replace_prefix: '/ws',
      limits: { rate: '1/h' },
      timeout: { response: '1s', read: '200ms' },
    },
  });
  const socket = await openSocket(t, weir, '/chat?room=1');
  t.match(upstream.seen[0], {
    url: '/ws?room=1',
    headers: { 'x-forwarded-for': '127.0.0.1', 'x-request-id': socket.headers['x-request-id'] },
  });
  t.match(socket, {
    protocol: 'chat',
    extensions: 'permessage-deflate',
    headers: { 'x-ratelimit-remaining': '0', 'set-cookie': ['a=1', 'b=2'] },
  });
  await sleep(1200);
  const large = Buffer.from(Array.from({ length: 500_000 }, (_, i) => (i * i) % 251));
  t.ok((await socket.echo(large)).equals(large));
  await t.rejects(openSocket(t, weir, '/chat'), /429/);
  socket.close(4001);
  t.equal((await once(socket, 'close'))[0], 4001);
  t.match(await weir.logged(({ status }) => status === 101), { decision: 'forwarded' });
  t.ok(await weir.settles());
});

t.test('either end of a tunnel vanishing closes the other', async (t) => {
  const upstream = await echoService(t);
  const weir = await proxyTo(t, upstream.url);
  for (const way of ['destroy', 'resetAndDestroy']) {
    const leaving = rawClient(t, weir.port, HANDSHAKE);
    await leaving.sees(/101/);
    leaving.socket[way]();
    await until(() => upstream.sockets.size === 0);
    const left = rawClient(t, weir.port, HANDSHAKE);
    await left.sees(/101/);
    for (const socket of upstream.sockets) socket[way]();
    await left.closed;
  }
  await weir.reaches('connections', 0);
  t.ok(await weir.settles());
});

t.test('a handshake that the upstream refuses, ignores or breaks', async (t) => {
  let reply;
  const upstream = await rawService(t, (socket) => reply(socket));
  const weir = await proxyTo(t, upstream.url, { upstream: { timeout: { response: '1s' } } });
  const outcome = (behaviour) => ((reply = behaviour), rawClient(t, weir.port, HANDSHAKE).closed);
  const refusal = 'HTTP/1.1 403 Forbidden\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nnot\r\n4\r\n you\r\n0\r\n\r\n';
  t.match(
    await outcome((socket) => socket.write(refusal)),
    /^HTTP\/1.1 403.*chunked\r\n\r\n(3\r\nnot\r\n4\r\n you|7\r\nnot you)\r\n0\r\n\r\n$/s,
  );
  t.match(await outcome((socket) => socket.destroy()), /^HTTP\/1.1 502/);
  t.match(await outcome(() => {}), /^HTTP\/1.1 504/);

  t.match(await outcome((socket) => socket.write('HTTP/1.1 101 Switching Protocols\r\n\r\n')), /^HTTP\/1.1 502/);

  const leaver = rawClient(t, weir.port, HANDSHAKE);
  await new Promise((resolve) => (reply = resolve));
  leaver.socket.end();
  t.ok(await weir.logged(({ status }) => status === 499));
  await until(() => upstream.sockets.size === 0);
});

t.test('an event stream passes at once, and is never cut', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, {
    keep_alive: '100ms',
    upstream: { timeout: { response: '1s', read: '100ms' } },
  });
  const client = rawClient(t, weir.port, GET);
  const res = await until(() => upstream.held[0]);
  res.writeHead(200, { 'Content-Type': 'text/event-stream' }).flushHeaders();
  await client.sees(/event-stream.*\r\n\r\n/s);
  for (const event of ['one', 'two', 'three']) {
    await sleep(400);
    res.write(`data: ${event}\n\n`);
    await client.sees(new RegExp(event));
  }
  client.socket.destroy();
  await once(res, 'close');
  t.match(await weir.logged(Boolean), { status: 499, error: undefined });
});

t.test('a stream frees its slot at its headers, unless hold_streams is set', async (t) => {
  const upstream = await echoService(t);
  upstream.server
    .removeAllListeners('request')
    .on('request', (req, res) => res.writeHead(200, { 'Content-Type': 'text/event-stream' }).write('a'));
  for (const hold_streams of [false, true]) {
    const weir = await proxyTo(t, upstream.url, { upstream: { protect: { concurrency: 2, hold_streams } } });
    const [socket, events] = [await openSocket(t, weir), rawClient(t, weir.port, GET)];
    await events.sees(/200 OK/);
    t.equal(await weir.metric('slots_in_use'), hold_streams ? 2 : 0);
    socket.terminate();
    events.socket.destroy();
    await weir.settles();
  }
});

t.test('bodies stream both ways at once', async (t) => {
  const upstream = await listen(
    t,
    createServer((req, res) => req.pipe(res)),
  );
  const weir = await proxyTo(t, upstream.url);
  const client = rawClient(t, weir.port, 'POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n');
  for (const word of ['ping', 'pong']) {
    client.socket.write(`4\r\n${word}\r\n`);
    await client.sees(new RegExp(word));
  }
  client.socket.write('0\r\n\r\n');
  t.match(await client.sees(/0\r\n\r\n$/), /ping.*pong/s);
});

t.test('a side that does not read holds the other back', async (t) => {
  const chunk = Buffer.alloc(1 << 20);
  /** Writes up to 200 MB, and resolves to how many went out before the writes stopped moving. */
  const pour = async (stream) => {
    let written = 0;
    while (
      written < 200 &&
      (await Promise.race([new Promise((resolve) => stream.write(chunk, () => resolve(true))), sleep(500)]))
    )
      written++;
    return written;
  };
  let poured;
  const upstream = await listen(
    t,
    createServer((req, res) => req.method === 'GET' && (poured = pour(res))),
  );
  const weir = await proxyTo(t, upstream.url);
  rawClient(t, weir.port, GET).socket.pause();
  t.ok((await until(() => poured)) < 100);
  t.ok(
    (await pour(rawClient(t, weir.port, 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\r\n').socket)) <
      100,
  );
  t.ok((await weir.metric('buffered_bytes')) < 1 << 20);
});

t.test(
  'a slow client gets all of a reply whose upstream has since closed, whichever chunk filled the buffer',
  async (t) => {
    const piece = 'x'.repeat(60_000);
    let sending;
    const upstream = await rawService(t, (socket) => (sending = socket));
    const weir = await proxyTo(t, upstream.url, { upstream: { protect: { concurrency: 1, body_buffer: '0kb' } } });
    const client = rawClient(t, weir.port, GET);
    await until(() => sending);
    // The head and both pieces are read in one turn, so the second finds the socket still full from the first.
    weir.child.kill('SIGSTOP');
    await new Promise(
      (resolve) =>
        sending.end(`HTTP/1.1 200 OK\r\nContent-Length: 120000\r\n\r\n${piece}${piece}`, resolve) &&
        setTimeout(resolve, 200),
    );
    weir.child.kill('SIGCONT');
    await until(() => client.text.endsWith(piece + piece));
    t.match(await weir.logged(Boolean), { status: 200, code: undefined });
  },
);

t.test('a WebSocket at a URL with raw UTF-8, and one that ends in a question mark', async (t) => {
  const upstream = await rawService(t, (socket) =>
    socket.write('HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello'),
  );
  const weir = await proxyTo(t, upstream.url);
  for (const path of ['/caf\xc3\xa9', '/a//b?']) {
    const client = rawClient(t, weir.port, HANDSHAKE.replace('/', path));
    await client.sees(/^HTTP\/1.1 101.*hello$/s);
    client.socket.write(`from ${path}`);
    await until(() => upstream.received.endsWith(`from ${path}`));
    t.match(upstream.heads.at(-1), `GET ${path} HTTP/1.1`);
  }
});

t.test("a lenient upstream's handshake may bend HTTP, and a head may be large", async (t) => {
  const reply = `HTTP/1.1 101 OK\nConnection: Upgrade\nUpgrade: websocket\nX-Pad: ${'a'.repeat(30_000)}\n\nhello`;
  const weir = await proxyTo(t, (await rawService(t, reply)).url, { upstream: { lenient: true } });
  t.ok(await rawClient(t, weir.port, HANDSHAKE).sees(/^HTTP\/1.1 101.*hello$/s));
});

t.test('a reader that pauses loses nothing, from a lenient upstream or through a tunnel', async (t) => {
  const body = 'abcdefg'.repeat(3_000_000);
  const heads = {
    [GET]: `HTTP/1.1 200 OK\r\nContent-Length: ${body.length}\r\n\r\n`,
    [HANDSHAKE]: 'HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n',
  };
  for (const [request, head] of Object.entries(heads)) {
    const upstream = await rawService(t, (socket) => socket.end(head + body));
    const weir = await proxyTo(t, upstream.url, { upstream: { lenient: true } });
    const client = rawClient(t, weir.port, request);
    client.socket.pause();
    await until(() => upstream.heads.length > 0);
    await sleep(300);
    client.socket.resume();
    await until(() => client.text.length > body.length);
    t.ok(await until(() => client.text.endsWith(body)));
  }
});

t.test('a stream that one end has stopped reading is cut, and frees its slot', async (t) => {
  const UPGRADED = 'HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n';
  const plenty = 'a'.repeat(30_000_000);
  const cases = {
    "a WebSocket's upstream": [HANDSHAKE, (socket) => socket.pause().write(UPGRADED), plenty],
    "a WebSocket's client": [HANDSHAKE, (socket) => socket.write(UPGRADED + plenty), ''],
    "an event stream's upstream": [
      'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99000000\r\n\r\na',
      (socket) => socket.pause().write('HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n'),
      plenty,
    ],
  };
  for (const [name, [request, reply, upload]] of Object.entries(cases)) {
    const protect = { concurrency: 1, hold_streams: true, body_buffer: '64kb', spool: 0 };
    const weir = await proxyTo(t, (await rawService(t, reply)).url, {
      upstream: { protect, timeout: { read: '300ms' } },
    });
    const { socket } = rawClient(t, weir.port, request);
    if (request === HANDSHAKE) await once(socket, 'data');
    socket.pause().write(upload);
    t.match(await weir.logged(() => true), { error: /timeout.read/ }, name);
    t.ok(await weir.settles());
  }
});
