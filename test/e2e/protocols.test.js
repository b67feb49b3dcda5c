// Forwarding over each pair of protocols in which HTTP/2 has a part. HTTP/1.1 to HTTP/1.1 has tests of its own.
import assert from 'node:assert/strict';
import { request } from 'node:http';
import fc from 'fast-check';
import t from 'tap';
import { H2, http2Client, http2Service, replyOn } from '../support/http2.js';
import { seeded } from '../support/random.js';
import { service, until } from '../support/sockets.js';
import { proxyTo } from '../support/weir.js';

t.jobs = 3;

const from = (characters, options) => fc.string({ unit: fc.constantFrom(...characters), ...options });
const range = (low, high) => Array.from({ length: high - low + 1 }, (_, i) => String.fromCharCode(low + i));
const values = fc.array(from([...range(0x21, 0x7e), ...range(0x80, 0xff)], { minLength: 1, maxLength: 40 }), {
  minLength: 1,
  maxLength: 3,
});
const message = {
  headers: fc.dictionary(
    from('abz09-_.!~', { minLength: 1 }).map((name) => `z${name}`),
    values,
    { maxKeys: 5 },
  ),
  body: fc
    .tuple(from(range(0, 255)), fc.oneof(fc.constant(1), fc.nat(40_000)))
    .map(([text, times]) => Buffer.from(text.repeat(times), 'latin1')),
  hasLength: fc.boolean(),
};
const exchanges = fc.record({
  sent: fc.record({
    method: fc.constantFrom('GET', 'HEAD', 'POST', 'PUT', 'DELETE', 'PATCH', 'OPTIONS', 'PROPFIND'),
    path: fc
      .tuple(from("aZ/%2F;=&'(){}|~+@:,"), from('a?/.=%&'))
      .map(([path, query]) => `/${path}${query && '?' + query}`),
    ...message,
  }),
  reply: fc.record({
    status: fc.constantFrom(200, 201, 204, 206, 304, 404, 500, 599),
    isCut: fc.nat(7).map((n) => n === 0),
    ...message,
  }),
});

const generated = (raw) =>
  raw.reduce(
    (all, name, i) => (i % 2 === 0 && name[0] === 'z' ? { ...all, [name]: [...(all[name] ?? []), raw[i + 1]] } : all),
    {},
  );

/** The same calls for both protocols. */
function clientOf(t, protocol, url) {
  if (protocol === 'HTTP/2') {
    const { open } = http2Client(t, url);
    return (path, options) => {
      const abort = new AbortController();
      const stream = open(path, { ...options, signal: abort.signal });
      return { stream, reply: replyOn(stream), leave: () => abort.abort() };
    };
  }
  return (path, { method, headers, body, isOpen } = {}) => {
    const framing = (body ?? isOpen) && !headers?.['content-length'] ? { 'transfer-encoding': 'chunked' } : {};
    const stream = request(url, { path, method, headers: { ...framing, ...headers }, agent: false });
    if (isOpen) stream.write(body);
    else stream.end(body);
    const reply = new Promise((resolve) => {
      stream.on('error', () => resolve({ reset: true }));
      stream.on('response', (res) => {
        const chunks = [];
        res.on('data', (chunk) => chunks.push(chunk)).on('error', () => {});
        res.on('close', () => {
          const { statusCode: status, headers, rawHeaders: raw, trailers, complete } = res;
          resolve({
            status,
            headers,
            raw,
            trailers,
            bytes: Buffer.concat(chunks),
            text: chunks.join(''),
            reset: !complete || undefined,
          });
        });
      });
    });
    return { stream, reply, leave: () => stream.destroy() };
  };
}

