// Loaded into a gateway, this answers its lookups from the JSON file that HOSTS names: { name: { addresses, takes } }.
// Like libuv, it runs two lookups at once.
import dns from 'node:dns';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

const { lookup } = dns;
const waiting = [];
let running = 0;

async function answer(host, done) {
  const { addresses = [], takes = 0 } = JSON.parse(readFileSync(process.env.HOSTS, 'utf8'))[host] ?? {};
  running++;
  await sleep(takes);
  running--;
  waiting.shift()?.();
  const found = addresses.map((address) => ({ address, family: isIP(address) }));
  done(
    found.length > 0 ? null : Object.assign(new Error(`getaddrinfo ENOTFOUND ${host}`), { code: 'ENOTFOUND' }),
    found,
  );
}

dns.lookup = (host, options, done) => {
  if (!host.endsWith('.test')) lookup(host, options, done);
  else if (running < 2) answer(host, done);
  else waiting.push(() => answer(host, done));
};
