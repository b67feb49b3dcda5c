// A TCP relay on loopback that delays what passes, as a network would, and can go silent.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Passes each chunk on after its delay, in order. */
function forward(from, to, link, relay) {
  const queue = [];
  const flush = () => {
    while (queue[0]?.at <= performance.now() + 0.5) {
      const { chunk } = queue.shift();
      if (chunk) to.write(chunk);
      else to.destroy();
    }
    if (queue.length > 0) setTimeout(flush, queue[0].at - performance.now());
  };
  const pass = (chunk) => {
    if (link.isSilent || relay.isCut) return void (link.isSilent = true);
    const delay = typeof relay.delay === 'function' ? relay.delay(Math.random) : relay.delay;
    if (queue.push({ chunk, at: performance.now() + delay }) === 1) flush();
  };
  from
    .on('data', pass)
    .on('close', () => pass())
    .on('error', () => {});
}

/**
 * `delay` is the time each way, or a function that draws one; it can be changed later. While `isCut`, nothing passes,
 * and a connection that has lost anything stays silent for good. Each of `links` has what its client has `sent`.
 */
export async function startRelay(port, delay = 0) {
  const relay = { delay, isCut: false, links: [] };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port, host: '127.0.0.1', noDelay: true });
    const link = { near, far, sent: '', isSilent: false };
    relay.links.push(link);
    near.on('data', (chunk) => link.sent.length < 4096 && (link.sent += chunk.toString('latin1')));
    forward(near, far, link, relay);
    forward(far, near, link, relay);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const stop = () => {
    for (const { near, far } of relay.links) (near.destroy(), far.destroy());
    server.close();
  };
  const address = `127.0.0.1:${server.address().port}`;
  return Object.assign(relay, { port: server.address().port, address, url: `redis://${address}`, stop });
}