for (const [inside, outside] of [
  ['HTTP/2', 'HTTP/1.1'],
  ['HTTP/1.1', 'HTTP/2'],
  ['HTTP/2', 'HTTP/2'],
]) {
  t.test(`${inside} in, ${outside} out`, async (t) => {
    let handle;
    const http2 = outside === 'HTTP/2';
    const upstream = await (http2 ? http2Service : service)(t, (req, res) => handle(req, res));
    const start = (settings) => proxyTo(t, upstream.url, { listen: H2, upstream: { http2, ...settings } });
    const weir = await start();
    const send = clientOf(t, inside, weir.url);

    await t.test('generated requests and replies pass unchanged, and a cut one shows', async (t) => {
      for (const gateway of [weir, await start({ protect: { concurrency: 2, body_buffer: '32kb' } })]) {
        const send = clientOf(t, inside, gateway.url);
        const passes = async ({ sent, reply }) => {
          const hasBody = sent.method !== 'HEAD' && reply.status !== 204 && reply.status !== 304;
          const isCut = reply.isCut && hasBody;
          const lengthOf = ({ hasLength, body }, more = 0) =>
            hasLength && { 'content-length': String(body.length + more) };
          handle = (req, res) => {
            res.writeHead(reply.status, { ...reply.headers, ...(hasBody && lengthOf(reply, Number(isCut))) });
            if (isCut) res.write(reply.body, () => setTimeout(() => res.destroy(), 2));
            else res.end(hasBody ? reply.body : undefined);
          };
          const got = await send(sent.path, { ...sent, headers: { ...sent.headers, ...lengthOf(sent) } }).reply;
          const { method, url, rawHeaders, body } = upstream.seen.splice(0).at(-1);
          assert.deepEqual(
            [method, url, generated(rawHeaders), body],
            [sent.method, sent.path, { ...sent.headers }, sent.body],
          );
          if (isCut) return assert.ok(got.reset || got.status === 502);
          assert.deepEqual(
            [got.status, generated(got.raw), got.reset],
            [reply.status, { ...reply.headers }, undefined],
          );
          assert.ok(got.bytes.equals(hasBody ? reply.body : Buffer.alloc(0)));
        };
        await t.resolves(fc.assert(fc.asyncProperty(exchanges, passes), seeded(Number(process.env.RUNS ?? 80))));
        t.ok(await gateway.settles());
      }
    });

    await t.test('Host, cookies, forwarding headers, redirects and trailers', async (t) => {
      handle = (req, res) => {
        res.writeHead(302, {
          location: `${upstream.url}/next`,
          'set-cookie': ['a=1', 'b=2'],
          ...(!http2 && { etag: ['"a"', '"b"'], 'keep-alive': 'x' }),
        });
        res.addTrailers({ 'x-sum': '7' });
        res.end('moved');
      };
      const host = inside === 'HTTP/2' ? ':authority' : 'host';
      const reply = await send('/a/./b/../c?x', {
        headers: { [host]: 'shop.example', cookie: ['a=1', 'b=2'], 'x-forwarded-for': '192.0.2.1' },
      }).reply;
      t.match(reply, {
        status: 302,
        text: 'moved',
        trailers: { 'x-sum': '7' },
        headers: { location: 'http://shop.example/next', 'set-cookie': ['a=1', 'b=2'], 'keep-alive': undefined },
      });
      const { url, headers } = upstream.seen.at(-1);
      t.equal(url, '/a/c?x');
      t.has(headers, {
        [http2 ? ':authority' : 'host']: 'shop.example',
        cookie: 'a=1; b=2',
        'x-forwarded-for': '127.0.0.1',
        'x-forwarded-proto': 'http',
      });
      t.match(headers.via, inside === 'HTTP/2' ? /^2 weir-/ : /^1.1 weir-/);
    });

    await t.test('an upload that its client gives up never passes for whole', async (t) => {
      const begun = [];
      const note = (req) => begun.push(req);
      upstream.server.on('request', note);
      upstream.seen.length = 0;
      const upload = send('/', { method: 'POST', body: 'part', isOpen: true });
      await until(() => begun.length === 1);
      upload.leave();
      await until(() => begun[0].aborted);
      upstream.server.off('request', note);
      t.same(upstream.seen, []);
      t.ok(await weir.settles());
    });

    await t.test('a large body passes both ways, and an event stream as it comes', async (t) => {
      const body = Buffer.alloc(20_000_000, 'weir');
      handle = (req, res) => res.end(req.body);
      t.ok((await send('/', { method: 'PUT', body, headers: { expect: '100-continue' } }).reply).bytes.equals(body));
      let events;
      handle = (req, res) =>
        (events = res.writeHead(200, { 'content-type': 'text/event-stream' })).write('data: 1\n\n');
      const { stream, leave } = send();
      await new Promise((resolve) =>
        stream.on('response', (res) => (inside === 'HTTP/2' ? stream : res).once('data', resolve)),
      );
      const closed = new Promise((resolve) => events.on('close', resolve));
      leave();
      await closed;
      t.ok(await weir.settles());
    });
  });
}
