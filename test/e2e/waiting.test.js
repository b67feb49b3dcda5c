// What happens around a request that waits: retries, reloads, pauses, and clients that leave.
import { randomBytes } from 'node:crypto';
import t from 'tap';
import { heldService, rawClient, service, statusesOf, until } from '../support/sockets.js';
import { proxyTo, startWeir } from '../support/weir.js';

t.test('a retry has what is left of max_wait, and its wait is logged as waiting', async (t) => {
  const upstream = await service(t, (req, res) => (upstream.seen.length < 3 ? req.socket.destroy() : res.end()));
  const hasty = await proxyTo(t, upstream.url, { upstream: { protect: { rate: '1/h', max_wait: '200ms' } } });
  t.equal((await hasty.send()).status, 502);
  t.match(await hasty.logged(() => true), { error: /a retry could not start in time/ });

  const patient = await proxyTo(t, upstream.url, { upstream: { protect: { rate: '1/s', max_wait: '1min' } } });
  t.equal((await patient.send()).status, 200);
  const { queued_ms, upstream_ms, duration_ms } = await patient.logged(() => true);
  t.ok(queued_ms > 0 && queued_ms + upstream_ms <= duration_ms + 1, `${queued_ms} + ${upstream_ms} of ${duration_ms}`);
});

t.test('a queued upload whose client has left is never sent, however large', async (t) => {
  const upstream = await heldService(t);
  let heads = 0;
  upstream.server.on('request', () => heads++);
  const weir = await proxyTo(t, upstream.url, { upstream: { protect: { concurrency: 1, max_wait: '1min' } } });
  const first = weir.send();
  await until(() => heads === 1);
  for (const size of [1_200_000, 8_000_000]) {
    const { socket } = rawClient(t, weir.port, `POST / HTTP/1.1\r\nHost: a\r\nContent-Length: ${size}\r\n\r\n`);
    socket.write(Buffer.alloc(size));
    await weir.reaches('queue_length', 1);
    socket.end();
    await weir.reaches('queue_length', 0);
  }
  upstream.release();
  t.equal((await first).status, 200);
  t.ok(await weir.settles());
  t.equal(heads, 1);
});

for (const workers of [1, 2]) {
  t.test(
    `with ${workers} worker(s), the slots hold through a rename, and through protect going off and on`,
    async (t) => {
      const upstream = await heldService(t);
      const protect = { concurrency: 4, max_wait: '1min' };
      const configOf = (name, protect) => ({
        workers,
        upstreams: { [name]: { url: upstream.url, protect } },
        routes: [{ upstream: name }],
      });
      const weir = await startWeir(t, configOf('before', protect));
      const replies = [];
      const sendFour = () => [1, 2, 3, 4].map(() => replies.push(weir.send('/', { from: 2 + replies.length })));
      const releaseAll = () => until(async () => (upstream.release(), (await weir.metric('queue_length')) === 0));
      sendFour();
      await until(() => upstream.held.length === 4);
      sendFour();
      await weir.reaches('queue_length', 4);
      await weir.reload(configOf('after', protect));
      sendFour();
      await weir.reaches('queue_length', 8);
      t.equal(upstream.held.length, 4, 'renamed');

      await weir.reload(configOf('after'));
      await weir.reload(configOf('after', protect));
      const inService = upstream.held.length;
      sendFour();
      await until(async () => (await weir.metric('queue_length')) + upstream.held.length === 16);
      t.same([inService, upstream.held.length], [4, 4], 'off and on again');
      await releaseAll();
      await until(() => (upstream.release(), upstream.seen.length === 16));
      upstream.release();
      t.same(new Set((await Promise.all(replies)).map(({ status }) => status)), new Set([200]));

      await weir.reload(configOf('after'));
      sendFour();
      await until(() => upstream.held.length === 4);
      await weir.reload(configOf('after', protect));
      sendFour();
      await weir.reaches('queue_length', 4);
      t.equal(upstream.held.length, 4, 'requests from before it was turned on take slots');
      await until(() => (upstream.release(), upstream.seen.length === 24));
      upstream.release();
      await Promise.all(replies);
      t.ok(await weir.settles());
    },
  );
}

t.test('the probe after a pause goes to the target that paused, which then serves again', async (t) => {
  const busy = await service(t, (req, res) =>
    res.writeHead(busy.seen.length <= 3 ? 503 : 200, { 'Retry-After': '1' }).end(),
  );
  const sound = await service(t);
  const weir = await proxyTo(t, [busy.url, sound.url], { upstream: { protect: { concurrency: 2 } } });
  await statusesOf(6, () => weir.send());
  t.ok(await until(async () => (await weir.send(), busy.seen.length >= 6)));
  t.equal(await weir.metric('target_paused', busy.url), 0);
});

t.test('an upload that was read ahead while it waited arrives whole', async (t) => {
  const upstream = await heldService(t);
  const weir = await proxyTo(t, upstream.url, {
    upstream: { protect: { concurrency: 1, max_wait: '1min', spool: 0 } },
  });
  const body = randomBytes(20_000_000);
  const replies = [weir.send()];
  await until(() => upstream.held.length === 1);
  replies.push(weir.send('/', { method: 'POST', body }));
  await until(async () => (await weir.metric('buffered_bytes')) > 16_000_000);
  await until(() => (upstream.release(), upstream.seen.length === 2));
  upstream.release();
  await Promise.all(replies);
  t.ok(upstream.seen[1].body.equals(body));
  t.ok(await weir.settles());
});
