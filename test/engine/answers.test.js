// Routes that answer, templates, `allow`, and the pages that browsers get.
import { join } from 'node:path';
import fc from 'fast-check';
import t from 'tap';
import { findWarnings } from '#weir/engine/warnings';
import { pathForUpstream } from '#weir/upstream/rewrite';
import { configOf, errorsOf, UPSTREAM } from '../support/config.js';
import { seeded } from '../support/random.js';
import { client, Simulation, statuses } from '../support/simulation.js';
import { folder } from '../support/weir.js';

const BROWSER = { accept: 'text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8' };
const check = (t, ...property) => t.doesNotThrow(() => fc.assert(fc.property(...property), seeded(1000)));
const on = (...routes) => new Simulation({ routes });
const locationOf = (world, url, headers) =>
  world.send({ url, headers: { host: 'a.example:8080', ...headers } }).headers.location;
const sentPath = (world, url) => {
  const { permit, status } = world.send({ url });
  return permit ? pathForUpstream(permit.routed, { basePath: '' }) : status;
};

t.test('a redirect fills in its template, and keeps the method of a request with a body', async (t) => {
  for (const [route, url, location] of [
    [{ redirect: 'https://{host}{uri}' }, '/a%2Fb/c?x=%20&y', 'https://a.example/a%2Fb/c?x=%20&y'],
    [{ redirect: '{scheme}://{authority}/v2{path}?{query}' }, '/a', 'http://a.example:8080/v2/a'],
    [{ path: '/old', redirect: '/new/{rest}' }, '/OLD/a?b', '/new/a?b'],
    [{ redirect: '/login?next={uri}' }, '/a%20b?c=d&e', '/login?next=%2Fa%2520b%3Fc%3Dd%26e'],
    [
      { regex: '^/u/(\\d+)/(?<tab>.*)', redirect: '/users/{1}/{param.tab}' },
      '/u/7/caf%C3%A9/x%3F',
      '/users/7/caf%C3%A9/x%3F',
    ],
    [
      { path: '/t/:name', redirect: 'https://{param.name}.example/é' },
      '/t/evil.test%23',
      'https://evil.test%23.example/%C3%A9',
    ],
  ]) {
    t.equal(locationOf(on(route), url), location);
  }
  const world = on({ redirect: '/a' }, { path: '/302', redirect: { to: '/a', status: 302 } });
  t.same(statuses([{}, { method: 'POST' }, { url: '/302' }].map((request) => world.send(request))), [301, 308, 302]);
  t.same(world.sent, []);
});

const hostile = fc
  .array(
    fc.constantFrom(
      '/',
      '\\',
      '%2f',
      '%5C',
      '..',
      '.evil.test',
      '@',
      ':',
      '%23',
      '%3F',
      '&a=',
      '%0d%0a',
      '"',
      '<',
      '%09',
      'é',
      'x',
      "'",
    ),
  )
  .map((pieces) => Buffer.from(pieces.join('')).toString('latin1'));

t.test('nothing that a client sends leads a redirect to another host, or adds a parameter', async (t) => {
  const templates = [
    '{uri}',
    '{rest}',
    '/{1}',
    '{query.q}',
    'https://a.example{1}',
    'https://a.example{query.q}',
    '/?q={1}',
  ];
  const worlds = templates.map((redirect) => on({ regex: '^/go(.*)', redirect }));
  check(t, fc.nat(worlds.length - 1), hostile, (index, text) => {
    const location = locationOf(worlds[index], `/go${text}?q=${text}`) ?? '/?q';
    const { host, searchParams } = new URL(location, 'https://a.example');
    return host === 'a.example' && /^[!-~]+$/.test(location) && (index < 6 || searchParams.size === 1);
  });
});

t.test('a rewrite uses groups and params, keeps the query, and never climbs out of its folder', async (t) => {
  const world = on(
    { regex: '^/item/(\\d+)/(.*)$', rewrite: '/index.php?id={1}&name={2}' },
    { regex: '^/files(.*)', rewrite: '/static/{1}' },
    { path: '/bare/:id', rewrite: '/b/{param.id}?' },
    { path: '/v1', rewrite: '/v2{rest}' },
    { path: '/own', rewrite: '/v2{rest}?k=1' },
    { path: '/none', rewrite: '/v2{rest}?' },
  );
  t.equal(sentPath(world, '/item/7/a%26admin=1?x=y'), '/index.php?id=7&name=a%26admin%3D1&x=y');
  t.equal(sentPath(world, '/files/A%20b/c%3F.txt?x'), '/static/A%20b/c%3F.txt?x');
  t.equal(sentPath(world, '/bare/1?x'), '/b/1');
  t.equal(sentPath(world, '/v1/a?x'), '/v2/a?x');
  t.equal(sentPath(world, '/own/a?x'), '/v2/a?k=1&x');
  t.equal(sentPath(world, '/none/a?x'), '/v2/a');
  t.equal(sentPath(world, '/files../secret'), 400);
  check(t, hostile, (text) => {
    const path = sentPath(world, `/files${text}`);
    return typeof path === 'number' || new URL(path, UPSTREAM).pathname.startsWith('/static/');
  });
});

