// CPU time per request, beside the peers. Usage: npm run bench [-- all | SCENARIO…]
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import {
  certificate,
  echoService,
  fastify,
  grpcService,
  haproxy,
  httpProxy,
  NEVER_REACHED,
  nginx,
  traefik,
  upstream,
  weir,
  weirWith,
} from './lib/contenders.js';
import { CONTENDER_CORE, installPeers, LOAD_CORE, machine, need, writeScratch } from './lib/processes.js';
import { h2load, race, wrk } from './lib/race.js';
import { buildWithout, SHORTCUTS } from './lib/shortcuts.js';
import { chosen, quantile, table } from './lib/report.js';

need('wrk', 'nginx', 'haproxy', 'taskset');
installPeers();
// Some of the load comes from this process itself.
execFileSync('taskset', ['-a', '-p', '-c', String(LOAD_CORE), String(process.pid)]);
const service = await upstream();

async function startAll(kinds, settings) {
  const contenders = [];
  for (const kind of kinds) contenders.push(await kind(service, settings));
  return contenders.filter(Boolean);
}

const everyone = [weir, fastify, httpProxy, traefik, nginx, haproxy];
const post = `wrk.method = "POST"; wrk.body = '{"data":"${'x'.repeat(1013)}"}'; wrk.headers["Content-Type"] = "application/json"`;

/** Weir's plain path beside itself with one more feature. A ratio of 1.25× means 0.8 of the plain speed. */
async function features() {
  const secret = 'a secret of at least thirty-two bytes';
  const token = await new SignJWT({ sub: 'acme', scope: 'x'.repeat(300) })
    .setProtectedHeader({ alg: 'HS256' })
    .setExpirationTime('1h')
    .sign(Buffer.from(secret));
  const limit = { rate: `${NEVER_REACHED}/s` };
  const stacked = [
    limit,
    { ...limit, algorithm: 'sliding_window', key: 'global' },
    { algorithm: 'quota', rate: '1000000000/day' },
  ];
  const upstream = 'service';
  const routes = Array.from({ length: 10_000 }, (_, i) => ({
    path: `/api/${i === 7777 ? 'items' : `other-${i}`}`,
    upstream,
    limits: limit,
  }));
  const variants = [
    { name: 'Weir' },
    { name: 'through protect, free slots', protect: { concurrency: 100 } },
    { name: 'through protect, queueing', protect: { concurrency: 32 } },
    { name: 'three stacked limits', route: { limits: stacked }, state_dir: 'stacked' },
    {
      name: 'a JWT',
      auth: { jwt: { secret } },
      route: { auth: 'required' },
      burst: wrk({ args: ['-H', `Authorization: Bearer ${token}`] }),
    },
    { name: 'the access log on', access_log: 'access.log' },
    { name: '10,000 routes', routes },
  ];
  const contenders = [];
  for (const { burst, ...settings } of variants) contenders.push({ ...(await weir(service, settings)), burst });
  await race('What features cost', contenders, wrk());
}

/** 100,000 clients, by X-Forwarded-For, and as many URLs. Each variant runs twice, as processes differ a little. */
async function crowd() {
  const script = writeScratch(
    'crowd.lua',
    `local requests, n = {}, 0
    function init()
      for i = 1, 100000 do
        local address = string.format('%d.%d.%d.7', 11 + i % 100, math.floor(i / 100) % 250, math.floor(i / 25000))
        local title = tostring(i * 7919 % 100003):gsub('%d', function(digit) return string.char(97 + digit) end)
        requests[i] = wrk.format('GET', '/wiki/' .. title .. '?rev=' .. i, { ['X-Forwarded-For'] = address })
      end
      math.randomseed(os.time())
      n = math.random(100000)
    end
    function request() n = n % 100000 + 1 return requests[n] end`,
  );
  const variants = {
    Weir: undefined,
    'through protect, free slots': { concurrency: 100 },
    'through protect, queueing': { concurrency: 32 },
  };
  const contenders = [];
  for (const [name, protect] of [1, 2].flatMap(() => Object.entries(variants))) {
    const upstreams = { service: { url: `http://127.0.0.1:${service.port}`, protect } };
    const routes = [{ upstream: 'service', limits: { rate: `${NEVER_REACHED}/s` } }];
    contenders.push(
      await weirWith({ trusted_proxies: '127.0.0.1', upstreams, routes }, { name, core: CONTENDER_CORE }),
    );
  }
  await race('100,000 clients and URLs', contenders, wrk({ args: ['-s', script] }));
}

/** A second of 100-byte messages, each sent when the last has come back, on 64 sockets. */
async function chat({ port }) {
  const { WebSocket } = await import('ws');
  const sockets = Array.from({ length: 64 }, () => new WebSocket(`ws://127.0.0.1:${port}/chat`));
  await Promise.all(sockets.map((socket) => once(socket, 'open')));
  let echoes = 0;
  for (const socket of sockets) socket.on('message', (data) => (echoes++, socket.send(data))).send(Buffer.alloc(100));
  await sleep(1000);
  for (const socket of sockets) socket.removeAllListeners('message').terminate();
  return echoes;
}

