// What Weir changes so that a service works under another host or prefix, and the protocols that it adapts to.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import t from 'tap';
import { needs } from '../support/programs.js';
import { listen, rawClient, service, until } from '../support/sockets.js';
import { certificate, proxyTo } from '../support/weir.js';

t.jobs = 2;

t.test('cookies and every header with a URL are mapped, both ways', async (t) => {
  const app = await service(t, (req, res) =>
    res
      .writeHead(200, [
        ...[
          'Set-Cookie',
          'a=1; Path=/app; Domain=.app.internal; HttpOnly',
          'Set-Cookie',
          'b=path=/app; path=/app/cart/',
        ],
        ...['Set-Cookie', '__Host-c=1; Path=/; Secure', 'Set-Cookie', 'd=1; Domain=shop.example; Path=/apple'],
        ...['Refresh', '0; URL=http://www.app.internal/app/next'],
        ...['Link', '</app/a.css>; rel=preload; title="</app/x>", <https://cdn.example/app/b>; rel=next'],
        ...['Access-Control-Allow-Origin', req.headers.origin],
      ])
      .end(),
  );
  const weir = await proxyTo(t, app.url, {
    upstream: { host_header: 'www.app.internal' },
    route: { path: '/shop', replace_prefix: '/app' },
  });
  const send = (origin) =>
    weir.send('/shop/x', {
      method: 'MOVE',
      headers: {
        host: 'shop.example',
        origin,
        referer: `${origin}/shop/?q=1`,
        destination: `${origin}/shop/y`,
        if: '</shop/x> (<urn:1>)',
      },
    });
  t.match((await send('http://shop.example')).headers, {
    'set-cookie': [
      /^a=1; Path=\/shop; HttpOnly$/,
      /^b=path=\/app; path=\/shop\/cart\/$/,
      /^__Host-c=1; Path=\/; Secure$/,
      /^d=1; Domain=shop.example; Path=\/apple$/,
    ],
    refresh: '0; URL=http://shop.example/shop/next',
    link: '</shop/a.css>; rel=preload; title="</app/x>", <https://cdn.example/app/b>; rel=next',
    'access-control-allow-origin': 'http://shop.example',
  });
  t.has(app.seen[0].headers, {
    origin: 'http://www.app.internal',
    referer: 'http://www.app.internal/app/?q=1',
    destination: 'http://www.app.internal/app/y',
    if: '</app/x> (<urn:1>)',
  });
  await send('http://shop.example.evil.test');
  t.has(app.seen[1].headers, {
    origin: 'http://shop.example.evil.test',
    referer: 'http://shop.example.evil.test/shop/?q=1',
  });
});

t.test('a chunked body goes with a length if it is held whole, and always if the upstream asks', async (t) => {
  const old = await service(t, (req, res) => res.writeHead(req.headers['content-length'] ? 200 : 411).end());
  const post = async (weir, size) => {
    const body = Buffer.alloc(size, 'weir');
    const { status, json } = await weir.send('/', {
      method: 'POST',
      body,
      headers: { 'transfer-encoding': 'chunked' },
    });
    return json?.code ?? (old.seen.at(-1).body.equals(body) && status);
  };
  t.equal(await post(await proxyTo(t, old.url, { upstream: { protect: { concurrency: 1 } } }), 5000), 200);
  const always = await proxyTo(t, old.url, { upstream: { chunked: false } });
  for (const size of [0, 1, 70_000, 5_000_000]) t.equal(await post(always, size), 200, `${size} bytes`);
  const bounded = await proxyTo(t, old.url, { upstream: { chunked: false, protect: { rate: '9/s', spool: '2MB' } } });
  t.equal(await post(bounded, 5_000_000), 'length_required');
  t.ok((await always.settles()) && (await bounded.settles()));
});

t.test('another protocol is tunnelled only on a route that allows it', async (t) => {
  const server = createServer((req, res) => res.writeHead(400).end(`plain ${req.headers.upgrade}`));
  server.on('upgrade', (req, socket) => {
    const chosen = req.url === '/exec/lie' ? 'h2c' : req.headers.upgrade;
    socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${chosen}\r\n\r\nhello;`);
    socket.on('data', (data) => socket.write(`${data};`)).on('end', () => socket.end('bye'));
  });
  const { url } = await listen(t, server);
  const weir = await proxyTo(t, url, {
    routes: [{ upstream: 'service' }, { path: '/exec', upstream: 'service', upgrades: ['SPDY/3.1', 'tcp'] }],
  });
  const ask = (path, protocol, body = '') =>
    rawClient(
      t,
      weir.port,
      `POST ${path} HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: ${protocol}\r\nContent-Length: ${body.length}\r\n\r\n${body}`,
      { allowHalfOpen: true },
    );
  for (const client of [ask('/exec', 'SPDY/3.1'), ask('/exec', 'tcp', '{"Tty":false}')]) {
    t.match(await client.sees(/hello;/), /^HTTP\/1.1 101 .*Upgrade: (SPDY\/3.1|tcp)\r\n/s);
    client.socket.end('ping');
    t.match(await client.sees(/bye/), /ping;bye$/);
    await until(() => client.socket.destroyed);
  }
  for (const client of [ask('/other', 'tcp'), ask('/other', 'tcp', 'body'), ask('/exec', 'h2c')])
    t.match(await client.sees(/plain/), /^HTTP\/1.1 400 .*plain undefined/s);
  t.match(await ask('/exec/lie', 'tcp').sees(/\r\n\r\n/), /^HTTP\/1.1 502/);
  t.ok(await weir.settles());
});

t.test('an upstream with only TLS 1.0 is reached once it is allowed', needs('openssl'), async (t) => {
  const { cert, key, files } = certificate();
  const old = { cert, key, minVersion: 'TLSv1', maxVersion: 'TLSv1', ciphers: 'DEFAULT:@SECLEVEL=0' };
  const server = createTlsServer(old, (req, res) => res.end(req.socket.getProtocol()));
  const url = `https://localhost:${(await listen(t, server)).port}`;
  const through = async (tls) => (await proxyTo(t, url, { upstream: { tls: { ca: files.cert, ...tls } } })).send();
  const refused = once(server, 'tlsClientError');
  t.equal((await through({})).status, 502);
  await refused;
  t.equal((await through({ min_version: '1.0' })).text, 'TLSv1');
});
