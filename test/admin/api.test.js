import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { stringify } from 'yaml';
import { checkAccess } from '#weir/admin/access';
import { TopKeys } from '#weir/util/collections/top-keys';
import { FAMILIES } from '#weir/telemetry/metrics';
import { needs } from '../support/programs.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { freePort, send, service, statusesOf, until } from '../support/sockets.js';
import { folder, proxyTo, ROOT, startWeir, weir } from '../support/weir.js';

const TOKEN = 'a-token-of-some-length';
const api = (gateway, path, method, headers) => send(`${gateway.admin}/api/${path}`, { method, headers });

t.test('status, queues, the most refused, and a reload', async (t) => {
  const upstream = await service(t);
  const gateway = await proxyTo(t, upstream.url, {
    upstream: { protect: { concurrency: 3 } },
    route: { limits: { rate: '1/h' } },
  });
  await statusesOf(7, (i) => gateway.send('/', { from: i < 4 ? 2 : 3 }));
  await gateway.reaches('requests_total', 7);
  const { version } = await gateway.event(/listening/);
  t.match((await api(gateway, 'status')).json, {
    ready: true,
    config: { version },
    redis: null,
    requests: { forwarded: 2, limited: 5 },
  });
  t.match((await api(gateway, 'upstreams')).json.upstreams, [
    { name: 'service', queue: { waiting: 0, slots: 3 }, targets: [{ url: upstream.url, up: true }] },
  ]);
  t.same((await api(gateway, 'limits')).json.limits[0].most_refused, [
    { key: '127.0.0.2', count: 3 },
    { key: '127.0.0.3', count: 2 },
  ]);

  t.same(
    [
      (await api(gateway, 'reload')).status,
      (await api(gateway, 'reload', 'POST')).status,
      (await api(gateway, 'nothing')).status,
    ],
    [405, 200, 404],
  );
  writeFileSync(gateway.file, 'routs: []');
  t.match(await api(gateway, 'reload', 'POST'), { status: 422, json: { error: /did you mean "routes"/ } });
});

t.test('the config is shown without its secrets', async (t) => {
  const config = {
    admin: { address: '127.0.0.1:0', token: 'hunter2-hunter2-hunter2' },
    redis: { url: `redis://:hunter2@127.0.0.1:${await freePort()}`, password: '${NONE:-hunter2}' },
    auth: { jwt: { secret: 'hunter2'.repeat(5) } },
    consumers: { acme: { api_keys: ['hunter2', '${KEY}'] } },
    routes: [
      {
        name: 'shown',
        upstream: 'http://127.0.0.1:1',
        when: { headers: { A: 'hunter2', B: { regex: 'hunter2' } }, query: { a: 'hunter2' } },
        request_headers: { Authorization: 'Bearer hunter2' },
        response_headers: { 'X-A': '${KEY}' },
      },
    ],
  };
  const gateway = await startWeir(t, config, { env: { KEY: 'hunter2!' } });
  const headers = { Authorization: `Bearer ${config.admin.token}` };
  t.match((await api(gateway, 'config', 'GET', headers)).json.config, {
    consumers: { acme: { api_keys: ['(hidden)', '${KEY}'] } },
    routes: [{ name: 'shown' }],
  });
  for (const path of ['config', 'overview', 'limits'])
    t.notMatch((await api(gateway, path, 'GET', headers)).text, /hunter2/);
  t.same(
    [
      (await api(gateway, 'config')).status,
      (await send(`${gateway.admin}/`)).status,
      (await send(`${gateway.admin}/metrics`)).status,
    ],
    [401, 401, 200],
  );
});

