// Real servers and clients on loopback, down to the byte.
import { once } from 'node:events';
import { createServer as createHttpServer, request as httpRequest } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** Waits for something that must happen, however slow the machine is. */
export async function until(condition, what = String(condition)) {
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await sleep(5)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`Gave up waiting for: ${what}`);
}

/** Listens on loopback until the test ends, or until `stop`. */
export async function listen(t, server, where = 0) {
  const sockets = new Set();
  server.on('connection', (socket) => {
    sockets.add(socket.on('close', () => sockets.delete(socket)).on('error', () => {}));
    result.accepted++;
  });
  await once(typeof where === 'string' ? server.listen(where) : server.listen(where, '127.0.0.1'), 'listening');
  const stop = async () => {
    for (const socket of sockets) socket.destroy();
    await new Promise((resolve) => server.close(resolve));
  };
  t.teardown(stop);
  const { port } = server.address();
  const result = { server, port, url: `http://127.0.0.1:${port}`, sockets, accepted: 0, stop };
  return result;
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** An HTTP service that keeps what it was sent in `seen`, and calls `handle` once a body is read. */
export async function service(t, handle = (req, res) => res.end('ok'), where) {
  const seen = [];
  const server = createHttpServer({ maxHeaderSize: 128 * 1024, keepAliveTimeout: 60_000 }, (req, res) => {
    const chunks = [];
    req.on('data', (chunk) => chunks.push(chunk));
    req.on('end', () => {
      seen.push(Object.assign(req, { body: Buffer.concat(chunks), at: performance.now() }));
      handle(req, res);
    });
  });
  return Object.assign(await listen(t, server, where), { seen });
}

/** A service that answers only when told to. */
export async function heldService(t) {
  const held = [];
  const running = await service(t, (req, res) => held.push(res));
  return Object.assign(running, { held, release: () => held.splice(0).forEach((res) => res.end('ok')) });
}

/** A server that speaks whatever `reply` writes, once for each request head. `reply` may be the bytes themselves. */
export async function rawService(t, reply, where) {
  const heads = [];
  const server = createServer({ noDelay: true }, (socket) => {
    let pending = '';
    let served = 0;
    socket.setDefaultEncoding('latin1').on('data', (chunk) => {
      running.received += chunk.toString('latin1');
      pending += chunk.toString('latin1');
      for (let head; (head = /[A-Z]+ [^ ]+ HTTP\/1\.\d\r\n.*?\r\n\r\n/s.exec(pending));) {
        pending = pending.slice(head.index + head[0].length);
        heads.push(head[0]);
        if (typeof reply === 'string') socket.write(reply);
        else reply(socket, head[0], served++);
      }
    });
  });
  const running = Object.assign(await listen(t, server, where), { heads, received: '' });
  return running;
}

export const OK = 'HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok';

/** A client that sends exactly these bytes. What comes back collects in `text`, as Latin-1. */
export function rawClient(t, port, bytes, options) {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true, ...options }).setDefaultEncoding('latin1');
  const client = {
    socket,
    text: '',
    closed: new Promise((resolve) => socket.on('close', () => resolve(client.text))),
    sees: (pattern) => until(() => pattern.test(client.text) && client.text, pattern),
  };
  socket
    .on('data', (chunk) => (client.text += chunk.toString('latin1')))
    .on('error', (error) => (client.error = error));
  if (bytes) socket.write(bytes);
  t.teardown(() => socket.destroy());
  return client;
}

/** One request on its own connection. `from` is the last part of a loopback address to send from. */
export function send(url, { body, from, ...options } = {}) {
  return new Promise((resolve, reject) => {
    const settings = { agent: false, maxHeaderSize: 128 * 1024, localAddress: from && `127.0.0.${from}`, ...options };
    const request = (url.startsWith('https') ? httpsRequest : httpRequest)(url, settings, (res) => {
      const chunks = [];
      res.on('data', (chunk) => chunks.push(chunk)).on('error', reject);
      res.on('end', () => {
        const bytes = Buffer.concat(chunks);
        const text = bytes.toString();
        const json = /json/.test(res.headers['content-type']) && text ? JSON.parse(text) : undefined;
        resolve({ status: res.statusCode, headers: res.headers, bytes, text, json });
      });
    });
    request.on('error', reject).end(body);
  });
}

export async function statusesOf(count, request) {
  const statuses = [];
  for (let i = 0; i < count; i++) statuses.push((await request(i)).status);
  return statuses;
}
