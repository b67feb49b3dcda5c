// SIGUSR2: a new process takes over, and nothing is lost on the way.
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { needs } from '../support/programs.js';
import { freePort, heldService, send, service, statusesOf, until } from '../support/sockets.js';
import { folder, ROOT, startWeir, yamlOf } from '../support/weir.js';

t.jobs = 2;

const isAlive = (pid) => existsSync(`/proc/${pid}`) && !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));

/** A gateway that can be upgraded again and again. Whichever of its processes are left are ended with the test. */
async function upgradable(t, config, options) {
  const weir = await startWeir(t, config, { args: ['run', '--pid-file', 'pid'], ...options });
  const starts = () => weir.events.filter(({ urls }) => urls);
  const failures = () => weir.events.filter(({ msg }) => /upgrade has failed/.test(msg));
  const pid = () => Number(readFileSync(join(weir.dir, 'pid'), 'utf8'));
  t.teardown(() => starts().forEach(({ pid }) => isAlive(pid) && process.kill(pid, 'SIGKILL')));
  /** Resolves to the new process's first line, or to the old one's complaint. */
  const upgrade = (next) => {
    const [started, failed] = [starts().length, failures().length];
    if (next) writeFileSync(weir.file, typeof next === 'string' ? next : yamlOf(next));
    process.kill(pid(), 'SIGUSR2');
    return until(() => starts()[started] ?? failures()[failed], 'the end of the upgrade');
  };
  return Object.assign(weir, { upgrade, pid, ends: (pid) => until(() => !isAlive(pid), `the end of ${pid}`) });
}

/** Clients that ask without a break, half of them over kept-alive connections. */
function load(weir, count) {
  const outcomes = [];
  let isOver = false;
  const clients = Array.from({ length: count }, async (_, n) => {
    const agent = n % 2 === 0 && new Agent({ keepAlive: true });
    while (!isOver)
      outcomes.push(await weir.send('/', { agent, method: 'POST', body: 'x' }).then(({ status }) => status, String));
    if (agent) agent.destroy();
  });
  return {
    more: (since = outcomes.length) => until(() => outcomes.length > since + 30),
    stop: () => ((isOver = true), Promise.all(clients).then(() => outcomes)),
  };
}

t.test('under load, and to and from workers, no request fails, no count is lost and no cap is passed', async (t) => {
  let [inService, most] = [0, 0];
  const slow = await service(t, (req, res) => {
    most = Math.max(most, ++inService);
    setTimeout(() => (inService--, res.end()), 15);
  });
  const config = (workers) => ({
    workers,
    upstreams: { slow: { url: slow.url, protect: { concurrency: 3, max_wait: '1min' } } },
    limits: {
      quota: { algorithm: 'quota', rate: '1000000/month' },
      bucket: { rate: '1/d', burst: 1_000_000 },
      window: { algorithm: 'sliding_window', rate: '1000000/d' },
      busy: { algorithm: 'concurrency', max: 100 },
    },
    routes: [{ upstream: 'slow', limits: ['quota', 'bucket', 'window', 'busy'] }],
  });
  const weir = await upgradable(t, config(1));
  const clients = load(weir, 8);
  const former = [];
  for (const workers of [1, 2, 2, 1]) {
    await clients.more();
    former.push(weir.pid());
    t.match(await weir.upgrade(config(workers)), { urls: weir.urls, admin: weir.admin });
  }
  for (const pid of former) await weir.ends(pid);
  await clients.more();
  const outcomes = await clients.stop();
  t.same(new Set(outcomes), new Set([200]));
  t.equal(most, 3);
  t.equal(await weir.exited, 0);
  await weir.settles();
  for (const name of ['quota', 'bucket', 'window', 'busy']) {
    const { capacity, remaining } = (await weir.api('GET', `/api/counters?limit=${name}&key=127.0.0.1`)).json
      .counters[0];
    t.equal(capacity - remaining, name === 'busy' ? 0 : outcomes.length, name);
  }
  t.same(
    weir.events.filter(({ level }) => level === 'error'),
    [],
  );
});

t.test('the pace carries over, and a queued request is served by the old process', async (t) => {
  const paced = await service(t);
  const upstreams = { paced: { url: paced.url, protect: { rate: '1/3s', max_wait: '1min' } } };
  const weir = await upgradable(t, { upstreams, routes: [{ upstream: 'paced' }] });
  await weir.send();
  const queued = weir.send();
  await weir.reaches('waiting_requests', 1);
  await weir.upgrade();
  t.match(await Promise.all([queued, weir.send()]), [{ status: 200 }, { status: 200 }]);
  await weir.exited;
  await weir.send();
  // A stall can only make a request late, and then the gap after it short by as much.
  const times = paced.seen.map(({ at }) => at - paced.seen[0].at);
  t.ok(
    times.every((time, i) => time > 3000 * i - 1000),
    `${times}`,
  );
});

