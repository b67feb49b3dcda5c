import type { Clock } from '../util/time/clock.js';
import type { Log } from '../util/log.js';
import type { Config } from '../config/model.js';
import type { Backing, InstanceBacking } from './backend.js';
import { LocalBacking } from './local-backend.js';

/**
 * The backing that a config asks for, ready for use. ioredis is loaded only if it names a Redis.
 * @param own this instance's own counters, if they are not in this process
 * @throws Failure
 */
export async function openBacking(config: Config, clock: Clock, log: Log, own?: InstanceBacking): Promise<Backing> {
  const local = own ?? new LocalBacking(clock, log);
  await local.prepare(config);
  if (!config.redis) return local;
  const { RedisBacking } = await import('./redis/backend.js');
  const backing = new RedisBacking(config.redis, local, own ? config.workers : 1, clock, log);
  await backing.open();
  return backing;
}
