import t from 'tap';
import { silentLog } from '#weir/util/log';
import { Simulation } from '../support/simulation.js';

function keyOf(key, request, settings = {}) {
  const simulation = new Simulation({
    routes: [{ name: 'shop', path: '/:shop', limits: { rate: '1/s', key } }],
    ...settings,
  });
  return simulation.send({ url: '/x', ...request }).context.outcome.charges[0].key;
}

t.test("the client's address", async (t) => {
  const behindProxy = (chain, settings, header = 'X-Forwarded-For') =>
    keyOf(
      'ip',
      { headers: [chain].flat().flatMap((value) => [header, value]) },
      { trusted_proxies: '10.0.0.0/8', ...settings },
    );
  t.equal(behindProxy('6.6.6.6, 192.0.2.1, 10.9.9.9'), '192.0.2.1', 'from the right, up to the first untrusted');
  t.equal(behindProxy(['6.6.6.6', '192.0.2.1']), '192.0.2.1', 'across header lines');
  t.same(
    ['192.0.2.1:1000', '192.0.2.1:1001', '::ffff:192.0.2.1', '[::FFFF:c000:201]:5'].map((a) => behindProxy(a)),
    Array(4).fill('192.0.2.1'),
  );
  t.equal(behindProxy('192.0.2.1, unknown, 10.9.9.9'), '10.9.9.9', 'nothing beyond an unreadable entry');
  t.equal(behindProxy([]), '10.0.0.1');
  t.equal(behindProxy('192.0.2.1', { trusted_proxies: [] }), '10.0.0.1', 'not from an untrusted peer');
  t.equal(behindProxy('192.0.2.1', { client_ip_header: 'X-Real-IP' }, 'x-real-ip'), '192.0.2.1');
  t.equal(
    behindProxy('for=6.6.6.6, by=x;for="[2001:db8::1]:80"', { client_ip_header: 'Forwarded' }, 'Forwarded'),
    '2001:db8::/64',
  );
  t.equal(keyOf('ip', { from: '2001:DB8:0:0:1::2' }), '2001:db8::/64');
  t.equal(keyOf('ip', { from: '2001:DB8:0:0:1::2' }, { ipv6_prefix: 128 }), '2001:db8::1:0:0:2');
  t.equal(keyOf('ip', { from: '::ffff:192.0.2.7' }), '192.0.2.7', 'on a dual-stack listener');
});

t.test('a private peer that sends the header earns one warning', async (t) => {
  const warnings = [];
  const simulation = new Simulation({}, 0, { log: { ...silentLog, warn: (_, message) => warnings.push(message) } });
  const headers = { 'X-Forwarded-For': '192.0.2.1' };
  simulation.send({ from: '8.8.4.4', headers });
  t.same(warnings, []);
  simulation.sendMany(3, { headers });
  t.match(warnings, { length: 1, 0: /10\.0\.0\.1 .*trusted_proxies/ });
});

t.test('other keys', async (t) => {
  const request = { url: '/Acme//x;y/?a=1', method: 'PUT', headers: { Host: 'A.test:80' } };
  t.equal(
    keyOf(['global', 'route', 'host', 'method', 'path', 'param.shop', 'client'], request),
    'global|shop|a.test|PUT|/acme/x|acme|10.0.0.1',
  );
});

t.test('values that may be secret or long appear only as a digest', async (t) => {
  const secret = 's'.repeat(5000);
  const keys = [
    keyOf('header.X-Key', { headers: { 'x-key': secret } }),
    keyOf('header.X-Key', { headers: ['X-Key', secret, 'X-Key', 'other'] }),
    keyOf('query.key', { url: `/x?key=${secret}&key=other` }),
    keyOf('cookie.key', { headers: { Cookie: `a=b; key=${secret}` } }),
    keyOf('param.shop', { url: `/${secret}` }),
  ];
  t.match(keys[0], /^#[\w-]{20}$/);
  t.equal(new Set(keys).size, 1);
  t.match(keyOf('path', { url: '/a%0Ab|c' }), /^#[\w-]{20}$/);
});

t.test('a request that lacks the key', async (t) => {
  t.equal(keyOf('header.X-Key'), 'ip:10.0.0.1');
  t.equal(keyOf('header.X-Key', { headers: { 'X-Key': '' } }), 'ip:10.0.0.1');
  const twice = (if_missing) => {
    const simulation = new Simulation({ routes: [{ limits: { rate: '1/s', key: 'header.X-Key', if_missing } }] });
    return simulation.sendMany(2).map(({ code }) => code);
  };
  t.strictSame(twice('ip'), [undefined, 'rate_limited']);
  t.strictSame(twice('skip'), [undefined, undefined]);
  t.strictSame(twice('refuse'), ['key_missing', 'key_missing']);
});
