import type { Clock } from '../util/time/clock.js';
import type { Log } from '../util/log.js';
import type { Config } from '../config/model.js';
import type { StateBackend, InstanceBackend } from './backend.js';
import { LocalBackend } from './local-backend.js';

/**
 * Opens the backend that a config asks for. ioredis is loaded only if the config names a Redis.
 * @param own this instance's own counters, if they exist already or are in another process
 * @throws Failure
 */
export async function openBackend(
  config: Config,
  clock: Clock,
  log: Log,
  own?: InstanceBackend,
): Promise<StateBackend> {
  const local = own ?? new LocalBackend(clock, log);
  await local.prepare(config);
  if (!config.redis) return local;
  const { RedisBackend } = await import('./redis/backend.js');
  const backend = new RedisBackend(config.redis, local, own ? config.workers : 1, clock, log);
  await backend.open();
  return backend;
}
