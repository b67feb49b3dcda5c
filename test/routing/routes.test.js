import t from 'tap';
import { Candidate } from '#weir/routing/candidates';
import { Simulation } from '../support/simulation.js';

/** Matches with the routes in both orders, unless the order is meant to matter. */
function matcher(routes, orders = [routes, routes.toReversed()]) {
  const simulations = orders.map((routes) => new Simulation({ routes }));
  return (url, { host = 'other.test', headers, ...rest } = {}) => {
    const results = simulations.map((simulation) => {
      const { context, status } = simulation.send({ url, headers: { Host: host, ...headers }, ...rest });
      return status ?? context.outcome.route.name;
    });
    return [...new Set(results)].join(' or ');
  };
}

t.test('hosts: exact, then the longest wildcard, then none', async (t) => {
  const match = matcher([
    { name: 'none', path: '/a/b/c' },
    { name: 'wide', host: '*.example.com', path: '/a' },
    { name: 'narrow', host: '*.eu.example.com', path: '/a/b' },
    { name: 'exact', host: ['api.eu.example.com', 'bücher.example'], path: '/a/b', methods: 'POST' },
  ]);
  t.equal(match('/a/b/c', { host: 'API.eu.example.com.:8443', method: 'POST' }), 'exact');
  t.equal(match('/a/b/c', { host: 'xn--bcher-kva.example', method: 'POST' }), 'exact');
  t.equal(match('/a/b/c', { host: 'api.eu.example.com' }), 'narrow', 'a route whose conditions fail gives way');
  t.equal(match('/a/x', { host: 'api.eu.example.com' }), 'wide');
  t.equal(match('/a/b/c', { host: 'example.com' }), 'none', 'a wildcard needs a label');
  t.equal(match('http://x.example.com/a'), 'wide', 'an absolute URL outranks Host');
  t.equal(match('/z'), '404');
  t.equal(match('/a/b/c', { headers: { host: 'x.example.com' } }), '400', 'two Host headers');
});

t.test('paths: exact, then regex, then the longest prefix, a literal before a :name', async (t) => {
  const match = matcher([
    { name: 'root', path: '/' },
    { name: 'users', path: '/users' },
    { name: 'me', path: '/users/me' },
    { name: 'user', path: '/users/:id' },
    { name: 'orders', path: '/users/:id/orders' },
    { name: 'regex', regex: '^/users/\\d+$' },
    { name: 'exact', exact: '/users/7' },
  ]);
  const expected = {
    '/users/7': 'exact',
    '/users/8': 'regex',
    '/USERS/8/': 'regex',
    '/users/7/x': 'user',
    '/users/me': 'me',
    '/users/me/orders/1': 'orders',
    '/users?x=/me': 'users',
    '/usersx': 'root',
  };
  for (const [url, name] of Object.entries(expected)) t.equal(match(url), name, url);
});

t.test('then methods, header conditions, query conditions and file order', async (t) => {
  const match = matcher([
    { name: 'plain' },
    { name: 'query', when: { query: { q: '1', r: { present: false } } } },
    { name: 'header', when: [{ headers: { 'X-A': '1' } }, { headers: { 'X-C': { regex: '^c' } } }] },
    { name: 'headers', when: { headers: { 'X-A': '1', 'X-B': { present: true } } } },
    { name: 'cookie', when: { cookies: { beta: 'on' }, ip: '10.0.0.0/24' } },
    { name: 'method', methods: ['PUT'] },
  ]);
  t.equal(match('/?q=1', { method: 'PUT', headers: { 'X-A': '1' } }), 'method');
  t.equal(match('/?q=1', { headers: { 'x-a': '1', 'X-B': '' } }), 'headers');
  t.equal(match('/?q=1', { headers: { 'X-C': 'cat' } }), 'header');
  t.equal(match('/?%71=1'), 'query');
  t.equal(match('/?q=1&r'), 'plain');
  t.equal(match('/', { headers: { Cookie: 'a=b; beta="on"' } }), 'cookie');
  t.equal(match('/', { headers: { Cookie: 'beta=on' }, from: '10.0.1.1' }), 'plain');
  t.equal(matcher([{ name: 'first' }, { name: 'second' }])('/'), 'first or second');
  t.equal(matcher([{ name: 'get', methods: 'GET' }])('/', { method: 'HEAD' }), 'get');
});

t.test('no spelling of a path escapes its route', async (t) => {
  const match = matcher([{ name: 'open' }, { name: 'login', exact: '/api/login' }, { name: 'café', path: '/café' }]);
  const spellings = [
    '//api///login',
    '/API/Login/',
    '/api/%6cogin',
    '/api%2Flogin',
    '/api;a=b/login;c',
    '/api/login%3Bx',
    '/x/../api/./login',
    '/../api/login',
    '/x/%2e%2E/api/login',
    '/api\\login',
    '/api/login/.',
  ];
  for (const url of spellings) t.equal(match(url), 'login', url);
  for (const url of [
    '/x/..%2Fapi/login',
    '/x/..;/api/login',
    '/x/..\\api/login',
    '/x%5C..',
    '/api;%2Flogin',
    '/api/login%00',
    '/api/login#x',
    '*',
  ]) {
    t.equal(match(url), '400', url);
  }
  t.equal(match('/CAF%C3%89'), 'café');
  t.same([match('/100%'), match('/x;id=a%2Fb')], ['open', 'open']);
  t.equal(matcher([{ name: 'open' }, { name: 'zip', regex: '\\.zip$' }])('/a%3Bb.zip'), 'zip');
  const strict = matcher([{ name: 'open' }, { name: 'strict', exact: '/s/', strict_path: true }]);
  t.same(
    ['/s/;x', '/s%2F', '/s;x'].map((url) => strict(url)),
    ['strict', 'strict', 'open'],
  );
  t.equal(match('/.well-known/a..b'), 'open');
});

t.test('strict_path minds letter case and a final slash', async (t) => {
  const match = matcher([
    { name: 'open' },
    { name: 'upper', exact: '/Docs', strict_path: true },
    { name: 'slash', path: '/docs/', strict_path: true },
  ]);
  t.same(
    ['/Docs', '/Docs/', '/docs', '/docs/', '/docs/a', '//%44ocs'].map((url) => match(url)),
    ['upper', 'open', 'open', 'slash', 'slash', 'upper'],
  );
});

t.test('a match looks at no more routes when there are thousands', async (t) => {
  const routes = Array.from({ length: 3000 }, (_, i) => ({
    name: `r${i}`,
    ...[
      { path: `/service/${i}` },
      { host: `${i}.test` },
      { when: { headers: { 'X-Env': 'live', 'X-Tenant': `${i}` } } },
    ][i % 3],
  }));
  const match = matcher(routes, [routes]);
  const calls = t.capture(Candidate.prototype, 'accepts', Candidate.prototype.accepts);
  t.equal(match('/service/2997/x'), 'r2997');
  t.equal(match('/', { host: '2998.test' }), 'r2998');
  t.equal(match('/', { headers: { 'X-Tenant': '2999', 'X-Env': 'live' } }), 'r2999');
  t.equal(match('/', { headers: { 'X-Tenant': 'none', 'X-Env': 'live' } }), '404');
  t.equal(calls().length, 3);
});
