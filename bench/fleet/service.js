// A service for each time in the arguments. A message is answered with what each has seen since the last.
import { once } from 'node:events';
import { createServer } from 'node:http';

const services = process.argv.slice(2).map((time) => {
  const state = { inService: 0, most: 0, arrivals: [] };
  const server = createServer((req, res) => {
    state.most = Math.max(state.most, ++state.inService);
    state.arrivals.push(performance.timeOrigin + performance.now());
    setTimeout(() => (state.inService--, res.end()), Number(time));
  });
  return { state, server: server.listen(0, '127.0.0.1') };
});
await Promise.all(services.map(({ server }) => once(server, 'listening')));
process.send(services.map(({ server }) => server.address().port));
process.on('message', () => {
  process.send(services.map(({ state }) => ({ most: state.most, arrivals: state.arrivals.splice(0) })));
  for (const { state } of services) state.most = 0;
});
process.on('disconnect', () => process.exit());