t.test('if the new process cannot start, the old one goes on and still saves its quotas', async (t) => {
  const config = { routes: [{ respond: 200, limits: [{ algorithm: 'quota', rate: '3/month' }] }] };
  const weir = await upgradable(t, config);
  const taken = await service(t);
  await weir.send();
  t.match((await weir.upgrade('routes: [')).msg, 'the old process goes on: it ended with status 2');
  t.match((await weir.upgrade({ ...config, listen: ['127.0.0.1:0', `127.0.0.1:${taken.port}`] })).msg, 'status 1');
  t.equal((await weir.send()).status, 200);
  t.equal(await weir.stop(), 0);
  t.notOk(existsSync(join(weir.dir, 'pid')));
  const again = await startWeir(t, config, { dir: weir.dir });
  t.same(await statusesOf(2, () => again.send()), [200, 429]);
});

t.test('it applies the settings that need a restart, and inherited sockets outlive workers', async (t) => {
  const [kept, dropped, added] = [await freePort(), await freePort(), await freePort()].map(
    (port) => `127.0.0.1:${port}`,
  );
  const routes = [{ respond: 204 }];
  const weir = await upgradable(t, { listen: [dropped, kept], routes });
  await weir.upgrade({ listen: [kept, added], workers: 2, routes });
  await weir.exited;
  await t.rejects(send(`http://${dropped}`), { code: 'ECONNREFUSED' });
  for (const count of [1, 2]) {
    const known = weir.workerPids();
    for (const pid of known.filter(isAlive).slice(0, count)) process.kill(pid, 'SIGKILL');
    await until(() => weir.workerPids().length === known.length + count);
    for (const address of [kept, added]) t.equal((await send(`http://${address}`)).status, 204);
  }
});

t.test('the old process keeps its slot until its request ends, or until it is killed or stopped', async (t) => {
  const held = await heldService(t);
  const upstreams = { held: { url: held.url, protect: { concurrency: 1, max_wait: '1min' } } };
  const limits = [{ algorithm: 'concurrency', max: 2 }];
  const weir = await upgradable(t, {
    shutdown: { timeout: '100ms' },
    upstreams,
    routes: [{ upstream: 'held', limits }],
  });
  const first = weir.send().catch(String);
  await until(() => held.seen.length === 1);
  await weir.upgrade();
  await weir.event(/has taken over/);
  const second = weir.send().catch(String);
  await weir.reaches('waiting_requests', 1);
  t.equal((await weir.send()).status, 429, 'both are in progress');
  await sleep(300);
  t.equal(held.seen.length, 1);
  weir.child.kill('SIGKILL');
  await until(() => held.seen.length === 2);
  t.match(await first, 'Error');

  const old = weir.pid();
  const { pid } = await weir.upgrade();
  process.kill(pid, 'SIGTERM');
  await Promise.all([weir.ends(old), weir.ends(pid)]);
  t.match(await second, 'Error');
});

t.test('addresses carry over, in case lookups are failing', async (t) => {
  const { port } = await service(t);
  const HOSTS = join(folder({ hosts: '{ "app.test": { "addresses": ["127.0.0.1"] } }' }), 'hosts');
  const env = { HOSTS, NODE_OPTIONS: `--import ${join(ROOT, 'test/support/hosts.js')}` };
  const weir = await upgradable(t, { routes: [{ upstream: `http://app.test:${port}` }] }, { env });
  writeFileSync(HOSTS, '{}');
  await weir.upgrade();
  await weir.exited;
  t.equal((await weir.send()).status, 200);
});

t.test('SIGTERM straight after SIGUSR2 leaves nothing running', async (t) => {
  const weir = await upgradable(t, { workers: 2, routes: [{ respond: 204 }] });
  weir.child.kill('SIGUSR2');
  t.equal(await weir.stop(), 0);
  await until(() => weir.child.stderr.closed);
  await t.rejects(weir.send(), { code: 'ECONNREFUSED' });
});

t.test('systemd is told which process is the service', async (t) => {
  const dir = folder({ 'systemd-notify': '#!/bin/sh\necho "$@" >> "$NOTIFY_SOCKET"\n' });
  chmodSync(join(dir, 'systemd-notify'), 0o755);
  const env = { PATH: `${dir}:${process.env.PATH}`, NOTIFY_SOCKET: join(dir, 'told') };
  const weir = await upgradable(t, { routes: [{ respond: 204 }] }, { env });
  const { pid } = await weir.upgrade();
  t.equal(readFileSync(env.NOTIFY_SOCKET, 'utf8'), `--ready --pid=${weir.child.pid}\n--ready --pid=${pid}\n`);
});

t.test('systemd accepts the unit, and finds it well confined', needs('systemd-analyze'), async (t) => {
  const analyze = (...args) => spawnSync('systemd-analyze', [...args, join(ROOT, 'examples/systemd/weir.service')]);
  const { status, stderr } = analyze('verify');
  t.same([status, String(stderr).match(/^.*weir.*$/gm)], [0, null]);
  t.equal(analyze('security', '--offline=true', '--threshold=25').status, 0);
});