t.test('who may use the port', async (t) => {
  const verdict = (door, headers, isPublic = false) => {
    try {
      return checkAccess({ host: 'localhost:9901', ...headers }, isPublic, door) ?? 200;
    } catch ({ status }) {
      return status;
    }
  };
  const local = { listensOnLoopback: true };
  const pages = [
    { host: 'evil.test:9901' },
    { host: '127.0.0.1.evil.test' },
    { origin: 'http://localhost:3000' },
    { origin: 'null' },
    { 'sec-fetch-site': 'cross-site' },
  ];
  for (const headers of pages) t.same([verdict(local, headers), verdict(local, headers, true)], [403, 403]);
  t.same(
    [{}, { host: '[::1]:9901' }, { origin: 'http://localhost:9901' }].map((headers) => verdict(local, headers)),
    [200, 200, 200],
  );

  t.same([verdict({}, {}), verdict({}, { host: 'pod:9901' }, true)], [403, 200]);
  const credentials = [undefined, 'Bearer wrong', `Bearer ${TOKEN}`, `Basic ${btoa(`anyone:${TOKEN}`)}`];
  t.same(
    credentials.map((authorization) => verdict({ token: TOKEN }, { host: 'pod:9901', authorization })),
    [401, 401, 200, 200],
  );
  t.equal(verdict({ token: TOKEN }, { authorization: credentials[3], origin: 'https://evil.test' }), 403);

  const open = await proxyTo(t, 'http://127.0.0.1:1', { admin: '0.0.0.0:0' });
  const statusOf = async (path) => (await send(open.admin.replace('0.0.0.0', '127.0.0.1') + path)).status;
  t.same(
    await Promise.all(['/metrics', '/healthz', '/readyz', '/', '/api/status'].map(statusOf)),
    [200, 200, 200, 403, 403],
  );
});

async function readsAndResets(t, settings) {
  const config = {
    ...settings,
    tiers: { gold: {} },
    consumers: { acme: { api_keys: 'key', tier: 'gold' } },
    limits: {
      pace: { rate: '2/h', tiers: { gold: { rate: '5/h' } } },
      keyed: { rate: '9/h', key: 'header.X-A' },
      all: { rate: '99/h', key: 'global' },
    },
    routes: [{ upstream: (await service(t)).url, limits: ['pace', 'keyed', 'all'] }],
  };
  const gateway = await startWeir(t, config);
  const asked = settings.redis ? await startWeir(t, config) : gateway;
  const counters = async (query, method) =>
    (await api(asked, `counters?${query}`, method)).json.counters.map(
      ({ limit, remaining }) => `${limit} ${remaining}`,
    );
  t.same(await statusesOf(3, () => gateway.send()), [200, 200, 429]);
  await gateway.send('/', { from: 2, headers: { 'X-Api-Key': 'key' } });
  t.same(
    [await counters('ip=127.0.0.1'), await counters('consumer=acme'), await counters('limit=all&key=global')],
    [['pace 0', 'keyed 7'], ['pace 4'], ['all 96']],
  );
  await gateway.send('/', { from: 3, headers: { 'X-A': 'raw' } });
  t.same(await counters('limit=keyed&key=raw'), ['keyed 8']);
  t.same(await counters('ip=127.0.0.1', 'DELETE'), ['pace 2', 'keyed 9']);
  t.ok(await until(async () => (await gateway.send()).status === 200));
  t.same([(await api(asked, 'counters')).status, (await api(asked, 'counters?limit=pac&key=a')).status], [400, 404]);
}

t.test("a client's counters are read and reset", (t) => readsAndResets(t, {}));
t.test('also across workers', (t) => readsAndResets(t, { workers: 2 }));
t.test('also from another gateway of a fleet', needsRedis, async (t) =>
  readsAndResets(t, { redis: { url: (await startRedis(t)).url, timeout: '2s' } }),
);

t.test('the most refused are found among any number of others, in bounded memory', async (t) => {
  const keys = new TopKeys(100);
  for (let n = 0; n < 100_000; n++) keys.add(n > 50_000 && n % 20 === 0 ? 'heavy' : `light-${n % 30_000}`);
  t.match(keys.top(1), [['heavy', 2499]]);
  t.ok(keys.top(Infinity).length <= 100);
});

