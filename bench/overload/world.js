// One gateway's world: the service behind it and the clients before it. It runs as a child of overload.js.
// Every gateway's world has the same seeds, so all of them face the same arrivals.
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { randomFrom } from '../../test/support/random.js';
import { median, quantile } from '../lib/report.js';
import { CALM, scenarios, SECONDS, WORKERS } from './scenarios.js';
import { startService, TRANSFER } from './service.js';

const BROWSER = { Accept: 'text/html', 'User-Agent': 'Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko Firefox/140.0' };
const { clients, slowness = 1, seconds = SECONDS, isWarm, maxWait } = scenarios[process.argv[2]];
const GIVE_UP_AFTER = maxWait ? 3000 : 2000;
/** Visitors arrive for this long, and give up on a page after this many refusals. */
const [VISITORS_FOR, TRIES] = [10_000, 5];
const [BEGINS, ENDS] = [isWarm ? CALM * 1000 : 0, ((isWarm ? CALM : 0) + seconds) * 1000];

/** Resolves to the reply, whose status is 0 if the client gave up. Any cookie goes into `options`. */
function get(options, patience) {
  return new Promise((resolve) => {
    const pending = request(options, (res) => {
      const cookie = res.headers['set-cookie']?.[0].split(';')[0];
      if (cookie && options.jar) options.jar.Cookie = cookie;
      res.resume().on('error', () => {});
      res.on('end', () => resolve({ status: res.statusCode, refresh: res.headers.refresh }));
    });
    const timer = setTimeout(() => pending.destroy(), patience);
    pending.on('error', () => {}).on('close', () => (clearTimeout(timer), setImmediate(resolve, { status: 0 })));
    pending.end();
  });
}

/** Takes two seconds to send its body, and two more to start reading the reply. */
async function transferSlowly(options) {
  const pending = request({ ...options, agent: false, method: 'POST', headers: { 'Content-Length': TRANSFER.length } });
  const replied = once(
    pending.on('error', () => {}),
    'response',
  ).catch(() => []);
  for (let part = 0; part < 20; part++, await sleep(100)) pending.write(TRANSFER.subarray(0, TRANSFER.length / 20));
  pending.end();
  const [res] = await replied;
  await sleep(2000);
  if (res) await once(res.resume(), 'end').catch(() => {});
  return { status: res?.statusCode ?? 0 };
}

/** A browser reloads only when a page tells it to. */
async function visit(options, pages, nextUrl) {
  const jar = { ...BROWSER };
  for (let page = 0; page < pages; page++, await sleep(1000)) {
    const ask = () => get({ ...options, path, headers: jar, jar }, GIVE_UP_AFTER);
    const path = nextUrl();
    let reply = await ask();
    for (let tries = 1; reply.refresh && tries < TRIES; tries++) reply = await sleep(reply.refresh * 1000).then(ask);
    if (reply.status !== 200) return reply;
  }
  return { status: 200 };
}

async function runClients(port, started) {
  const elapsed = () => performance.now() - started;
  const results = [];
  const record = async (kind, attempt) => {
    const at = elapsed();
    const { status } = await attempt();
    results.push({ kind, status, at, took: elapsed() - at, endedAt: elapsed() });
  };
  const kinds = clients.flatMap((kind) => Array(kind.count).fill(kind));
  const runs = kinds.map(async (kind, index) => {
    const random = randomFrom(100 + index);
    const agent = !kind.swarm && new Agent({ keepAlive: true });
    const jars = new Map();
    let sent = 0;
    const options = () => {
      const localAddress = kind.swarm?.(sent++, random) ?? kind.address?.(index) ?? `127.0.1.${index + 1}`;
      if (kind.keepsCookies && !jars.has(localAddress)) jars.set(localAddress, { ...BROWSER });
      const jar = jars.get(localAddress);
      return { host: '127.0.0.1', port, localAddress, agent, path: kind.url?.(random), headers: jar ?? BROWSER, jar };
    };
    const attempts = [];
    const [begins, ends] = kind.isUser ? [0, ENDS] : [BEGINS, kind.visits ? BEGINS + VISITORS_FOR : ENDS];
    await sleep(begins + (kind.slow ? random() * 2000 : 0));
    for (let due = begins; elapsed() < ends;) {
      if (kind.slow) await record(kind, () => transferSlowly(options()));
      // A refusal is retried no sooner than the client would have given up, or it would only measure this machine's speed.
      else if (kind.retry) await Promise.all([record(kind, () => get(options(), kind.retry)), sleep(kind.retry)]);
      else if ((due -= (Math.log(1 - random()) * 1000) / kind.perSecond) >= ends) break;
      else {
        if (due > elapsed()) await sleep(due - elapsed());
        const attempt = () =>
          kind.visits ? visit(options(), kind.visits, () => kind.url(random)) : get(options(), GIVE_UP_AFTER);
        attempts.push(record(kind, attempt));
      }
    }
    await Promise.all(attempts);
  });
  await Promise.all(runs);
  return results;
}

const { state, server } = startService(slowness);
await once(server, 'listening');
process.send(server.address().port);
const [port] = await once(process, 'message');
const started = performance.now();
const all = await runClients(port, started);

const isServed = ({ status }) => status === 200;
const shareServed = (some) => (some.length > 0 ? some.filter(isServed).length / some.length : undefined);
const timesOf = (some) => some.filter(isServed).map(({ took }) => took);
const results = all.filter(({ at }) => at >= BEGINS);
const users = results.filter(({ kind }) => kind.isUser);
const usersBefore = all.filter(({ kind, at }) => kind.isUser && at > 1000 && at < BEGINS - 100);
const inTime = results.filter((result) => isServed(result) && result.endedAt <= ENDS);
const worked = ({ from, to }) => Math.max(0, Math.min(to - started, ENDS) - Math.max(from - started, BEGINS));
const summary = {
  served: shareServed(users),
  p95: quantile(timesOf(users), 0.95),
  p99: quantile(timesOf(users), 0.99),
  unloadedP95: quantile(timesOf(usersBefore), 0.95),
  visits: shareServed(results.filter(({ kind }) => kind.visits)),
  goodput: inTime.length / ((WORKERS * seconds * 1000) / (40 * slowness)),
  busy: state.jobs.reduce((sum, job) => sum + worked(job), 0) / (WORKERS * seconds * 1000),
  refusedIn: median(results.filter(({ status, kind }) => status >= 400 && !kind.visits).map(({ took }) => took)),
  mostAtService: state.most,
};
process.send(summary, () => process.exit());
