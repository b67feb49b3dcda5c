// HTTP/2 servers and clients on loopback, down to the frame.
import { once } from 'node:events';
import { connect, createSecureServer, createServer } from 'node:http2';
import { connect as connectTcp } from 'node:net';
import { listen } from './sockets.js';

export const H2 = { address: '127.0.0.1:0', http2: true };

/** Like `service`. Its `sessions` are those that are open. */
export async function http2Service(t, handle = (req, res) => res.end('ok'), { where, tls, ...options } = {}) {
  const [seen, sessions] = [[], new Set()];
  const server = (tls ? createSecureServer : createServer)(
    { maxSessionMemory: 100, ...options, ...tls },
    (req, res) => {
      const chunks = [];
      req.on('data', (chunk) => chunks.push(chunk));
      req.on('end', () => {
        if (req.aborted) return;
        seen.push(Object.assign(req, { body: Buffer.concat(chunks) }));
        handle(req, res);
      });
    },
  );
  server.on('session', (session) => sessions.add(session.on('close', () => sessions.delete(session))));
  return Object.assign(await listen(t, server, where), { seen, sessions });
}

/** Its `send` resolves to the reply, whose `reset` is set if it was cut. Its `open` returns the stream itself. */
export function http2Client(t, url, options) {
  const session = connect(url, { rejectUnauthorized: false, maxSessionMemory: 100, ...options }).on('error', () => {});
  t.teardown(() => session.destroy());
  const open = (path = '/', { method = 'GET', headers, body, signal, isOpen = false } = {}) => {
    const endStream = body === undefined && !isOpen;
    const stream = session.request({ ':method': method, ':path': path, ...headers }, { endStream, signal });
    if (body !== undefined) stream[isOpen ? 'write' : 'end'](body);
    return stream.on('error', () => {});
  };
  return { session, open, send: (...request) => replyOn(open(...request)) };
}

export function replyOn(stream) {
  const [reply, chunks] = [{}, []];
  stream.on('response', (headers, flags, raw) =>
    Object.assign(reply, { status: headers[':status'], headers, raw, isBare: (flags & 1) === 1 }),
  );
  stream.on('trailers', (trailers) => (reply.trailers = trailers)).on('data', (chunk) => chunks.push(chunk));
  return new Promise((resolve) =>
    stream.on('close', () => {
      const bytes = Buffer.concat(chunks);
      resolve({ ...reply, bytes, text: bytes.toString(), reset: stream.rstCode || undefined });
    }),
  );
}

export const FRAMES = { data: 0, headers: 1, reset: 3, settings: 4, ping: 6, goaway: 7, window: 8, continuation: 9 };

export function frame(type, flags, id, payload = Buffer.alloc(0)) {
  const head = Buffer.from([0, 0, 0, FRAMES[type], flags, 0, 0, 0, 0]);
  head.writeUIntBE(payload.length, 0, 3);
  head.writeUInt32BE(id, 5);
  return Buffer.concat([head, payload]);
}

/** Fields of under 127 bytes, with no compression. */
export const fieldBlock = (...texts) =>
  Buffer.from(texts.map((text, i) => (i % 2 ? '' : '\0') + String.fromCharCode(text.length) + text).join(''), 'latin1');

export const requestBlock = (method, path, ...more) =>
  fieldBlock(':method', method, ':scheme', 'http', ':authority', 'a', ':path', path, ...more);

/** A client that sends exactly these frames. What comes back collects in `frames`. */
export async function frameClient(t, port, options) {
  const socket = connectTcp({ port, host: '127.0.0.1', noDelay: true, ...options }).on('error', () => {});
  const client = {
    socket,
    frames: [],
    closed: new Promise((resolve) => socket.on('close', resolve)),
    write: (...frames) => socket.write(Buffer.concat(frames)),
  };
  let rest = Buffer.alloc(0);
  t.teardown(() => socket.destroy());
  socket.on('data', (chunk) => {
    rest = Buffer.concat([rest, chunk]);
    for (let end; rest.length >= 9 && rest.length >= (end = 9 + rest.readUIntBE(0, 3)); rest = rest.subarray(end)) {
      const type = Object.keys(FRAMES).find((name) => FRAMES[name] === rest[3]);
      client.frames.push({ type, flags: rest[4], id: rest.readUInt32BE(5), payload: rest.subarray(9, end) });
    }
  });
  await once(socket, 'connect');
  client.write(Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'), frame('settings', 0, 0));
  return client;
}
