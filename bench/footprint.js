// Memory and start-up. Usage: npm run bench:footprint [-- SCENARIO…]
import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { weirWith } from './lib/contenders.js';
import { machine, memory } from './lib/processes.js';
import { chosen, median, table } from './lib/report.js';

const MEGABYTE = Buffer.alloc(2 ** 20);
const twoGigabytes = () => Readable.from(Array(2048).fill(MEGABYTE));

/** Takes about 200 MB a second, which is slower than Weir can give. Resolves to the megabytes read. */
async function readSlowly(stream) {
  let bytes = 0;
  for await (const chunk of stream) if ((bytes += chunk.length) % 2 ** 21 < chunk.length) await sleep(8);
  return bytes / 2 ** 20;
}

const service = createServer(async (req, res) => {
  if (req.url === '/download') await pipeline(twoGigabytes(), res);
  else res.end(String(await readSlowly(req)));
}).listen(0, '127.0.0.1');
await once(service, 'listening');
const upstream = `http://127.0.0.1:${service.address().port}`;
const startWeir = (routes = [{ upstream, limits: { rate: '1000000/s' } }]) => weirWith({ routes }, {});

/** The most memory that `work` adds to a gateway that has served one request. */
async function addedBy(work) {
  const weir = await startWeir();
  await fetch(`http://127.0.0.1:${weir.port}/`);
  await sleep(1000);
  const before = memory(weir.pid);
  let most = before;
  const watch = setInterval(() => (most = Math.max(most, memory(weir.pid))), 20);
  await work(weir.port);
  clearInterval(watch);
  await weir.stop();
  return most - before;
}

const transfer = (path, body) => async (port) => {
  const pending = request({ port, host: '127.0.0.1', path, method: 'POST' });
  const [[res]] = await Promise.all([once(pending, 'response'), pipeline(body(), pending)]);
  const moved = path === '/download' ? await readSlowly(res) : Number(await res.toArray());
  if (moved !== 2048) throw new Error(`${moved} MB arrived`);
};

async function holdIdleConnections(port) {
  const ask = (socket) => (socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n'), once(socket, 'data'));
  const sockets = [];
  while (sockets.length < 5000) {
    const batch = Array.from({ length: 100 }, () => connect(port, '127.0.0.1'));
    await Promise.all(batch.map(ask));
    sockets.push(...batch);
  }
  await sleep(10_000);
  for (const socket of sockets) {
    if (socket.destroyed || !String(await ask(socket)).startsWith('HTTP/1.1 200'))
      throw new Error('A connection was lost');
    socket.destroy();
  }
}

async function timeToStart(routes) {
  const runs = [];
  for (let run = 0; run < 5; run++) {
    const weir = await startWeir(routes);
    await sleep(300);
    const size = memory(weir.pid);
    await fetch(`http://127.0.0.1:${weir.port}/service/1`);
    await fetch(`http://127.0.0.1:${weir.admin}/metrics`);
    runs.push({ took: weir.took, size, used: memory(weir.pid) });
    await weir.stop();
  }
  const [took, size, used] = ['took', 'size', 'used'].map((figure) =>
    Math.round(median(runs.map((run) => run[figure]))),
  );
  return `${took} ms; ${size} MB idle, and ${used} MB after a request and a scrape`;
}

const adds = async (work) => `adds ${Math.round(await addedBy(work))} MB`;
const manyRoutes = Array.from({ length: 10_000 }, (_, i) => ({
  path: `/service/${i}`,
  upstream,
  limits: [{ rate: '100/s' }],
}));
const scenarios = {
  start: ['Start with one route', () => timeToStart()],
  routes: ['Start with 10,000 routes, each with its own limit', () => timeToStart(manyRoutes)],
  upload: ['A 2 GB upload to a slow reader', () => adds(transfer('/upload', twoGigabytes))],
  download: ['A 2 GB download to a slow reader', () => adds(transfer('/download', () => Readable.from([])))],
  idle: ['5,000 connections, idle for 10 s and then all used', () => adds(holdIdleConnections)],
};

const rows = [];
for (const [, [title, measure]] of chosen(scenarios)) rows.push([title, await measure()]);
table(machine(), [['work', 'result'], ...rows]);
process.exit();