async function websocket() {
  const echo = await echoService();
  await race('A WebSocket message, there and back', [await weir(echo), await fastify(echo, { websocket: true })], chat);
  await echo.stop();
}

/** Traefik serves HTTP/2 without being told to. */
async function http2() {
  need('h2load');
  const contenders = [...(await startAll([weir, fastify], { http2: true })), ...(await startAll([traefik]))];
  await race('HTTP/2 in, HTTP/1.1 out', contenders, h2load({ bytes: 121 }));
}

async function grpc() {
  need('h2load');
  const server = await grpcService();
  const message = writeScratch('message', `\0\0\0\0\x64${'x'.repeat(100)}`);
  const args = ['-d', message, '-H', 'content-type: application/grpc', '-H', 'te: trailers'];
  const contenders = [await weir(server, { http2: true }), await traefik(server)].filter(Boolean);
  await race('A unary gRPC call', contenders, h2load({ path: '/bench.Echo/Say', args, bytes: 105 }));
  await server.stop();
}

/** Times each request from when it is sent, at a fixed 2,000 a second, in turns of a second. */
async function latency() {
  const contenders = [{ name: 'no gateway', port: service.port, stop: () => {} }, ...(await startAll(everyone))];
  const runs = contenders.map(({ port }) => ({ port, agent: new Agent({ keepAlive: true }), times: [] }));
  for (const contender of contenders) for (let round = 0; round < 2; round++) await wrk()(contender);
  for (let round = -1; round < 8; round++) {
    for (const { port, agent, times } of runs) {
      const [started, pending] = [performance.now(), []];
      for (let n = 0; n < 2000; n++) {
        while (performance.now() < started + n / 2) await sleep(1);
        const sentAt = performance.now();
        const note = ([res]) => res.resume() && round >= 0 && times.push(performance.now() - sentAt);
        pending.push(once(get({ host: '127.0.0.1', port, agent }), 'response').then(note));
      }
      await Promise.all(pending);
    }
  }
  const added = (times, share) => `${(quantile(times, share) - quantile(runs[0].times, share)).toFixed(2)} ms`;
  const rows = runs.map(({ times }, i) => [contenders[i].name, added(times, 0.5), added(times, 0.99)]).slice(1);
  table('Added latency at 2,000 requests a second', [['contender', 'p50', 'p99'], ...rows]);
  for (const { agent } of runs) agent.destroy();
  await Promise.all(contenders.map((contender) => contender.stop()));
}

/** This build beside another, each started several times, because one process can be lucky with its compiler. */
async function baseline() {
  if (!process.env.BASELINE) return console.error('Set BASELINE to the dist/ of the build to compare with.');
  const contenders = [];
  for (let copy = 0; copy < 3; copy++) {
    contenders.push(await weir(service), await weir(service, { name: 'the baseline', build: process.env.BASELINE }));
  }
  await race('A small GET, beside another build', contenders, wrk());
}

const BROWSER_HEADERS = [
  'Accept-Encoding: gzip, deflate, br, zstd',
  'Accept-Language: en-GB,en;q=0.9',
  'Connection: keep-alive',
  'Cookie: session=0123456789abcdef0123456789abcdef; theme=dark',
  'Referer: http://127.0.0.1/items',
  'Sec-Fetch-Dest: empty',
  'Sec-Fetch-Mode: cors',
  'Sec-Fetch-Site: same-origin',
  'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"',
  'sec-ch-ua-mobile: ?0',
  'sec-ch-ua-platform: "Linux"',
];

/** What each shortcut through the internals of Node and undici gains. SHORTCUT names just one. */
async function internals() {
  for (const name of process.env.SHORTCUT ? [process.env.SHORTCUT] : Object.keys(SHORTCUTS)) {
    const contenders = [];
    for (let copy = 0; copy < 3; copy++) {
      contenders.push(await weir(service), await weir(service, { name: `without ${name}`, build: buildWithout(name) }));
    }
    const headers = name === 'req.headers' ? BROWSER_HEADERS : [];
    const title = `A small GET with ${3 + headers.length} headers`;
    await race(title, contenders, wrk({ args: headers.flatMap((header) => ['-H', header]) }));
  }
}

const scenarios = {
  get: async () => race('Forward a small GET', await startAll(everyone), wrk()),
  refuse: async () => race('Refuse a flood', await startAll(everyone, { limit: 10 }), wrk({ refused: true })),
  post: async () =>
    race('A 1 KB POST', await startAll([weir, fastify]), wrk({ args: ['-s', writeScratch('post.lua', post)] })),
  large: async () => race('A 100 KB reply', await startAll([weir, fastify]), wrk({ path: '/large' })),
  connect: async () =>
    race(
      'A new connection for each request',
      await startAll([weir, fastify]),
      wrk({ args: ['-H', 'Connection: close'] }),
    ),
  tls: async () => race('TLS', await startAll([weir, fastify], { tls: certificate() }), wrk({ scheme: 'https' })),
  websocket,
  http2,
  grpc,
  features,
  crowd,
  latency,
  baseline,
  internals,
};

console.log(machine());
for (const [, run] of chosen(scenarios, ['get'])) await run();
await service.stop();
