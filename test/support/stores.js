// Each kind of store on a virtual clock, as any number of instances would see it.
import { setImmediate as turn } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';
import { Channel } from '#weir/util/channel';
import { systemClock } from '#weir/util/time/clock';
import { silentLog } from '#weir/util/log';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { Charge } from '#weir/limits/charge';
import { LocalBackend } from '#weir/stores/local-backend';
import { LeasingStore } from '#weir/stores/leases';
import { MemoryStore } from '#weir/stores/memory/store';
import { PrimaryBackend } from '#weir/stores/primary/backend';
import { Ledgers } from '#weir/stores/primary/ledgers';
import { PrimaryStore, WorkerSession } from '#weir/stores/primary/worker-session';
import { createClient } from '#weir/stores/redis/client';
import { RedisCoordinator } from '#weir/stores/redis/coordinator';
import { RedisCounters } from '#weir/stores/redis/counters';
import { Link } from '#weir/stores/redis/link';
import { configOf } from './config.js';

export const EPOCH = Date.UTC(2027, 0, 4);

/** A clock whose two readings agree, as Redis's do. */
export function epochClock() {
  const clock = new VirtualClock();
  clock.advanceTo(EPOCH);
  return clock;
}

export const chargeOf = (limit, key = 'client', cost = 1) => new Charge(limit, limit.rule, key, cost);

export function inMemory(clock = epochClock()) {
  const store = new MemoryStore(clock);
  return { clock, instance: () => ({ store }), settle: async () => {} };
}

export function inPrimary(clock = epochClock(), processes = 2) {
  const { store, standby } = new LocalBackend(clock, silentLog);
  const primary = new PrimaryStore(store, standby, new Ledgers(clock));
  let count = 0;
  const instance = () => {
    const copying = (receiver) => (messages) => receiver().receive(deserialize(serialize(messages)));
    const owner = `worker-${++count}`;
    const session = new WorkerSession(primary, owner, (...news) => primarySide.tell('publish', ...news));
    const primarySide = new Channel(
      copying(() => workerSide),
      session,
    );
    const workerSide = new Channel(
      copying(() => primarySide),
      { publish: (...news) => backend.listeners.tell(...news) },
    );
    const backend = new PrimaryBackend(workerSide, owner, processes, clock);
    return {
      store: backend.store,
      remote: backend,
      coordinator: backend,
      die: () => (workerSide.close(), session.close()),
    };
  };
  const settle = async () => {
    for (let i = 0; i < 12; i++) await turn();
  };
  return { clock, instance, settle };
}

/** The scripts take their time from the first argument, where the deadline would be. */
const VIRTUAL_PRELUDE = 'local now, MARGIN = tonumber(ARGV[1]), 3600000\n';
let prefixes = 0;

export function inRedis(t, where, clock = epochClock()) {
  const { redis } = configOf({ redis: { ...where, prefix: `test-${process.pid}-${++prefixes}`, timeout: '30s' } });
  const links = [];
  const instance = async () => {
    const client = createClient(redis, VIRTUAL_PRELUDE);
    for (const script of ['chargesBuffer', 'allot', 'heartbeat']) {
      const run = client[script].bind(client);
      client[script] = (keys, ...args) => run(keys, ...args.with(keys, clock.now()));
    }
    const link = new Link(client, redis, 1, systemClock, silentLog);
    await link.open();
    links.push(link);
    const remote = new RedisCounters(link, clock);
    const coordinator = new RedisCoordinator(link, systemClock, silentLog);
    t.teardown(() => (coordinator.close(), link.close()));
    return { store: new LeasingStore(remote, clock), remote, coordinator, link };
  };
  const settle = async () => {
    await turn();
    await Promise.all(links.flatMap(({ client }) => (client.nodes?.('master') ?? [client]).map((node) => node.ping())));
  };
  return { clock, instance, settle };
}
