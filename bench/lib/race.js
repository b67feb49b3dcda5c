// A program's CPU time per request can swing twofold within a minute on a shared machine. So all contenders run
// at once and take turns under one-second bursts, and each is compared with the others round by round.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { cpuTime, LOAD_CORE } from './processes.js';
import { median, quantile, table } from './report.js';

const ROUNDS = Number(process.env.ROUNDS ?? 12);
const WARM_UP_ROUNDS = 3;

/** A one-second burst from wrk. Resolves to the number of requests, having checked that they got the right answer. */
export function wrk({
  path = '/api/items?page=2',
  scheme = 'http',
  args = [],
  refused = false,
  connections = 64,
} = {}) {
  return async ({ port, name }) => {
    const url = `${scheme}://127.0.0.1:${port}${path}`;
    const headers = ['-H', 'User-Agent: wrk', '-H', 'Accept: application/json'];
    const command = ['-c', String(LOAD_CORE), 'wrk', '-t1', `-c${connections}`, '-d1s', ...headers, ...args, url];
    const { stdout } = await promisify(execFile)('taskset', command);
    const requests = Number(/(\d+) requests in/.exec(stdout)[1]);
    const failures = Number(/Non-2xx or 3xx responses: (\d+)/.exec(stdout)?.[1] ?? 0);
    if (requests === 0 || (refused ? failures < requests * 0.98 : failures > 0)) {
      throw new Error(`${name} answered ${failures} of ${requests} requests with an error:\n${stdout}`);
    }
    return requests;
  };
}

/** The same from h2load, with 64 streams on 8 connections. Each reply must have at least `bytes` of body. */
export function h2load({ path = '/api/items?page=2', args = [], bytes }) {
  return async ({ port, name }) => {
    const command = [
      '-c',
      String(LOAD_CORE),
      'h2load',
      '-c8',
      '-m8',
      '-D1',
      ...args,
      `http://127.0.0.1:${port}${path}`,
    ];
    const { stdout } = await promisify(execFile)('taskset', command);
    const [requests, failures] = /(\d+) succeeded, (\d+) failed/.exec(stdout).slice(1).map(Number);
    const received = Number(/\((\d+)\) data/.exec(stdout)[1]);
    if (requests === 0 || failures > 0 || received < requests * bytes) throw new Error(`${name} failed:\n${stdout}`);
    return requests;
  };
}

/** Prints how fast the first contender is beside each of the others, and stops them all. Namesakes are averaged. */
export async function race(title, contenders, burst) {
  const entrants = [...new Set(contenders.map(({ name }) => name))];
  const costs = entrants.map(() => Array(ROUNDS).fill(0));
  for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
    for (const contender of contenders) {
      const copies = contenders.filter(({ name }) => name === contender.name).length;
      const spent = () => [contender.pid, ...(contender.helperPids ?? [])].reduce((sum, pid) => sum + cpuTime(pid), 0);
      const before = spent();
      const requests = await (contender.burst ?? burst)(contender);
      if (round >= 0) costs[entrants.indexOf(contender.name)][round] += (spent() - before) / requests / 1000 / copies;
    }
  }
  await Promise.all(contenders.map((contender) => contender.stop()));
  table(title, [
    ['contender', 'CPU µs each', `${contenders[0].name} is this much faster`, 'middle half of rounds'],
    ...entrants.map((name, index) => {
      const ratios = costs[index].map((cost, round) => cost / costs[0][round]);
      const spread = [0.25, 0.75].map((share) => quantile(ratios, share).toFixed(2)).join(' to ');
      return [
        name,
        median(costs[index]).toFixed(1),
        ...(index === 0 ? ['', ''] : [`${median(ratios).toFixed(2)}×`, spread]),
      ];
    }),
  ]);
}
