// A shared `protect`, with Redis at a distance. FLEETS=regex picks rows, such as "^6 20 ms".
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Pool } from 'undici';
import { BALANCERS, DISTANCES, excessOver } from '../../test/support/fleet.js';
import { randomFrom } from '../../test/support/random.js';
import { benchPath } from '../lib/processes.js';
import { median, quantile, table } from '../lib/report.js';
import { withFleet } from './network.js';

const [WARM_UP, LENGTH] = [2000, 6000];
/** Several cold processes keep two cores busy compiling for this long. */
const FIRST_WARM_UP = 9000;
const OVERLOAD = 1.5;
const CLIENTS = 50;
const wanted = new RegExp(process.env.FLEETS ?? '');

/** Those of one `turn` are loaded together. */
const UPSTREAMS = [
  { title: '8 slots, 5 ms', time: 5, protect: { concurrency: 8 }, perSecond: 1500, turn: 0 },
  { title: '8 slots, 500 ms', time: 500, protect: { concurrency: 8, max_wait: '2s' }, perSecond: 16, turn: 0 },
  { title: '1000/s, 5 ms', time: 5, protect: { rate: '1000/s' }, perSecond: 1000, turn: 1 },
  { title: '200/s, 500 ms', time: 500, protect: { rate: '200/s' }, perSecond: 200, turn: 2 },
  { title: '20/s, 5 ms', time: 5, protect: { rate: '20/s' }, perSecond: 20, turn: 2 },
];

async function startServices(upstreams, route) {
  const child = fork(
    benchPath('fleet/service.js'),
    upstreams.map(({ time }) => time),
  );
  const [ports] = await once(child, 'message');
  const settingsOf = ({ protect }, i) => [
    `u${i}`,
    { url: `http://127.0.0.1:${ports[i]}`, protect: { max_wait: '1s', ...protect } },
  ];
  const config = {
    trusted_proxies: '127.0.0.1',
    upstreams: Object.fromEntries(upstreams.map(settingsOf)),
    routes: upstreams.map((_, i) => ({ path: `/u${i}`, upstream: `u${i}`, ...route })),
  };
  return {
    config,
    seen: async () => (child.send('seen'), (await once(child, 'message'))[0]),
    stop: () => child.kill(),
  };
}

async function get(pool, path, client) {
  const started = performance.now();
  const { body } = await pool.request({ method: 'GET', path, headers: { 'x-forwarded-for': `100.${client}.0.1` } });
  await body.dump();
  return performance.now() - started;
}

const poolsTo = (gateways) => gateways.map(({ port }) => new Pool(`http://127.0.0.1:${port}`));

/** Requests arrive at random, whether or not earlier ones are answered. */
async function offer(pools, path, perSecond, duration, balancer) {
  const [random, pending, started] = [randomFrom(1), [], performance.now()];
  for (let n = 0, due = 0; (due -= (1000 * Math.log(1 - random())) / perSecond) < duration; n++) {
    if (due > performance.now() - started) await sleep(due - (performance.now() - started));
    const pool = pools[pools.length > 1 ? balancer(n, pools.length) : 0];
    pending.push(get(pool, path, Math.floor(random() * CLIENTS)));
  }
  await Promise.all(pending);
}

/** Counts each upstream's calls by what they publish. */
async function countCalls(redis) {
  const [calls, listener] = [[], redis.client.duplicate()];
  await listener.on('pmessage', (_, __, message) => calls.push([Date.now(), JSON.parse(message)[0]])).psubscribe('*');
  const between = (name, from, to) =>
    calls.filter(([at, upstream]) => upstream === name && at >= from && at < to).length;
  return { between, stop: () => listener.disconnect() };
}

