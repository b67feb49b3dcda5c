// Certificates by name, TLS versions, the PROXY protocol, and conditions on listeners.
import { once } from 'node:events';
import { connect } from 'node:tls';
import t from 'tap';
import { needs } from '../support/programs.js';
import { rawClient, send, until } from '../support/sockets.js';
import { certificate, startWeir, weir as command } from '../support/weir.js';

t.jobs = 2;

const address = '127.0.0.1:0';
const ECHO = [{ respond: { body: '[{ip} {scheme}]' } }];
const GET = 'GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.99\r\n\r\n';
const V1 = 'PROXY TCP4 198.51.100.7 192.0.2.1 5000 80\r\n';
const v2 = (command, family, hex) =>
  Buffer.from(
    `0d0a0d0a000d0a515549540a${command}${family}${(hex.length / 2).toString(16).padStart(4, '0')}${hex}`,
    'hex',
  ).toString('latin1');

async function handshake(port, options) {
  const socket = connect({ port, host: '127.0.0.1', rejectUnauthorized: false, ...options });
  try {
    await once(socket, 'secureConnect');
    return socket.getPeerCertificate().subject.CN;
  } catch {
    return 'refused';
  } finally {
    socket.destroy();
  }
}

t.test('a certificate is chosen by name, and a reload adds more', needs('openssl'), async (t) => {
  const [main, wild, exact] = ['main.example', '*.shop.example', 'www.shop.example'].map(
    (name) => certificate(name).files,
  );
  const weir = await startWeir(t, { listen: { address, tls: main }, routes: ECHO });
  const served = (...names) => Promise.all(names.map((servername) => handshake(weir.port, { servername })));
  t.same(await served('www.shop.example'), ['main.example']);
  await weir.reload({ listen: { address, tls: [main, wild, exact] }, routes: ECHO });
  t.same(await served('WWW.shop.example', 'a.shop.example', 'a.b.shop.example', 'shop.example', undefined), [
    'www.shop.example',
    '*.shop.example',
    ...Array(3).fill('main.example'),
  ]);
});

t.test('certificates with different types of key each serve their own name', needs('openssl'), async (t) => {
  const [ec, rsa] = [certificate('ec.example').files, certificate('rsa.example', 'rsa:2048').files];
  const { urls } = await startWeir(t, {
    listen: [
      { address, tls: [ec, rsa] },
      { address, tls: [rsa, ec] },
    ],
    routes: ECHO,
  });
  for (const [index, url] of urls.entries()) {
    const first = index === 0 ? 'ec.example' : 'rsa.example';
    for (const maxVersion of ['TLSv1.2', 'TLSv1.3']) {
      const served = ['ec.example', 'rsa.example', 'other.example', undefined].map((servername) =>
        handshake(new URL(url).port, { servername, maxVersion }),
      );
      t.same(await Promise.all(served), ['ec.example', 'rsa.example', first, first]);
    }
    t.equal((await send(url, { servername: 'rsa.example', rejectUnauthorized: false })).text, '[127.0.0.1 https]');
  }
});

t.test('the oldest version of TLS can be raised or lowered, for every certificate', needs('openssl'), async (t) => {
  const certificates = [certificate('a.example').files, certificate('b.example').files];
  const listen = ['1.3', undefined, '1.0'].map((min_version) => ({ address, tls: { certificates, min_version } }));
  const { urls } = await startWeir(t, { listen, routes: ECHO });
  const accepts = (maxVersion) =>
    Promise.all(
      urls.map((url) =>
        handshake(new URL(url).port, {
          servername: 'b.example',
          minVersion: 'TLSv1',
          maxVersion,
          ciphers: 'DEFAULT:@SECLEVEL=0',
        }),
      ),
    );
  t.same(await accepts('TLSv1.2'), ['refused', 'b.example', 'b.example']);
  t.same(await accepts('TLSv1'), ['refused', 'refused', 'b.example']);
});