t.test('a reply escapes what a client sent, as its type needs', async (t) => {
  const typed = (type, body) => on({ respond: { headers: { 'Content-Type': type }, body } });
  const [html, json] = [
    typed('text/html', '<b title="{query.q}">'),
    typed('application/json', '{"a":{"q":"{query.q}"}}'),
  ];
  check(t, fc.string({ unit: 'binary' }), (text) => {
    const url = `/?q=${encodeURIComponent(text)}`;
    const parsed = JSON.parse(Buffer.from(json.send({ url }).body, 'latin1').toString());
    return parsed.a.q === text && /^<b title="[^<>"']*">$/.test(html.send({ url }).body);
  });
  const headers = {
    'X-Echo': '{method} {query.q} {{ip}}',
    'Set-Cookie': 'q={query.q}; Path=/',
    'X-None': '{header.None}',
  };
  const reply = on({ respond: { status: 418, headers, body: '{ip}' } }).send({ url: '/?q=a%0D%0A;b' });
  t.has(reply, { status: 418, body: client(1) });
  t.has(reply.headers, { 'x-echo': 'GET a%0D%0A;b {ip}', 'set-cookie': 'q=a%0D%0A%3Bb; Path=/', 'x-none': undefined });
});

t.test('a value stays text in a host, in a header that has URLs, and under a type from response_headers', async (t) => {
  t.equal(
    locationOf(on({ redirect: 'https://{query.a}{query.b}.example/' }), '/?a=evil.test&b=/x'),
    'https://evil.test%2Fx.example/',
  );
  const headers = { Refresh: '0; url=/{query.q}', Link: '<{uri}>; rel=canonical', 'Set-Cookie': '{query.q}=1' };
  const world = on({ respond: { headers, body: '<p>{query.q}' }, response_headers: { 'Content-Type': 'text/html' } });
  const reply = world.send({ url: '//evil.test/?q=/<b>;' });
  t.equal(reply.body, '<p>/&#60;b&#62;;');
  t.has(reply.headers, {
    refresh: '0; url=/%2F%3Cb%3E%3B',
    link: '</evil.test/?q=/%3Cb%3E;>; rel=canonical',
    'set-cookie': '%2F%3Cb%3E%3B=1',
  });
  t.equal(on({ redirect: 'https://{host}{uri}' }).send().status, 400, 'with no Host');
});

t.test('limits apply to a route that answers: they refuse it, delay it, and count its status', async (t) => {
  const limited = on({ respond: 204, limits: [{ rate: '1/s', burst: 1, queue: 1 }] });
  const requests = limited.sendMany(3);
  t.same(statuses(requests), [204, undefined, 429]);
  limited.advance(1000);
  t.equal(requests[1].status, 204);
  const counted = on({
    respond: 200,
    limits: [
      { rate: '1/h', count_status: 401 },
      { algorithm: 'concurrency', max: 1 },
    ],
  });
  t.same(statuses(counted.sendMany(3)), [200, 200, 200]);
});

t.test('respond in defaults is maintenance mode, from which a route can be exempt', async (t) => {
  const dir = folder({ 'closed.html': '<h1>Back soon {ip}</h1>' });
  const world = new Simulation({
    defaults: { respond: { status: 503, file: join(dir, 'closed.html') } },
    routes: [{}, { when: { ip: client(2) }, respond: false }, { path: '/old', redirect: '/' }],
  });
  const closed = world.send();
  t.same(
    [closed.status, closed.headers['content-type'], `${closed.body}`],
    [503, 'text/html; charset=utf-8', '<h1>Back soon {ip}</h1>'],
  );
  t.ok(world.send({ from: client(2) }).permit);
  t.equal(world.send({ url: '/old' }).status, 301);
});

