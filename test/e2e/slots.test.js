// What takes a slot, and for how long: streams, clients that leave, a route's cap, and workers' connections.
import { Agent } from 'node:http';
import t from 'tap';
import { heldService, rawClient, service, statusesOf, until } from '../support/sockets.js';
import { proxyTo, startWeir } from '../support/weir.js';

const GET = 'GET / HTTP/1.1\r\nHost: a\r\n\r\n';
const patient = (protect) => ({ protect: { max_wait: '1min', ...protect } });

t.test('an event stream that answers a POST keeps its slot', async (t) => {
  const open = [];
  const upstream = await service(t, (req, res) => {
    open.push(res.writeHead(200, { 'Content-Type': 'text/event-stream' }));
    res.write('data: a\n\n');
  });
  const weir = await proxyTo(t, upstream.url, { upstream: patient({ concurrency: 2 }) });
  const replies = Array.from({ length: 8 }, () => weir.send('/chat', { method: 'POST', body: '{}' }));
  await weir.reaches('queue_length', 6);
  t.equal(await until(() => open.length >= 2 && open.length), 2);
  await until(() => (open.splice(0).forEach((res) => res.end()), upstream.seen.length === 8));
  for (const res of open) res.end();
  t.same(new Set((await Promise.all(replies)).map(({ status }) => status)), new Set([200]));
});

t.test('a route with stream: true takes no slot, has no read timeout, and buffers nothing', async (t) => {
  const upstream = await heldService(t);
  let heads = 0;
  upstream.server.on('request', () => heads++);
  const weir = await startWeir(t, {
    upstreams: { service: { url: upstream.url, timeout: { read: '50ms' }, ...patient({ concurrency: 1 }) } },
    routes: [{ upstream: 'service' }, { upstream: 'service', path: '/poll', stream: true }],
  });
  const page = weir.send();
  await until(() => upstream.held.length === 1);
  const polls = Array.from({ length: 8 }, () => weir.send('/poll'));
  await until(() => upstream.held.length === 9);
  t.equal(await weir.metric('slots_in_use'), 1);
  for (const res of upstream.held.slice(1)) res.write('part ');
  const upload = rawClient(
    t,
    weir.port,
    'POST /poll HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n',
  );
  t.ok(await until(() => heads === 10));
  upload.socket.destroy();
  await new Promise((resolve) => setTimeout(resolve, 200));
  upstream.release();
  t.equal((await page).status, 200);
  t.same(new Set((await Promise.all(polls)).map(({ text }) => text)), new Set(['part ok']));
  t.ok(await weir.settles());
});

t.test('a client that hangs up and resends gets no more into the service', async (t) => {
  const cases = {
    'a concurrency limit': [{ route: { limits: { algorithm: 'concurrency', max: 2 } } }, false],
    'a concurrency limit, head early': [{ route: { limits: { algorithm: 'concurrency', max: 2 } } }, true],
    'protect, head early': [{ upstream: { protect: { concurrency: 2, queue: 0, fair_by: 'global' } } }, true],
  };
  for (const [name, [config, isHeadEarly]] of Object.entries(cases)) {
    const working = [];
    const upstream = await service(t, (req, res) => working.push(res) && isHeadEarly && res.write('started'));
    const weir = await proxyTo(t, upstream.url, config);
    for (let n = 1; n <= 6; n++) {
      const client = rawClient(t, weir.port, GET);
      await until(() => client.text || (!isHeadEarly && working.length === n));
      client.socket.destroy();
      await until(() => weir.log.length === n);
    }
    t.equal(working.length, 2, name);
    for (const res of working) res.end();
    t.ok(await weir.settles());
  }
});

for (const workers of [1, 2]) {
  t.test(`with ${workers} worker(s), max_slots caps a route, and the rest of it queue`, async (t) => {
    const held = [];
    const upstream = await service(t, (req, res) => (req.url === '/export' ? held.push(res) : res.end()));
    const weir = await startWeir(t, {
      workers,
      upstreams: { service: { url: upstream.url, ...patient({ concurrency: 8 }) } },
      routes: [{ upstream: 'service' }, { upstream: 'service', path: '/export', max_slots: 2 }],
    });
    const replies = Array.from({ length: 10 }, (_, n) => weir.send('/export', { from: 2 + n }));
    await weir.reaches('queue_length', 8);
    t.equal((await weir.send()).status, 200);
    let most = 0;
    await until(() => {
      most = Math.max(most, held.length);
      if (held.length >= 2 || upstream.seen.length > 9) held.pop()?.end();
      return weir.log.length === 11;
    });
    t.equal(most, 2);
    t.same(new Set((await Promise.all(replies)).map(({ status }) => status)), new Set([200]));
    t.ok(await weir.logged(({ waited_for }) => waited_for === 'max_slots'));
    t.ok(await weir.settles());
  });
}

t.test('workers together keep no more connections than there are slots', async (t) => {
  const upstream = await service(t, (req, res) => setTimeout(() => res.end(), 5));
  const weir = await proxyTo(t, upstream.url, { workers: 2, upstream: patient({ concurrency: 8 }) });
  const agent = new Agent({ keepAlive: true });
  t.teardown(() => agent.destroy());
  for (let round = 0; round < 20; round++) {
    const options = { agent: round % 2 ? agent : false };
    await Promise.all(Array.from({ length: 24 }, (_, n) => weir.send('/', { from: 2 + n, ...options })));
    // Well within the time for which an idle connection is kept, so only giving a slot back can have closed one.
    await new Promise((resolve) => setTimeout(resolve, 20));
    const { accepted } = upstream;
    await until(() => upstream.sockets.size <= 8);
    t.equal(upstream.accepted, accepted);
  }
  t.ok(upstream.accepted < 240, `${upstream.accepted} connections carried 480 requests`);
});

t.test('an endpoint that asks for a pause gets one, alone, and the log says so', async (t) => {
  const upstream = await service(t, (req, res) =>
    res.writeHead(req.url.startsWith('/report') ? 503 : 200, { 'Retry-After': '120' }).end(),
  );
  const weir = await proxyTo(t, upstream.url, { upstream: { protect: { concurrency: 8, max_wait: '2s' } } });
  await statusesOf(3, (n) => weir.send(`/report/${['alpha', 'beta', 'gamma'][n]}`));
  t.match(await weir.send('/report/delta'), { status: 503, json: { code: 'upstream_paused' } });
  t.equal((await weir.send('/article/delta')).status, 200);
  t.ok(await weir.event(/paused for 2min for the kind of request/));
  t.ok(await weir.logged(({ waited_for, standing }) => waited_for === 'pause' && standing === 'regular'));
  t.equal(await weir.metric('queue_requests_total', 'standing="regular"', 'waited_for="pause"', 'result="refused"'), 1);
});
