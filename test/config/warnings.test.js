import t from 'tap';
import { formatPath } from '#weir/config/diagnostics/diagnostics';
import { findWarnings } from '#weir/engine/warnings';
import { configOf, errorsOf, UPSTREAM } from '../support/config.js';

const warnings = (settings) =>
  findWarnings(configOf(settings)).map(({ path, message }) => `${formatPath(path)}: ${message}`);

t.test('an unreachable route', async (t) => {
  const unreachable = (...routes) =>
    warnings({ routes }).map((line) => Number(/routes\[(\d)\]: is never reached/.exec(line)[1]));
  t.same(unreachable({ path: '/a/:x' }, { path: '/A/:y/' }), [1]);
  t.same(
    unreachable({ methods: 'GET' }, { methods: 'PUT' }, { methods: ['PUT', 'GET'] }, { methods: ['GET', 'POST'] }, {}),
    [2],
  );
  t.same(unreachable({ host: ['a', 'b'] }, { host: 'b' }, { host: ['b', 'c'] }), [1]);
  t.same(unreachable({ when: { query: { a: 1 } } }, { when: { query: { a: 2 } } }, { when: { query: { a: 1 } } }), [2]);
  t.same(unreachable({ path: '/api/v1' }, { regex: '^/api' }, { exact: '/api' }, { path: '/other' }), [0]);
});

t.test('unused limits and upstreams', async (t) => {
  t.same(warnings({ limits: { spare: { rate: '1/s' } }, upstreams: { spare: { url: UPSTREAM } } }), [
    'limits.spare: no route uses this limit',
    'upstreams.spare: no route uses this upstream',
  ]);
});

t.test('a queue longer than its max_wait can drain', async (t) => {
  const leaky = (queue) => warnings({ routes: [{ limits: { algorithm: 'leaky_bucket', rate: '2/s', queue } }] });
  t.match(leaky(21), [/queue: only 20 can start within max_wait \(10s\)/]);
  t.same([leaky(20), leaky(undefined)], [[], []]);
  const protect = (max_wait) =>
    warnings({
      upstreams: { a: { url: UPSTREAM, protect: { rate: '2/s', queue: 100 } } },
      routes: [{ upstream: 'a', max_wait }],
    });
  t.same([protect('10s').length, protect('1min').length], [1, 0]);
});

t.test('a route limited only by keys that the client chooses', async (t) => {
  const keyed = (...keys) => warnings({ routes: [{ limits: keys.map((key) => ({ rate: '1/s', key })) }] });
  t.match(keyed('header.X-Key', ['ip', 'query.id']), [/changing header\.X-Key or query\.id/]);
  t.same([keyed('header.X-Key', 'ip'), keyed()], [[], []]);
});

t.test('identities that cannot work are errors', async (t) => {
  const cases = {
    'consumers: { a: { tier: gld } }\ntiers: { gold: {} }': /did you mean "gold"/,
    'limits: { a: { rate: 1/s, tiers: { gld: unlimited } } }\ntiers: { gold: {} }': /:1:36: .*did you mean "gold"/,
    'consumers: { a: { api_keys: k }, b: { api_keys: k } }': /a has this key too/,
    'consumers: { a: { api_keys: "sha256:abc" } }': /64 hex digits/,
    'defaults: { auth: required }': /nobody could pass/,
    'limits: { a: { rate: 1/s, key: jwt.sub } }': /needs auth\.jwt/,
    'auth: { jwt: { secret: a, jwks_url: "http://a" } }': /exactly one of/,
    'auth: { jwt: { public_key: package.json } }': /not a PEM public key/,
    'defaults: { cors: { origins: "*", credentials: true } }': /any site act as your users/,
    'defaults: { cors: { origins: app.example.com } }': /with its scheme/,
  };
  for (const [text, expected] of Object.entries(cases))
    t.match(errorsOf(`${text}\nroutes: { upstream: "${UPSTREAM}" }`).join(), expected);
});