t.test('allow admits only what fits, in defaults and in the route, and deny outranks it', async (t) => {
  const world = new Simulation({
    defaults: { allow: [{ ip: '10.0.0.0/29' }, { headers: { 'X-Pass': 'yes' } }] },
    routes: [{ respond: 200, allow: { methods: 'GET' }, deny: { ip: client(3) } }],
  });
  const requests = [
    {},
    { from: client(9) },
    { from: client(9), headers: { 'x-pass': 'yes' } },
    { method: 'PUT' },
    { from: client(3) },
  ];
  t.same(statuses(requests.map((request) => world.send(request))), [200, 403, 200, 403, 403]);
});

t.test('the scheme is the one that a trusted proxy reports', async (t) => {
  const routes = [{ respond: 200 }, { when: { scheme: 'http' }, redirect: 'https://{host}{uri}' }];
  const world = new Simulation({ trusted_proxies: client(1), routes });
  const headers = { host: 'a', 'x-forwarded-proto': 'https' };
  const requests = [{ headers: { host: 'a' } }, { headers }, { headers, from: client(2) }];
  t.same(statuses(requests.map((request) => world.send(request))), [301, 200, 301]);
});

t.test('browsers get a page, programs get JSON, and error_pages replaces pages by status', async (t) => {
  const dir = folder({ '404.html': 'lost', '4xx.html': 'no', 'own.html': 'own' });
  const routes = [
    { path: '/a', deny: { methods: 'GET' } },
    { path: '/gone', respond: 410 },
  ];
  const plain = new Simulation({ routes });
  t.match(plain.send({ url: '/a', headers: BROWSER }), {
    status: 403,
    body: /^<!doctype html>.*<title>Forbidden<\/title>.*Error 403 \(denied\)/s,
    headers: { 'content-type': 'text/html; charset=utf-8', 'cache-control': 'no-store' },
  });
  for (const accept of ['*/*', 'application/json, text/html', 'text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2'])
    t.equal(plain.send({ url: '/a', headers: { accept } }).headers['content-type'], 'application/problem+json', accept);

  const world = new Simulation({
    error_pages: { 404: join(dir, '404.html'), '4xx': join(dir, '4xx.html') },
    routes: [...routes, { path: '/own', deny: { methods: 'GET' }, error_pages: { 403: join(dir, 'own.html') } }],
  });
  t.same(
    ['/none', '/a', '/gone', '/own'].map((url) => String(world.send({ url, headers: BROWSER }).body)),
    ['lost', 'no', 'no', 'own'],
  );
});

t.test('a header made from the consumer by a template cannot be forged on another route', async (t) => {
  const { routes } = configOf({ routes: [{}, { path: '/a', request_headers: { 'X-User': 'user:{consumer}' } }] });
  t.equal(routes[0].request_headers.get('X-User'), null);
  t.ok(routes[1].isPersonal);
});

t.test('mistakes are named', async (t) => {
  for (const [route, message] of [
    ["redirect: 'https://{hots}{uri}'", 'unknown placeholder "hots"; did you mean "host"?'],
    ['redirect: https://$host$request_uri', '$host is not filled in'],
    ['redirect: https://{host}{uri}', 'a value with a placeholder needs quotes'],
    ['redirect: example.com', "write it like 'https://{host}{uri}'"],
    ['redirect: { to: /a, status: 200 }', 'must be at least 301'],
    [`regex: '^/(a)', rewrite: '/{2}', upstream: '${UPSTREAM}'`, 'unknown path parameter "2"'],
    ['redirect: /a, respond: 200', 'give redirect or respond, not both'],
    ['respond: { status: 204, body: x }', 'cannot have a body'],
    ['respond: { file: none.html }', 'no such file'],
    ['respond: false', 'upstream: is missing'],
    ['respond: 200, when: { listener: office }', 'unknown listener "office"'],
    ['respond: 200, upgrades: h2c', 'would escape every route'],
  ]) {
    t.match(errorsOf(`routes: [{ ${route} }]`), [message]);
  }
  t.match(errorsOf('routes: [{ respond: 200, response_headers: { A: {ip} } }]').join(), 'put it in quotes');
  const config = configOf({ routes: [{ response_headers: { Link: '</users/{id}>', NEL: '{"max_age":{"a":1}}' } }] });
  t.match(findWarnings(config), [{ message: '{id} stays text' }]);
  t.same(config.routes[0].response_headers.get('NEL').texts, ['{"max_age":{"a":1}}']);
});