async function overload(gateways, redis, services, balancer) {
  const [pools, calls, results] = [poolsTo(gateways), redis && (await countCalls(redis)), []];
  for (const turn of new Set(UPSTREAMS.map(({ turn }) => turn))) {
    const loaded = [...UPSTREAMS.entries()].filter(([, upstream]) => upstream.turn === turn);
    const warmUp = turn === 0 ? FIRST_WARM_UP : WARM_UP;
    const from = Date.now() + warmUp;
    await Promise.all(
      loaded.map(([i, { perSecond }]) => offer(pools, `/u${i}`, OVERLOAD * perSecond, warmUp + LENGTH, balancer)),
    );
    const seen = await services.seen();
    for (const [i, { perSecond, protect }] of loaded) {
      const sent = seen[i].arrivals.filter((at) => at >= from && at < from + LENGTH);
      const heartbeats = (gateways.length * LENGTH) / 1000;
      results[i] = {
        served: sent.length,
        perCall: calls && sent.length / (calls.between(`u${i}`, from, from + LENGTH) + heartbeats),
        most: protect.rate
          ? excessOver(
              perSecond,
              1,
              sent.map((sentAt) => ({ sentAt })),
            )
          : seen[i].most,
      };
    }
  }
  calls?.stop();
  await Promise.all(pools.map((pool) => pool.close()));
  return results;
}

export async function goodput() {
  const services = await startServices(UPSTREAMS);
  const run = (size, distance, balancer) =>
    withFleet(size, distance, services.config, (gateways, redis) => overload(gateways, redis, services, balancer));
  const alone = await run(1);
  const rows = [[[1, '', ''], alone]];
  for (const size of [2, 6])
    for (const distance of Object.keys(DISTANCES))
      for (const [spread, balancer] of Object.entries(BALANCERS))
        if (wanted.test(`${size} ${distance} ${spread}`))
          rows.push([[size, distance, spread], await run(size, distance, balancer)]);
  services.stop();
  const show = (title, cell) =>
    table(title, [
      ['gateways', 'Redis', 'traffic', ...UPSTREAMS.map(({ title }) => title)],
      ...rows.map(([what, results]) => [...what, ...results.map(cell)]),
    ]);
  show(`Goodput under ${OVERLOAD}× overload, of one process's, which is in requests a second`, (result, i) =>
    result === alone[i] ? Math.round((1000 * result.served) / LENGTH) : (result.served / alone[i].served).toFixed(2),
  );
  show('Requests for each call to Redis, heartbeats included', ({ perCall }) => perCall?.toFixed(0) ?? '');
  show('The most at the service; for a rate, the most by which any span exceeded it', ({ most }) =>
    Math.max(0, Math.ceil(most)),
  );
}

/** What a request waits, beyond the service's own 5 ms. */
export async function waits() {
  const upstreams = [{ concurrency: 8 }, { rate: '200/s' }, { concurrency: 8 }].map((protect) => ({
    time: 5,
    protect,
  }));
  const services = await startServices(upstreams);
  for (const route of services.config.routes.slice(0, 2)) route.limits = { rate: '10000/s' };
  const rows = [];
  for (const distance of Object.keys(DISTANCES)) {
    const row = await withFleet(3, distance, services.config, async (gateways) => {
      const [quiet, ...others] = poolsTo(gateways);
      const times = async (count, path, gap) => {
        const all = [];
        for (let n = 0; n < count; n++, await sleep(gap)) all.push((await get(quiet, path, 200)) - 5);
        return all;
      };
      const typical = async (...args) => `${median((await times(...args)).slice(5)).toFixed(0)} ms`;
      const idle = [await typical(15, '/u0', 150), await typical(15, '/u1', 150), await typical(300, '/u0', 0)];
      const load = offer(others, '/u2', 2200, 16_000, BALANCERS.even);
      await sleep(2000);
      const newcomer = await times(10, '/u2', 1300);
      await load;
      await Promise.all([quiet, ...others].map((pool) => pool.close()));
      return [...idle, `${median(newcomer).toFixed(0)} ms, at most ${quantile(newcomer, 1).toFixed(0)}`];
    });
    rows.push([distance, ...row]);
  }
  services.stop();
  table('The time that three gateways add', [
    ['Redis', 'a limit and slots', 'a limit and a rate', 'a busy key and slots', 'a quiet gateway in an overload'],
    ...rows,
  ]);
}
