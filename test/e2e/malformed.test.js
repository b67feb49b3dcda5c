// Every request that Weir refuses, however malformed, leaves a log line with its cause.
import { connect } from 'node:tls';
import t from 'tap';
import { needs } from '../support/programs.js';
import { OK, rawClient, rawService, until } from '../support/sockets.js';
import { certificate, proxyTo } from '../support/weir.js';

const request = (line, headers = '') => `${line} HTTP/1.1\r\nHost: a\r\n${headers}\r\n`;
const CAFE = Buffer.from('/?q=café').toString('latin1');

t.test('each refusal has a problem body, a log line, and an end', async (t) => {
  const config = { keep_alive: '100ms', clients: { header_timeout: '300ms' } };
  const gateway = await proxyTo(t, (await rawService(t, OK)).url, config);
  const cases = [
    [request('GET /', 'Expect: x\r\n'), 417, 'expectation_failed'],
    ['GET / HTTP/1.1\r\n\r\n', 400, 'bad_request', /no Host/],
    [request('GET /', 'Host: b\r\n'), 400, 'bad_request', /Host is repeated/],
    [`PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n${request('GET /')}`, 400, 'bad_request', /PROXY protocol/],
    ['\x16\x03\x01\x02\x00', 400, 'bad_request', /is TLS/],
    ['PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n', 400, 'bad_request', /HTTP\/2/],
    [request('FROB /'), 400, 'bad_request', /Invalid method/],
    [request('GET /a b'), 400, 'bad_request', /Expected HTTP/],
    [request('GET /', 'A b: c\r\n'), 400, 'bad_request', /Invalid header/],
    [request(`GET ${CAFE}`, 'A b: c\r\n'), 400, 'bad_request', /Invalid header/],
    [request('BAN /', 'Content-Length: 1\r\nTransfer-Encoding: chunked\r\n'), 400, 'bad_request', /Content-Length/],
    [request('POST /', 'Transfer-Encoding: chunked\r\n') + 'zz\r\n', 400, 'bad_request', /chunk size/],
    [request('GET /', 'a:b\r\n'.repeat(1000)), 431, 'headers_too_large', /over 1000 headers/],
    [request('GET /', `a: ${'b'.repeat(70_000)}\r\n`), 431, 'headers_too_large', /max_header_size/],
    ['GET / HTTP/1.1\r\nHo', 408, 'request_timeout', /header_timeout/],
    ['BAN / HTTP/1.1\r\nHo', 408, 'request_timeout', /header_timeout/],
  ];
  for (const [bytes, status, code, error] of cases) {
    gateway.log.length = 0;
    t.match(await rawClient(t, gateway.port, bytes).closed, new RegExp(`^HTTP/1.1 ${status} .*"code":"${code}"`, 's'));
    t.match(await gateway.logged(Boolean), { ip: '127.0.0.1', status, code, error });
  }
  await rawClient(t, gateway.port, request('GET /') + 'nonsense\r\n').closed;
  t.ok(await gateway.logged(({ error }) => /Invalid method/.test(error)), 'also behind a good request');
  t.ok(await gateway.settles());
});

t.test('raw UTF-8 in a URL, and methods that Node does not know, pass byte for byte', async (t) => {
  const upstream = await rawService(t, OK);
  const gateway = await proxyTo(t, upstream.url, {
    route: { deny: [{ query: { q: 'thé' } }, { methods: 'REFRESH' }] },
  });
  for (const line of [`GET ${CAFE}`, 'BAN /', `LIST ${CAFE}`]) {
    const client = rawClient(t, gateway.port, request('GET /first'));
    await client.sees(/ok$/);
    await until(() => gateway.log.pop());
    client.socket.write(request(line));
    t.match(await client.closed, /ok.*200 OK.*ok$/s);
    t.ok(upstream.heads.at(-1).startsWith(`${line} HTTP/1.1\r\n`), line);
    await until(() => gateway.log.pop());
  }
  for (const line of [`GET ${CAFE.replace('caf', 'th')}`, 'REFRESH /'])
    t.match(await rawClient(t, gateway.port, request(line)).closed, /^HTTP\/1.1 403/);
});

t.test('such a request may have a large body', async (t) => {
  const body = 'x'.repeat(3_000_000);
  const upstream = await rawService(t, (socket) =>
    until(() => upstream.received.endsWith('end')).then(() => socket.write(OK)),
  );
  const gateway = await proxyTo(t, upstream.url);
  const client = rawClient(
    t,
    gateway.port,
    request(`POST ${CAFE}`, 'Expect: 100-continue\r\nContent-Length: 3000003\r\n'),
  );
  await client.sees(/100 Continue/);
  client.socket.write(body + 'end');
  t.match(await client.closed, /200 OK/);
  t.ok(upstream.received.endsWith(`\r\n\r\n${body}end`));
});

t.test('on a TLS listener', needs('openssl'), async (t) => {
  const { files, cert } = certificate();
  const gateway = await proxyTo(t, (await rawService(t, OK)).url, { listen: { address: '127.0.0.1:0', tls: files } });
  await rawClient(t, gateway.port, request('GET /')).closed;
  t.match(await gateway.logged(Boolean), { status: 400, error: /plain HTTP/ });
  const socket = connect({ port: gateway.port, host: '127.0.0.1', ca: cert });
  socket.write(request(`GET ${CAFE}`), 'latin1');
  t.match((await socket.toArray()).join(''), /^HTTP\/1.1 200/);
});
