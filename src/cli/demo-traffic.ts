import { MINUTE, SECOND } from '../util/units.js';

export const TRAFFIC_TIME = 10 * MINUTE;

interface Crowd {
  /** Addresses that are set aside for examples (RFC 5737). */
  network: string;
  clients: number;
  /** For each client, at that many seconds in. */
  perSecond: (seconds: number) => number;
  method?: string;
  path: string;
}

const during = (from: number, to: number, rate: number) => (seconds: number) =>
  seconds % 60 >= from && seconds % 60 < to ? rate : 0;

const CROWDS: Crowd[] = [
  { network: '192.0.2', clients: 12, perSecond: () => 1, path: '/hello' },
  { network: '198.51.100', clients: 1, perSecond: during(8, 30, 120), path: '/search' },
  { network: '203.0.113', clients: 6, perSecond: during(22, 45, 8), path: '/export' },
  { network: '198.18.0', clients: 1, perSecond: () => 0.7, method: 'POST', path: '/login' },
];

/** Polite clients all the time; and each minute a flood, then a batch job that is more than the service can take. */
export function playTraffic(url: string): void {
  const started = performance.now();
  const tick = 10;
  const timer = setInterval(() => {
    const elapsed = performance.now() - started;
    if (elapsed > TRAFFIC_TIME) return clearInterval(timer);
    for (const { network, clients, perSecond, method, path } of CROWDS) {
      for (let n = 1; n <= clients; n++) {
        if (Math.random() >= (perSecond(elapsed / SECOND) * tick) / SECOND) continue;
        const headers = { 'X-Forwarded-For': `${network}.${n}` };
        fetch(url + path, { method, headers })
          .then((reply) => reply.arrayBuffer())
          .catch(() => {});
      }
    }
  }, tick);
}
