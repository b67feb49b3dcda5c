// Nothing that belongs to one client reaches another: through a pooled connection, a cache in front, or a log.
import { Agent } from 'node:http';
import t from 'tap';
import { needsRedis, startRedis } from '../support/redis.js';
import { rawClient, service, statusesOf, until } from '../support/sockets.js';
import { folder, proxyTo, startWeir, weir } from '../support/weir.js';

/** Signs in the connection in two steps, as IIS does. */
function windowsService(t, scheme) {
  return service(t, ({ socket, headers }, res) => {
    const [, step, user] = headers.authorization?.split(' ') ?? [];
    if (step === 'hello') socket.challenged = user;
    if (step === 'proof' && socket.challenged === user) socket.user = user;
    if (socket.user) res.end(`the page of ${socket.user}`);
    else
      res.writeHead(401, { 'WWW-Authenticate': step === 'hello' ? `${scheme} challenge` : `Basic, ${scheme}` }).end();
  });
}

function browserAt(t, gateway, scheme, user, more) {
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  t.teardown(() => agent.destroy());
  const send = (step, headers = more) =>
    gateway.send('/', { agent, headers: { ...headers, ...(step && { Authorization: `${scheme} ${step} ${user}` }) } });
  return Object.assign(send, { agent });
}

t.test('a connection that signs in serves one client, and ends with it', async (t) => {
  for (const [scheme, protect] of [['NTLM'], ['Negotiate', { concurrency: 1 }]]) {
    const targets = [await windowsService(t, scheme), await windowsService(t, scheme)];
    const gateway = await proxyTo(
      t,
      targets.map(({ url }) => url),
      { upstream: { protect } },
    );
    const users = ['ann', 'bob', 'cy'];
    const browsers = users.map((user) => browserAt(t, gateway, scheme, user));
    for (const step of ['hello', 'proof']) await Promise.all(browsers.map((browser) => browser(step)));
    t.same(await statusesOf(6, () => gateway.send()), Array(6).fill(401));
    t.same(
      (await Promise.all(browsers.map((browser) => browser()))).map(({ text }) => text),
      users.map((user) => `the page of ${user}`),
    );
    for (const { agent } of browsers) agent.destroy();
    t.ok(await until(() => targets.every(({ sockets }) => sockets.size === 0)));
  }
});

t.test("a load balancer's connection does not carry one client's sign-in to the next", async (t) => {
  const gateway = await proxyTo(t, (await windowsService(t, 'NTLM')).url, { trusted_proxies: '127.0.0.1' });
  const balancer = browserAt(t, gateway, 'NTLM', 'ann', { 'X-Forwarded-For': '192.0.2.1' });
  t.same(await statusesOf(3, (i) => balancer(['hello', 'proof'][i])), [401, 200, 200]);
  t.equal((await balancer(undefined, { 'X-Forwarded-For': '192.0.2.2' })).status, 401);
});

t.test('a cache in front is told not to keep refusals and errors, and to tell consumers apart', async (t) => {
  const upstream = await service(t, (req, res) =>
    req.url === '/broken' ? req.socket.destroy() : res.setHeader('Vary', 'Cookie').end(),
  );
  const gateway = await startWeir(t, {
    consumers: { acme: { api_keys: 'key' } },
    defaults: {
      upstream: upstream.url,
      response_headers: { 'Cache-Control': 'public, max-age=600', 'CDN-Cache-Control': 'max-age=600', Expires: '0' },
    },
    routes: [
      { path: '/' },
      { path: '/limited', limits: { rate: '1/h', refusal: { status: 200 } } },
      { path: '/private', auth: 'required' },
      { path: '/denied', deny: { methods: 'GET' } },
    ],
  });
  t.match((await gateway.send('/limited')).headers, { 'cache-control': /^public/, vary: /^Cookie$/ });
  for (const path of ['/limited', '/private', '/denied', '/broken', '/%00']) {
    const { headers } = await gateway.send(path);
    t.strictSame(
      [headers['cache-control'], headers['cdn-cache-control'], headers.expires],
      ['no-store', undefined, undefined],
      path,
    );
  }
  t.match(await rawClient(t, gateway.port, 'nonsense\r\n\r\n').closed, /Cache-Control: no-store/);
  const personal = rawClient(t, gateway.port, 'GET /private HTTP/1.1\r\nHost: a\r\nX-Api-Key: key\r\n\r\n');
  t.same((await personal.sees(/\r\n\r\n/)).match(/^Vary.*/gm), ['Vary: Cookie, X-Api-Key'], 'on one line');
});

