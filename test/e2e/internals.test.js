// What Weir assumes of Node and undici beyond their docs, where no test of a behaviour would notice a change.
// docs/architecture.md lists each assumption with its test.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect, Server } from 'node:net';
import { setImmediate as turn } from 'node:timers/promises';
import t from 'tap';
import { Incoming } from '#weir/downstream/http1/incoming';
import { writeWhole } from '#weir/downstream/http1/write-head';
import { DirectReader } from '#weir/upstream/transport/direct-reader';
import { UndiciConnection } from '#weir/upstream/transport/undici-connection';
import { systemClock } from '#weir/util/time/clock';
import { listen, OK, rawClient, rawService, until } from '../support/sockets.js';

const GET = 'GET / HTTP/1.1\r\nHost: a\r\nX-Other: b\r\n\r\n';
const serve = (t, handle) => listen(t, createServer({ IncomingMessage: Incoming }, handle));

t.test('the packages whose internals are used are pinned', async (t) => {
  const { dependencies } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url)));
  for (const name of ['undici', 'http-proxy-3']) t.match(dependencies[name], /^\d+\.\d+\.\d+$/, name);
});

t.test('a response sends what is in _header, and nothing else, and keeps its connection', async (t) => {
  const statuses = [];
  const { port } = await serve(t, (req, res) => {
    res.on('finish', () => statuses.push(res.statusCode));
    writeWhole(res, { status: 429, reason: 'No', headers: ['Date', 'now', 'Content-Length', '1'] }, '\xff');
  });
  const text = await rawClient(t, port, GET + GET).sees(/\xff.*\xff/s);
  t.equal(text, 'HTTP/1.1 429 No\r\nDate: now\r\nContent-Length: 1\r\n\r\n\xff'.repeat(2));
  t.same(await until(() => statuses.length === 2 && statuses), [429, 429]);
});

t.test("Node reads a request's headers through the getter, and needs only the few that it gives", async (t) => {
  const read = new Set();
  class Watched extends Incoming {
    get headers() {
      return new Proxy(super.headers, { get: (headers, name) => (read.add(name), headers[name]) });
    }
  }
  const { port } = await listen(
    t,
    createServer({ IncomingMessage: Watched }, (req, res) => res.end('ok')),
  );
  await rawClient(t, port, GET).sees(/ok$/);
  t.ok(read.has('host'));
  const given = Object.keys(Object.assign(new Incoming(null), { rawHeaders: [] }).headers);
  t.same(
    [...read].filter((name) => !given.includes(name)),
    [],
  );
});

t.test('a request with no body never runs through its stream, and is still let go of', async (t) => {
  const [requests, events] = [[], []];
  const { port } = await serve(t, (req, res) => {
    requests.push(req.on('resume', () => events.push(req.method)));
    setImmediate(() => res.end('ok'));
  });
  await rawClient(t, port, GET).sees(/ok$/);
  await rawClient(t, port, 'POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx').sees(/ok$/);
  await until(() => requests.every(({ socket }) => socket.parser.incoming === null));
  t.same(events, ['POST']);
});

t.test('Node stops parsing what it has read once a connection is dropped', async (t) => {
  let requests = 0;
  const { port } = await serve(t, (req) => (requests++, req.socket.destroy()));
  await rawClient(t, port, GET.repeat(100)).closed;
  t.equal(requests, 1);
});

t.test("undici takes a reply straight from the reader, not through the socket's buffer", async (t) => {
  const { port } = await rawService(t, OK);
  const reader = new DirectReader();
  const socket = connect({ port, host: '127.0.0.1', onread: reader.onread });
  reader.attach(socket);
  t.teardown(() => socket.destroy());
  await once(socket, 'connect');
  const pushes = t.capture(socket, 'push', socket.push);
  const connection = new UndiciConnection(socket, reader, systemClock);
  for (let i = 0; i < 2; i++) {
    const heard = [];
    const receiver = new Proxy(
      {},
      { get: (_, event) => (first) => heard.push(first ? `${event} ${first}` : event) > 0 },
    );
    connection.send({ method: 'GET', path: '/', headers: ['Host', 'a'], body: null }, receiver);
    await until(() => heard.includes('released'));
    await turn();
    t.same(heard, ['sending', 'head 200', 'data ok', 'ended ', 'released']);
  }
  t.same(pushes(), []);
});

t.test("net.Server's close stops an HTTP server from accepting, and leaves its connections alone", async (t) => {
  const { port, server } = await serve(t, (req, res) => res.end('ok'));
  const client = rawClient(t, port, GET);
  await client.sees(/ok$/);
  Server.prototype.close.call(server);
  client.socket.write(GET);
  t.ok(await client.sees(/ok.*ok$/s));
  await t.rejects(once(connect(port, '127.0.0.1'), 'connect'), /ECONNREFUSED/);
});
