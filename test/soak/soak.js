// Twenty minutes of everything going wrong, on loopback. Usage: npm run soak [-- MINUTES]. Linux only.
import { createReadStream, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needsRedis, startRedis } from '../support/redis.js';
import { send, until } from '../support/sockets.js';
import { startWeir, yamlOf } from '../support/weir.js';
import { Clients } from './clients.js';
import { startService } from './services.js';

const DURATION = Number(process.argv[2] ?? 20) * 60_000;
const [PER_SECOND, SLOTS, PACE] = [300, 4, 40];
t.setTimeout(DURATION + 300_000);

function configOf({ plain, spare, slots, paced }, redis, workers, edition) {
  const timeout = { connect: '1s', response: '400ms', read: '400ms' };
  // Workers share through the primary, which never fails; a lone process shares through Redis, which does.
  const protect = { max_wait: '500ms', queue: 50, body_buffer: '100kb', scope: workers > 1 ? 'instance' : 'fleet' };
  return {
    workers,
    redis: { url: redis.url, prefix: `soak-${workers}` },
    access_log: 'access.log',
    trusted_proxies: '127.0.0.1',
    upstreams: {
      plain: { url: [plain.url, spare.url], timeout, health: { path: '/ok', every: '1s' } },
      lenient: { url: plain.url, timeout, lenient: true },
      slots: { url: slots.url, timeout, protect: { ...protect, concurrency: SLOTS } },
      paced: { url: paced.url, timeout, protect: { ...protect, rate: `${PACE}/s` } },
    },
    defaults: {
      limits: [
        { rate: `${30 + (edition % 2)}/s`, burst: 100 },
        { algorithm: 'sliding_window', rate: '5000/10s', key: 'global' },
        { algorithm: 'quota', rate: '1500/min' },
        { algorithm: 'concurrency', max: 12 },
      ],
    },
    routes: [
      ...['plain', 'lenient', 'slots', 'paced'].map((name) => ({ path: `/${name}`, upstream: name })),
      { path: '/leaky', upstream: 'plain', limits: { algorithm: 'leaky_bucket', rate: '5/s', queue: 3 } },
      { path: `/edition-${edition}`, upstream: 'plain', limits: { rate: '1/s' } },
    ],
  };
}

function footprintOf({ child, events }) {
  const pids = [child.pid, ...events.flatMap(({ worker, pid }) => (worker ? pid : []))];
  const sum = (measure) => pids.reduce((total, pid) => total + measure(`/proc/${pid}`), 0);
  return {
    megabytes: sum((proc) => /VmRSS:\s*(\d+)/.exec(readFileSync(`${proc}/status`, 'utf8'))[1] / 1024),
    files: sum((proc) => readdirSync(`${proc}/fd`).length),
  };
}

async function timersOf({ admin }) {
  const counts = [];
  for (let i = 0; i < 5; i++, await sleep(70)) {
    counts.push(
      Number(/nodejs_active_resources\{type="Timeout"\} (\d+)/.exec((await send(`${admin}/metrics`)).text)?.[1] ?? 0),
    );
  }
  return Math.min(...counts);
}

async function checkAccounts(t, { gateway, clients }) {
  const logged = new Map();
  const statuses = new Map();
  let [repeated, lines] = [0, 0];
  for await (const line of createInterface(createReadStream(join(gateway.dir, 'access.log')))) {
    const { id, status } = JSON.parse(line);
    repeated += logged.has(id);
    logged.set(id, status);
    statuses.set(status, (statuses.get(status) ?? 0) + 1);
    lines++;
  }
  t.comment(
    `${clients.outcomes.length} sent, ${lines} logged: ${[...statuses]
      .sort()
      .map((pair) => pair.join(' × '))
      .join(', ')}`,
  );
  t.same([repeated, clients.stuck], [0, 0], 'every request has exactly one outcome');
  const differing = clients.outcomes.flatMap((status, id) =>
    status && status !== logged.get(String(id)) ? `${id}: ${status}, logged ${logged.get(String(id))}` : [],
  );
  t.same(differing.slice(0, 5), [], 'each reply that a client got is the one that was logged');
  t.equal(await gateway.metric('requests_total'), lines, 'the metrics count the same requests');
  for (const [status, count] of statuses)
    t.equal(await gateway.metric('requests_total', `status="${status}"`), count, `and the same ${status}s`);
}