t.test("no URL's password reaches a log, an error or the API", async (t) => {
  const issuer = await service(t, (req, res) => res.writeHead(500).end());
  const jwks_url = `${issuer.url.replace('//', '//weir:hunter2%40@')}/keys?key=hunter2`;
  const gateway = await proxyTo(t, issuer.url, {
    auth: { jwt: { jwks_url, issuer: 'id', audience: 'api' } },
    route: { auth: 'required' },
  });
  const token = `${Buffer.from('{"alg":"ES256"}').toString('base64url')}.e30.c2ln`;
  t.equal((await gateway.send('/', { headers: { Authorization: `Bearer ${token}` } })).status, 503);
  t.equal(issuer.seen[0].headers.authorization, `Basic ${btoa('weir:hunter2@')}`);
  const lines = [
    "GET ftp://a:hunter2'@b/",
    'CONNECT a:hunter2@b:443',
    'GET /@me/https://a:hunter2@b/',
    'GET //a:hunter2@b',
  ];
  for (const line of lines) rawClient(t, gateway.port, `${line} HTTP/1.1\r\nHost: a:hunter2@b\r\n\r\n`);
  await until(() => gateway.log.length === 5);
  const refused = await gateway.reload({
    routes: [{ upstream: 'a:hunter2@b:80' }],
    redis: { cluster: 'a:hunter2 "x@b:1' },
  });
  const said = [gateway.log, gateway.events, refused.text, (await gateway.api('GET', '/api/overview')).text];
  said.push((await gateway.api('GET', '/api/config')).text, await weir(['check', '--json', gateway.file]));
  said.push(await weir(['check', 'https://a:hunter2@localhost/'], { cwd: folder() }));
  t.equal(refused.status, 422);
  t.notMatch(JSON.stringify(said), /hunter2/);
});

t.test('keys and conditions see forwarding headers as the upstream does', async (t) => {
  const upstream = await service(t);
  const gateway = await proxyTo(t, upstream.url, {
    trusted_proxies: '127.0.0.2',
    route: {
      request_headers: { 'X-Scheme': { from: 'header.X-Forwarded-Proto' }, 'X-Ip': { from: 'header.X-Real-IP' } },
      deny: { path: '/secure', headers: { 'X-Forwarded-Proto': 'http' } },
    },
  });
  const headers = { 'X-Forwarded-Proto': 'https', 'X-Real-IP': '192.0.2.1' };
  for (const from of [1, 2]) await gateway.send('/', { headers, from });
  t.strictSame(
    upstream.seen.map((req) => [req.headers['x-scheme'], req.headers['x-ip']]),
    [
      ['http', undefined],
      ['https', '192.0.2.1'],
    ],
  );
  t.same(await statusesOf(2, (i) => gateway.send('/secure', { headers, from: i + 1 })), [403, 200]);
});

async function guessing(t, gateways) {
  let turn = 0;
  const present = (key, from) => gateways[turn++ % gateways.length].send('/', { headers: { 'X-Api-Key': key }, from });
  t.equal((await present('known')).status, 200);
  t.same(await statusesOf(5, (i) => present(`a.guess.${i}`)), [401, 401, 429, 429, 429]);
  const [right, wrong] = [await present('new'), await present('guess')];
  const seen = ({ status, text, headers }) => [status, text, Object.keys(headers), headers['x-ratelimit-remaining']];
  t.same(seen(right), seen(wrong));
  await gateways[0].send('/open', { headers: { 'X-Api-Key': 'new' } });
  t.equal((await present('new')).status, 429, 'nor on another route');
  t.same(await statusesOf(4, () => present('known')), [200, 200, 200, 200]);
  t.equal((await present('new', 2)).status, 200);
  await gateways[0].api('DELETE', '/api/counters?ip=127.0.0.1');
  t.ok(await until(async () => (await present('new')).status === 200));
}

const GUESSED = {
  auth: { jwt: { secret: 'x'.repeat(32) } },
  defaults: { upstream: 'service' },
  tiers: { paid: {} },
  consumers: { a: { api_keys: 'known', tier: 'paid' }, b: { api_keys: 'new', tier: 'paid' } },
  routes: [{ auth: 'required', limits: { rate: '2/h', tiers: { paid: { rate: '100/h' } } } }, { path: '/open' }],
};

t.test('an address past its failures learns nothing of a new key', async (t) => {
  const { url } = await service(t);
  await t.test('alone', async (t) => guessing(t, [await proxyTo(t, url, GUESSED)]));
  await t.test('with workers', async (t) => guessing(t, [await proxyTo(t, url, { ...GUESSED, workers: 2 })]));
  await t.test('in a fleet', needsRedis, async (t) => {
    const config = { ...GUESSED, redis: { url: (await startRedis(t)).url, timeout: '2s' } };
    await guessing(t, [await proxyTo(t, url, config), await proxyTo(t, url, config)]);
  });
});
