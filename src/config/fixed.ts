import { isDeepStrictEqual } from 'node:util';
import type { Config, Listener } from './model.js';

/** The settings that need a restart, each with the value to compare across a reload. */
const FIXED: Record<string, (config: Config) => unknown> = {
  listen: ({ listen }) =>
    listen.map(({ address, tls, http2, proxy_protocol }) => [address, Boolean(tls), http2, proxy_protocol]),
  admin: ({ admin }) => admin && admin.address,
  workers: ({ workers }) => workers,
  redis: ({ redis }) => redis,
  state_dir: ({ state_dir }) => state_dir,
  'clients.max_connections': ({ clients }) => clients.max_connections,
  'clients.max_streams': ({ clients }) => clients.max_streams,
  'clients.max_header_size': ({ clients }) => clients.max_header_size,
  'clients.header_timeout': ({ clients }) => clients.header_timeout,
};

export function needingRestart(running: Config, next: Config): string[] {
  return Object.keys(FIXED).filter((name) => !isDeepStrictEqual(FIXED[name]!(running), FIXED[name]!(next)));
}

/** `next`, but with what only a restart can change left as it is running. */
export function withFixedSettings(running: Config, next: Config): Config {
  const renewed = (listener: Listener): Listener => {
    const { name, tls } = next.listen.find(({ address }) => isDeepStrictEqual(address, listener.address)) ?? listener;
    return { ...listener, name, tls: listener.tls && (tls ?? listener.tls) };
  };
  return {
    ...next,
    listen: needingRestart(running, next).includes('listen') ? running.listen.map(renewed) : next.listen,
    admin: running.admin && { ...(next.admin || running.admin), address: running.admin.address },
    workers: running.workers,
    redis: running.redis,
    state_dir: running.state_dir,
    clients: { ...running.clients, body_timeout: next.clients.body_timeout },
  };
}
