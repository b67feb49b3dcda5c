import t from 'tap';
import { errorsOf, parse } from '../support/config.js';

const ROUTE = 'routes:\n  - upstream: http://127.0.0.1:9000\n';

t.test('every error at once, each with its place, its cause and the nearest valid word', async (t) => {
  const text = `listen: eighty
limits:
  hourly: { algorithm: sliding_windw, rate: 1000/h }
  quick: { rate: 10, brust: 5 }
upstreams:
  billing: { url: "\${BILLING_URL}" }
routes:
  - path: /a
    upstream: biling
    limits: [hourl]
    path: /b
`;
  t.same(errorsOf(text), [
    'gateway.yaml:1:9: listen: "eighty" is not a port or host:port, such as 8080, 127.0.0.1:8080 or "[::1]:8080"',
    'gateway.yaml:3:24: limits.hourly.algorithm: unknown value "sliding_windw"; did you mean "sliding_window"?',
    'gateway.yaml:4:18: limits.quick.rate: 10 needs a period, such as 10/s or 10/min',
    'gateway.yaml:4:22: limits.quick: unknown key "brust"; did you mean "burst"?',
    'gateway.yaml:6:19: the environment variable BILLING_URL is not set; set it, or write ${BILLING_URL:-default}',
    'gateway.yaml:9:15: routes[0].upstream: unknown upstream "biling"; did you mean "billing"?',
    'gateway.yaml:10:14: routes[0].limits[0]: unknown limit "hourl"; did you mean "hourly"?',
    'gateway.yaml:11:5: "path" is repeated; it is also on line 8',
  ]);
});

t.test('common slips name their cause and their mend', async (t) => {
  const limit = (settings) => `${ROUTE}    limits: [{ ${settings} }]`;
  const cases = [
    ['routes:\n\t- path: /', /:2:1: .*tab; use spaces/],
    [Buffer.from(ROUTE, 'utf16le').toString(), /UTF-16.*save it as UTF-8/],
    [`${ROUTE}    host: *.example.com`, /:3:11: .*in quotes: "\*\.example\.com"/],
    ['upstreams:\n  a: { url: ${X} }\n' + ROUTE, /:2:.*needs quotes: "\$\{X\}"/],
    ['listen: [::1]:80\n' + ROUTE, /needs quotes: "\[::1\]:80"/],
    [
      'upstreams:\n  a:\n    url: http://a\n    protect:\n    rate: 5/s\n' + ROUTE,
      /:5:5: .*"rate" does not go here but .*under protect.*indentation/,
    ],
    ['', /routes: is missing/],
    [`${ROUTE}auth: { jwt: { secret: $JWT_SECRET } }`, /needs braces/],
    [`${ROUTE}auth: { jwt: { secret: *hunter2 } }`, /^(?!.*hunter2).*put it in quotes/],
    [`${ROUTE}auth: { jwt: { secret: !hunter2 } }`, /^(?!.*hunter2).*starts a YAML tag/],
    [limit('rate: 1.000/h'), /dot .* is ambiguous/],
    [limit('rate: 100/M'), /write min or month/],
    ['routes:\n  - path: /', /:2:5: routes\[0\]\.upstream: is missing/],
    ['routes:\n  - upstream: localhost:9000', /needs a scheme: http:\/\/localhost:9000/],
    [`${ROUTE}    path: api`, /starts with a slash: \/api/],
    [`${ROUTE}    path: /api/*`, /\* is not a wildcard/],
    [`${ROUTE}    path: /a\n    exact: /b`, /give path or exact, not both/],
    [`${ROUTE}    regex: "("`, /Unterminated group/],
    [`${ROUTE}    methods: GET, POST`, /as a list: \[GET, POST\]/],
    [`${ROUTE}    methods: []`, /is empty/],
    [`${ROUTE}    when: {}`, /at least one entry/],
    [`${ROUTE}    priority: high`, /has no effect/],
    [`${ROUTE}    request_headers: { Content-Length: 5 }`, /only Weir sets it/],
    [`${ROUTE}    request_headers: { X-A: "a\\r\\nb: c" }`, /line break/],
    [`${ROUTE}trusted_proxies: [10.0.0/8]`, /not an address or a range/],
    [`${ROUTE}listen: 9901`, /also used by admin/],
    [`${ROUTE}listen: { address: 8443, tls: { cert: nowhere.pem, key: nowhere.pem } }`, /tls\.cert: ENOENT/],
    [`${ROUTE}listen: { address: 8443, tls: { cert: package.json, key: package.json } }`, /not usable PEM/],
    [limit('burst: 5'), /rate: is missing/],
    [limit('rate: 5/s, key: headr.X-A'), /did you mean "header\.X-A"/],
    [limit('rate: 5/s, key: param.id'), /unknown path parameter "id"/],
    [limit('algorithm: sliding_window, rate: 5/s, burst: 2'), /sliding_window has no burst/],
    [limit('algorithm: sliding_window, rate: 0.5/s'), /whole count/],
    [limit('algorithm: sliding_window, rate: 1000000/h, precision: 0s'), /use at least 36ms/],
    [limit('algorithm: quota, rate: 5/10min'), /per minute, hour, day, week or month/],
    [limit('algorithm: quota, rate: 5/day, timezone: Mars'), /unknown time zone/],
    [`${limit('rate: 5/s')}\n    cost: 6`, /cost of 6 never fits/],
    [`a: &a [*a]\n${ROUTE}`, /aliases nest too deeply/],
  ];
  for (const [text, expected] of cases) t.match(errorsOf(text).join('\n'), expected);
});