function checkProtection(t, { services: { slots, paced } }) {
  t.equal(slots.overloads, 0, `never more than ${SLOTS} at once, in ${slots.arrivals.length} requests`);
  // The service's own lateness in reading blurs its view of the pace, so this looks at spans of five seconds.
  const count = 5 * PACE;
  const shortest = paced.arrivals
    .slice(count)
    .reduce((least, at, i) => Math.min(least, at - paced.arrivals[i]), Infinity);
  t.ok(shortest > 4800, `never faster than ${PACE}/s: ${count} requests took at least ${Math.round(shortest)} ms`);
}

async function checkLeftovers(t, { gateway, samples, idle }) {
  const quarter = (n, figure) => {
    const values = samples
      .slice((samples.length * (n - 1)) / 4, (samples.length * n) / 4)
      .map((sample) => sample[figure]);
    return Math.round(values.sort((a, b) => a - b)[values.length >> 1]);
  };
  for (const [figure, tolerance] of [
    ['megabytes', 1.15],
    ['files', 1.5],
  ]) {
    t.ok(
      quarter(4, figure) <= tolerance * quarter(2, figure),
      `${figure} level off: ${[1, 2, 3, 4].map((n) => quarter(n, figure)).join(', ')}`,
    );
  }
  t.ok(await gateway.settles(), 'no slot, waiter or buffer is left');
  await gateway.reaches('connections', 0);
  t.ok(await until(() => footprintOf(gateway).files <= idle.files + 4), 'no socket is left');
  t.ok(await until(async () => (await timersOf(gateway)) === idle.timers), 'no timer is left');
  t.same(
    gateway.events.filter(({ level, msg }) => !level || (level === 'error' && !/^Redis is unavailable/.test(msg))),
    [],
    'nothing unexpected was logged',
  );
}

t.test('soak', needsRedis, async (t) => {
  t.setTimeout(DURATION + 240_000);
  const redis = await startRedis(t);
  const rigs = [];
  for (const workers of [1, 2]) {
    const services = {
      plain: await startService(t),
      spare: await startService(t),
      slots: await startService(t, SLOTS),
      paced: await startService(t),
    };
    const gateway = await startWeir(t, configOf(services, redis, workers, 0));
    rigs.push({
      workers,
      services,
      gateway,
      clients: new Clients(gateway.url),
      samples: [],
      idle: { timers: await timersOf(gateway), ...footprintOf(gateway) },
    });
  }

  const endsAt = performance.now() + DURATION;
  const repeatedly = async (period, action) => {
    for (let turn = 1; performance.now() + period < endsAt; turn++) await sleep(period).then(() => action(turn));
  };
  await Promise.all([
    repeatedly(23_000, async (turn) => {
      await (turn % 2 ? redis.kill() : redis.signal('SIGSTOP'));
      await sleep(Math.random() * 6000);
      await (turn % 2 ? redis.start() : redis.signal('SIGCONT'));
    }),
    ...rigs.flatMap(({ workers, services, gateway, clients, samples }) => [
      repeatedly(10, () => Array.from({ length: PER_SECOND / 100 }, () => clients.send())),
      repeatedly(7000, (turn) => writeFileSync(gateway.file, yamlOf(configOf(services, redis, workers, turn)))),
      repeatedly(17_000, (turn) => Object.values(services)[turn % 4].restart()),
      repeatedly(2000, async () => samples.push(footprintOf(gateway)) && gateway.metric('connections')),
    ]),
  ]);

  for (const rig of rigs) {
    await t.test(`${rig.workers === 1 ? 'one process' : 'two workers'}`, async (t) => {
      t.setTimeout(200_000);
      while (rig.clients.inProgress > 0) await sleep(100);
      rig.clients.agent.destroy();
      await checkLeftovers(t, rig);
      await checkAccounts(t, rig);
      checkProtection(t, rig);
    });
  }
});
