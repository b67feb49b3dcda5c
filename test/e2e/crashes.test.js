// A throw at any step of a request's life ends that request alone.
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import t from 'tap';
import { WebSocketServer } from 'ws';
import { freePort, heldService, rawClient, service, until } from '../support/sockets.js';
import { startWeir } from '../support/weir.js';

const secret = 'a secret of at least thirty-two bytes';
const env = { NODE_OPTIONS: `--import ${new URL('../support/throwing.js', import.meta.url)}` };
const tokenFor = (sub) =>
  new SignJWT({ sub }).setProtectedHeader({ alg: 'HS256' }).setExpirationTime('1h').sign(Buffer.from(secret));

const BODY = { method: 'POST', headers: 'Content-Length: 2\r\n', later: 'ab' };
const WEBSOCKET = {
  headers:
    'Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n',
};
const CUT = /^$|^HTTP\/1.1 200(?!.*\r\n(ok|0\r\n\r\n)$)/s;
const WHOLE = /^HTTP\/1.1 200.*ok$/s;

/** What sets the step off, the step, the request, and what its client sees if that is not a 500. */
const STEPS = [
  ['a head with no context yet', 'Exchange.start', { isAnnounced: true }],
  ['a head that is not valid', 'Http1Server.onBadInput', { isAnnounced: true, headers: 'Bad Name: a\r\n' }],
  ['the head', 'RequestContext.screen'],
  ['a verified token', 'RequestContext.afterAuth'],
  ["the store's answer", 'RequestContext.readBody'],
  ['part of a body', 'RequestBody.data', BODY],
  ['the end of a body', 'RequestContext.delay', BODY],
  ['a stalled body', 'RequestContext.refuse', { ...BODY, later: undefined }],
  ['a streamed body', 'RequestBody.pull', { path: '/open', method: 'POST', headers: 'Transfer-Encoding: chunked\r\n' }],
  ["a bucket's turn", 'RequestContext.queue', { path: '/delayed', behindAnother: true }],
  ["the gate's grant", 'RequestContext.forward', { path: '/paced', behindAnother: true }],
  ["the gate's refusal", 'RequestContext.refuse', { path: '/full' }],
  ['a new connection', 'UpstreamRequest.pace', { path: '/fresh' }],
  ['a failed connect', 'UpstreamRequest.connectFailed', { path: '/closed' }],
  ['the first write', 'UpstreamRequest.sending'],
  ['a broken connection', 'UpstreamRequest.failed', { path: '/reset' }],
  ['a timeout', 'UpstreamRequest.timedOut', { path: '/silent' }],
  ["the reply's head", 'Relay.head'],
  ["a lenient reply's head", 'Relay.head', { path: '/lenient' }],
  ['an upgrade', 'Relay.upgraded', WEBSOCKET],
  ["the reply's body", 'Relay.data', {}, CUT],
  ["the reply's end", 'Relay.ended', { path: '/chunks' }, CUT],
  ['the write to the client', 'Http1Stream.flush', {}, /^$|ok$/],
  ['a client that has caught up', 'Relay.drained', { path: '/large' }, CUT],
  ['a freed connection', 'UpstreamRequest.released', {}, /^$|ok$/],
  ['the count at the end', 'TrafficCounter.count', {}, WHOLE],
];

for (const workers of [1, 2]) {
  t.test(`with ${workers} worker(s)`, async (t) => {
    const [held, fresh] = [await heldService(t), await service(t)];
    const upstream = await service(t, (req, res) => {
      if (req.url === '/reset') req.socket.destroy();
      else if (req.url === '/chunks') res.write('a', () => res.end('b'));
      else if (req.url === '/large') res.write(Buffer.alloc(20_000_000));
      else if (req.url !== '/silent') res.end('ok');
    });
    new WebSocketServer({ server: upstream.server });
    const { url } = upstream;
    const weir = await startWeir(
      t,
      {
        workers,
        auth: { jwt: { secret } },
        clients: { body_timeout: '1s' },
        upstreams: {
          main: { url, protect: { concurrency: 2 } },
          paced: { url: `${url}/paced`, protect: { rate: '3/s' } },
          full: { url: held.url, protect: { concurrency: 1, max_wait: '100ms' } },
          lenient: { url: `${url}/lenient`, lenient: true },
        },
        // A count that was not given back would refuse the same consumer's next request.
        defaults: { upstream: 'main', limits: { algorithm: 'concurrency', max: 1, key: 'consumer' } },
        routes: [
          { path: '/' },
          { path: '/delayed', limits: { algorithm: 'leaky_bucket', rate: '3/s', queue: 5, key: 'global' } },
          { path: '/silent', timeout: { response: '100ms' } },
          { path: '/open', upstream: `${url}/open` },
          { path: '/fresh', upstream: fresh.url },
          { path: '/closed', upstream: `http://127.0.0.1:${await freePort()}` },
          { path: '/full', upstream: 'full', timeout: { response: '2min' } },
          ...['paced', 'lenient'].map((name) => ({ path: `/${name}`, upstream: name })),
        ],
      },
      { env },
    );
    const as = async (consumer) => ({ headers: { Authorization: `Bearer ${await tokenFor(consumer)}` } });
    const bystander = weir.send('/full', await as('bystander'));
    await until(() => held.held.length === 1);

    for (const [cause, step, request = {}, expected = /^HTTP\/1.1 500.*internal_error/s] of STEPS) {
      const { method = 'GET', path = '/', headers = '', later, behindAnother, isAnnounced } = request;
      if (behindAnother) await weir.send(path, await as('another'));
      weir.events.length = 0;
      const credentials = await as(cause);
      const head = (more) =>
        `${method} ${path} HTTP/1.1\r\nHost: a\r\nAuthorization: ${credentials.headers.Authorization}\r\n${more}\r\n`;
      const order = `X-Throw-In: ${step}\r\n`;
      const client = rawClient(t, weir.port, head(isAnnounced ? order : order + headers));
      // A step that comes before the context is ordered by the request before it, on the same connection.
      if (isAnnounced) {
        await client.sees(/ok$/);
        client.text = '';
        client.socket.write(head(headers));
      }
      if (later) await sleep(20).then(() => client.socket.write(later));
      await weir.event(new RegExp(`^thrown in ${step}`));
      await until(() => client.socket.destroyed || /(ok|\}\n?)$/.test(client.text.slice(-3)));
      t.ok(expected.test(client.text), `${cause}: ${client.text.slice(0, 12) || 'cut'}`);
      client.socket.destroy();
      await until(async () => (await weir.send('/', credentials)).status === 200, `${cause}: the next request`);
    }
    held.release();
    t.equal((await bystander).status, 200);
    t.ok(await weir.settles());
  });
}
