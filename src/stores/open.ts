import type { Clock } from '../base/clock.js';
import type { Log } from '../base/log.js';
import type { Config } from '../config/model.js';
import type { Backing, InstanceBacking } from './backing.js';
import { LocalBacking } from './local-backing.js';

/**
 * The backing that a config asks for, ready for use. ioredis is loaded only if it names a Redis.
 * @param own this instance's own counters, if they are not in this process
 * @throws Failure
 */
export async function openBacking(config: Config, clock: Clock, log: Log, own?: InstanceBacking): Promise<Backing> {
  const local = own ?? new LocalBacking(clock, log);
  await local.prepare(config);
  if (!config.redis) return local;
  const { RedisBacking } = await import('./redis/backing.js');
  const backing = new RedisBacking(config.redis, local, own ? config.workers : 1, clock, log);
  await backing.open();
  return backing;
}