t.test('promtool accepts the metrics, the alert rules and the Grafana queries', needs('promtool'), async (t) => {
  const promtool = (args, input) => spawnSync('promtool', ['check', ...args], { input, encoding: 'utf8' });
  const gateway = await proxyTo(t, (await service(t)).url, {
    workers: 2,
    redis: { url: `redis://127.0.0.1:${await freePort()}` },
    upstream: { protect: { concurrency: 1 } },
    route: { name: 'a "hostile"\\\nname', limits: { algorithm: 'quota', rate: '1/month', scope: 'instance' } },
  });
  const seriesAfter = async (count) => {
    await statusesOf(count, (i) =>
      gateway.send(`/${count}/${i}`, {
        from: 1,
        method: ['GET', 'PUT'][i % 2],
        headers: { Host: `${count}.${i}.test` },
      }),
    );
    return (await send(`${gateway.admin}/metrics`)).text;
  };
  const [few, many] = [await seriesAfter(4), await seriesAfter(40)];
  t.match(promtool(['metrics'], many), { status: 0, stderr: /^$/ });
  t.equal(many.match(/^weir_/gm).length, few.match(/^weir_/gm).length, 'clients grow no label');

  const alerts = join(ROOT, 'examples/monitoring/alerts.yaml');
  const queries = JSON.parse(readFileSync(join(ROOT, 'examples/monitoring/grafana.json'))).panels.flatMap(
    ({ targets }) => targets.map(({ expr }) => expr),
  );
  const rules = queries.map((expr, i) => ({ record: `query:${i}`, expr: expr.replaceAll('$__rate_interval', '1m') }));
  t.equal(
    promtool([
      'rules',
      alerts,
      join(folder({ 'rules.yaml': stringify({ groups: [{ name: 'grafana', rules }] }) }), 'rules.yaml'),
    ]).status,
    0,
  );
  const used = (readFileSync(alerts, 'utf8') + queries.join())
    .match(/weir_\w+/g)
    .map((name) => name.replace(/_bucket$/, ''));
  t.same(
    used.filter((name) => !FAMILIES.some((family) => family.name === name)),
    [],
  );
});

t.test('explain', async (t) => {
  const upstream = await service(t);
  const gateway = await startWeir(t, {
    admin: { address: `127.0.0.1:${await freePort()}`, token: TOKEN },
    trusted_proxies: '10.0.0.0/8',
    tiers: { gold: { priority: 'high' } },
    consumers: { acme: { api_keys: 'key', tier: 'gold' } },
    upstreams: { billing: { url: `${upstream.url}/base`, protect: { concurrency: 2 } } },
    limits: {
      hourly: { rate: '1/h', tiers: { gold: { rate: '2/h' } } },
      posts: { rate: '1/h', when: { methods: 'POST' } },
    },
    defaults: { upstream: 'billing' },
    routes: [
      { name: 'root' },
      { name: 'invoices', path: '/billing/:id', replace_prefix: '/v2', limits: ['hourly', 'posts'] },
      { name: 'twin', path: '/billing/:other' },
      { name: 'csv', path: '/billing/7', when: { headers: { 'X-Format': 'csv' } } },
      { name: 'hosted', host: 'other.test' },
      { name: 'unrelated', path: '/elsewhere', deny: { methods: 'GET' } },
    ],
  });
  const explain = (...args) => weir(['explain', gateway.file, ...args]);
  const request = [
    'get',
    'https://api.test/Billing/7/lines?a=1',
    '-H',
    'X-Api-Key: key',
    '-H',
    'X-Forwarded-For: 192.0.2.9',
    '--ip',
    '10.1.1.1',
  ];
  t.match(JSON.parse((await explain(...request, '--json')).stdout), {
    route: 'invoices',
    rivals: {
      length: 4,
      0: { why: /longer path/ },
      1: { why: /first in the file/ },
      2: { why: /header x-format/ },
      3: { why: /for other\.test/ },
    },
    client: { consumer: 'acme', tier: 'gold', ip: '192.0.2.9' },
    limits: [{ key: 'consumer:acme', allows: /^2 at once/ }, { exempt: /when or unless/ }],
    queue: { priority: 'high' },
    upstream: { urls: [`${upstream.url}/base/v2/lines?a=1`] },
  });
  t.match((await explain('GET', '/elsewhere')).stdout, /result +403 denied/);
  t.match(await explain('GET', '/', '--ip', 'nonsense'), { status: 2 });

  const spend = () => gateway.send('/billing/1', { headers: { 'X-Api-Key': 'key' } });
  await spend();
  t.match((await explain(...request, '--live')).stdout, /now: 1 of 2 left\n.*now: 0 waiting.*result +forwarded/s);
  t.equal((await spend()).status, 200, 'it charged nothing');
  t.match((await explain(...request, '--live')).stdout, /now: 0 of 2 left, so refused.*result +429/s);
  gateway.child.kill('SIGKILL');
  await gateway.exited;
  t.match(await explain(...request, '--live'), { status: 1, stderr: /cannot ask the gateway/ });
});
