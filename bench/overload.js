// Who gets served when a service is overloaded. Each gateway starts afresh for each scenario, and only the tuned
// HAProxy is told what is coming. Usage: [GATEWAYS=regex] npm run bench:overload [-- SCENARIO…]; a full run redraws
// docs/overload.svg.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { startFleet } from './fleet/network.js';
import { haproxyWith, nginxWith, weirWith } from './lib/contenders.js';
import { benchPath, freePort, machine, need } from './lib/processes.js';
import { chosen, table } from './lib/report.js';
import { chart } from './overload/chart.js';
import { scenarios } from './overload/scenarios.js';

need('nginx', 'haproxy', 'redis-server');

function configOf(service, { maxWait = '1s', protect: wanted }, protect) {
  const settings = { concurrency: 8, max_wait: maxWait, ...wanted, ...protect };
  const upstreams = { service: { url: `http://127.0.0.1:${service}`, protect: settings } };
  return { upstreams, routes: [{ upstream: 'service' }] };
}

const weir = (protect, more) => (service, scenario) =>
  weirWith({ ...configOf(service, scenario, protect), ...more }, {});

/** Gateways on a Redis, behind a balancer that sends each request to the next of them. */
const fleet = (size, distance) => async (service, scenario) => {
  const config = { ...configOf(service, scenario), trusted_proxies: '127.0.0.1' };
  const [{ gateways, stop }, port] = [await startFleet(size, distance, config), await freePort()];
  const servers = gateways.map(({ port }) => `server gateway-${port} 127.0.0.1:${port}`).join('\n ');
  const text = `listen balancer\n bind 127.0.0.1:${port}\n balance roundrobin\n option forwardfor\n ${servers}`;
  const balancer = await haproxyWith(text, { port });
  return { port, stop: () => balancer.stop().then(stop) };
};

/** Requests that meet the condition `apart` get three of the service's workers, and the rest get five. */
const haproxy = (setupFor) => async (service, scenario) => {
  const { rules = '', apart, queueTimeout = scenario.maxWait ?? '1s' } = setupFor(scenario);
  const port = await freePort();
  const backend = (slots) => `timeout queue ${queueTimeout}\n server service 127.0.0.1:${service} maxconn ${slots}`;
  const rest = apart ? `use_backend apart if { ${apart} }\n ${backend(5)}\nbackend apart\n ${backend(3)}` : backend(8);
  return haproxyWith(`listen gateway\n bind 127.0.0.1:${port}\n ${rules}\n ${rest}`, { port });
};

async function nginx(service) {
  const port = await freePort();
  const http = `limit_req_zone $binary_remote_addr zone=client:1m rate=50r/s;
    limit_req_zone $server_port zone=overall:1m rate=190r/s;
    upstream service { server 127.0.0.1:${service} max_conns=8; keepalive 8; }
    server { listen 127.0.0.1:${port}; location / {
      limit_req zone=client burst=50 nodelay; limit_req zone=overall burst=190;
      proxy_http_version 1.1; proxy_set_header Connection ""; proxy_pass http://service;
    } }`;
  return nginxWith(http, { port });
}

const BY_RATE = `stick-table type ip size 100k expire 30s store http_req_rate(3s)
    http-request track-sc0 src
    http-request set-priority-class sc_http_req_rate(0)`;

/** Each with the scenarios that it takes part in. */
const gateways = [
  ['Weir', weir(), () => true],
  ['Weir, 2 workers', weir({}, { workers: 2 }), () => true],
  ['Weir, auto', weir({ concurrency: 'auto' }), ({ isCold }) => !isCold],
  ['Weir, fair_by: global', weir({ fair_by: 'global' }), ({ isCold }) => isCold],
  ['HAProxy, tuned', haproxy(({ tuned }) => tuned), ({ isWarm }) => isWarm],
  ['HAProxy, ranked', haproxy(() => ({ rules: BY_RATE })), () => true],
  ['HAProxy', haproxy(() => ({})), () => true],
  ['nginx', nginx, ({ tuned }) => !tuned],
  ...[
    [2, '20 ms'],
    [3, '5 ms'],
    [6, '1 ms'],
    [6, '20 ms'],
    [6, '1 to 20 ms'],
  ].map(([size, distance]) => [`A fleet of ${size}, ${distance} from Redis`, fleet(size, distance), () => true]),
];
/** Fleets take part only if they are named. */
const wanted = new RegExp(process.env.GATEWAYS ?? '^(?!A fleet)');

/** Gateways run side by side, so that what the machine does, it does to several; but not so many that they fill it. */
const AT_A_TIME = gateways.some(([name]) => name.startsWith('A fleet') && wanted.test(name)) ? 1 : 3;

async function play(name, scenario) {
  const entrants = gateways.filter(([name, , takesPart]) => takesPart(scenario) && wanted.test(name));
  const results = [];
  const groups = Math.ceil(entrants.length / AT_A_TIME);
  for (let group = 0; group < groups; group++) {
    const stages = [];
    for (let index = group; index < entrants.length; index += groups) {
      const world = fork(benchPath('overload/world.js'), [name]);
      stages.push({ index, world, gateway: await entrants[index][1]((await once(world, 'message'))[0], scenario) });
    }
    const runs = stages.map(async ({ index, world, gateway }) => {
      world.send(gateway.port);
      const [summary] = await once(world, 'message');
      await gateway.stop();
      results[index] = { name: entrants[index][0], ...summary };
    });
    await Promise.all(runs);
  }
  return results;
}

const percent = (share) => `${(share * 100).toFixed(1)}%`;
const milliseconds = (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
const COLUMNS = [
  ['users served', 'served', percent],
  ['p95 unloaded', 'unloadedP95', milliseconds],
  ['p95', 'p95', milliseconds],
  ['p99', 'p99', milliseconds],
  ['visits', 'visits', percent],
  ['goodput', 'goodput', (share) => share.toFixed(2)],
  ['busy', 'busy', (share) => share.toFixed(2)],
  ['median refusal', 'refusedIn', milliseconds],
  ['most at the service', 'mostAtService', String],
];

console.log(machine());
const runs = [];
for (const [name, scenario] of chosen(scenarios)) {
  const results = await play(name, scenario);
  const columns = COLUMNS.filter(([, key]) => results.some((result) => result[key] !== undefined));
  if (scenario.isWarm) runs.push({ title: scenario.title, results });
  table(scenario.title, [
    ['gateway', ...columns.map(([title]) => title)],
    ...results.map((result) => [
      result.name,
      ...columns.map(([, key, show]) => (result[key] === undefined ? '' : show(result[key]))),
    ]),
  ]);
}
const isWhole = !process.env.GATEWAYS && runs.length === Object.values(scenarios).filter(({ isWarm }) => isWarm).length;
if (isWhole) writeFileSync(benchPath('../docs/overload.svg'), chart(runs));