t.test('a PROXY header is required of all, and believed only from trusted proxies', async (t) => {
  const listen = { address, proxy_protocol: true };
  const weir = await startWeir(t, {
    listen,
    trusted_proxies: '127.0.0.1',
    clients: { header_timeout: '2s' },
    routes: ECHO,
  });
  const seen = async (header, options) =>
    /\[(\S+)/.exec(await rawClient(t, weir.port, header + GET, options).sees(/]/))[1];
  t.equal(await seen(V1), '198.51.100.7');
  t.equal(await seen('PROXY TCP6 2001:DB8::7 ::1 1 2\r\n'), '2001:db8::7');
  t.equal(await seen(v2('21', '11', 'c6336408c000020113880050' + '04000200ff')), '198.51.100.8');
  t.equal(await seen(v2('21', '21', '00000000000000000000ffffc6336409'.repeat(2) + '13880050')), '198.51.100.9');
  t.equal(await seen(V1, { localAddress: '127.0.0.2' }), '127.0.0.2');
  for (const own of ['PROXY UNKNOWN\r\n', v2('20', '00', '')])
    t.equal(await seen(own), '192.0.2.99', "the proxy's own request");

  const slow = rawClient(t, weir.port);
  for (const byte of V1 + GET) await new Promise((resolve) => slow.socket.write(byte, () => setTimeout(resolve, 1)));
  await slow.sees(/198.51.100.7/);
  slow.socket.write(GET);
  await slow.sees(/198.51.100.7.*198.51.100.7/s);

  const [silent, checker] = [rawClient(t, weir.port), rawClient(t, weir.port, V1)];
  const bad = [
    GET,
    'PROXY TCP4 1.2.3 1.2.3.4 1 2\r\n' + GET,
    `PROXY ${'x'.repeat(200)}`,
    v2('21', '11', '00'),
    'PROXY TCP4',
  ];
  for (const client of [...bad.map((bytes) => rawClient(t, weir.port, bytes)), silent, checker])
    t.equal(await client.closed, '');
  t.ok(await until(() => weir.log.filter(({ error }) => /PROXY/.test(error)).length === bad.length));
  slow.socket.destroy();
});

t.test('a PROXY header comes before TLS', needs('openssl'), async (t) => {
  const listen = { address, proxy_protocol: true, tls: certificate().files };
  const weir = await startWeir(t, { listen, trusted_proxies: '127.0.0.1', routes: ECHO });
  const { socket } = rawClient(t, weir.port);
  await once(socket, 'connect');
  socket.removeAllListeners('data').write(V1);
  const { text } = await send(weir.url, {
    agent: undefined,
    createConnection: () => connect({ socket, rejectUnauthorized: false }),
  });
  t.equal(text, '[198.51.100.7 https]');
});

t.test("conditions test the scheme and the listener's name, also in explain", needs('openssl'), async (t) => {
  const weir = await startWeir(t, {
    listen: [address, { address, name: 'office', tls: certificate().files }, { address, tls: certificate().files }],
    routes: [
      { when: { scheme: 'http' }, redirect: 'https://{host}{uri}' },
      { respond: 200, allow: { listener: 'office' } },
    ],
  });
  const replies = await Promise.all(weir.urls.map((url) => send(`${url}/a?b`, { rejectUnauthorized: false })));
  t.match(replies, [{ status: 301, headers: { location: 'https://127.0.0.1/a?b' } }, { status: 200 }, { status: 403 }]);
  t.ok(await weir.logged(({ status, decision }) => status === 301 && decision === 'answered'));
  t.match(
    (await command(['explain', weir.file, 'GET', 'http://a/x'])).stdout,
    '301 from Weir: It redirects to https://a/x',
  );
  t.match((await command(['explain', weir.file, 'GET', 'https://a/', '--listener', 'office'])).stdout, '200 from Weir');
  t.match((await command(['check', weir.file])).stdout, 'answers  301 or 308, to https://{host}{uri}');
});