t.test('a file as people save or type it equals the clean one', async (t) => {
  const clean = `listen: 8000
limits:
  a: { algorithm: token_bucket, rate: 10/s, key: [ip] }
  b: { algorithm: token_bucket, rate: 10/s, key: [ip], burst: 5 }
routes:
  - { path: /, methods: [GET], upstream: "http://127.0.0.1:9000", limits: [a] }
`;
  const typed = `\uFEFF---
listen: \${PORT}   # from the environment
limits:
  a: &base
    algorithm: Token-Bucket
    rate: 10 / S
    key: IP
  b:
    <<: *base
    burst: "5"
upstreams:
routes:
  path: /
  methods: get
  upstream: \${UPSTREAM:-http://127.0.0.1:9000/}
  limits: a
`.replaceAll('\n', '\r\n');
  t.strictSame(parse(typed, { PORT: '8000' }), parse(clean));
});

t.test('text that looks like a number, a variable or YAML stays as it is', async (t) => {
  const text = `${ROUTE}    request_headers: { A: 00123, B: 1.10, C: "\${C}", D: "$\${D}", E: no, F: $$filter, G: pa$$word }`;
  const edits = parse(text, { C: 'x: [y] # ${z}' }).routes[0].request_headers;
  t.same(
    [...edits.values()].map(({ texts }) => texts.join()),
    ['00123', '1.10', 'x: [y] # ${z}', '${D}', 'no', '$filter', 'pa$$word'],
  );
});

t.test('one anchor serves any number of routes', async (t) => {
  const routes = Array.from({ length: 300 }, (_, i) => `  - { path: /${i}, upstream: *u }`);
  t.equal(parse(['routes:', '  - upstream: &u http://127.0.0.1:9000', ...routes].join('\n')).routes.length, 301);
});

t.test('defaults are added to, merged with or overridden by a route', async (t) => {
  const [route] = parse(`
limits: { a: { rate: 1/s }, b: { rate: 1/s }, c: { rate: 1/s } }
defaults:
  upstream: http://127.0.0.1:9000
  limits: [a, b]
  max_body: 1kb
  timeout: { connect: 1s }
  request_headers: { X-A: one, X-B: two }
routes:
  - { limits: [c, a], skip_limits: b, max_body: 2kb, timeout: { read: 2s }, request_headers: { x-a: null } }
`).routes;
  t.same(
    route.limits.map(({ name }) => name),
    ['a', 'c'],
  );
  t.equal(route.max_body, 2048);
  t.same(route.timeout, { connect: 1000, response: 60_000, read: 2000 });
  t.same(
    [...route.request_headers].map(([name, value]) => [name, value && value.texts]),
    [
      ['X-B', ['two']],
      ['x-a', null],
    ],
  );
});
