import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { randomFrom } from '../../test/support/random.js';
import { costOf, WORKERS } from './scenarios.js';

export const TRANSFER = Buffer.alloc(800 * 1024);

/** Has a fixed number of workers and an unbounded backlog, and never cancels. A worker also does the I/O. */
export function startService(slowness) {
  const random = randomFrom(1);
  const backlog = [];
  const state = { held: 0, most: 0, jobs: [] };
  let busy = 0;
  const work = async () => {
    for (busy++; backlog.length > 0; state.held--) {
      const { req, res, closed } = backlog.shift();
      const job = { from: performance.now(), to: Infinity };
      state.jobs.push(job);
      if (req.method === 'POST') await Promise.race([once(req.resume(), 'end').catch(() => {}), closed]);
      await sleep(Math.min((20 + 40 * random()) * slowness * costOf(req.url), 1e6));
      res.end(req.method === 'POST' ? TRANSFER : 'ok');
      if (req.method === 'POST') await closed;
      job.to = performance.now();
    }
    busy--;
  };
  const server = createServer({ keepAliveTimeout: 60_000 }, (req, res) => {
    state.most = Math.max(state.most, ++state.held);
    backlog.push({ req, res, closed: new Promise((resolve) => res.on('close', resolve)) });
    if (busy < WORKERS) void work();
  });
  return { state, server: server.listen(0, '127.0.0.1') };
}
