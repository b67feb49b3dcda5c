import { readFileSync } from 'node:fs';
import { Cluster, Redis, type RedisOptions } from 'ioredis';
import type { RedisConfig } from '../../config/model.js';
import { namedFor, nameNodes, sentinelTlsOptions } from './server-names.js';

type Script<Result> = (keyCount: number, ...args: (string | number | Buffer)[]) => Promise<Result>;

/** A connection with Weir's scripts as commands. */
export type Client = (Redis | Cluster) & {
  chargesBuffer: Script<Buffer>;
  allot: Script<string>;
  debts: Script<0>;
  heartbeat: Script<[processes: number, now: string, resets: string[]]>;
};

/** The version in every key. A change that an older Weir could not read needs a new one, and a migration. */
const KEY_VERSION = 'v1';
const RECONNECT_EVERY = 200;

const lua = (name: string): string => readFileSync(new URL(`lua/${name}.lua`, import.meta.url), 'utf8');

/** @param prelude in place of prelude.lua, for scripts to run on another clock than Redis's */
export function createClient(config: RedisConfig, prelude = lua('prelude')): Client {
  const client = connect(config);
  // With no `numberOfKeys`, the caller gives the count first.
  client.defineCommand('charges', { lua: prelude + lua('algorithms') + lua('charges') });
  client.defineCommand('debts', { lua: prelude + lua('algorithms') + lua('debts') });
  client.defineCommand('allot', { lua: prelude + lua('allot') });
  client.defineCommand('heartbeat', { lua: prelude + lua('heartbeat') });
  return client as Client;
}

export function keyPrefixOf({ prefix }: RedisConfig): string {
  return `${prefix}:${KEY_VERSION}:`;
}

export function mastersOf(client: Redis | Cluster): Redis[] {
  return client instanceof Cluster ? client.nodes('master') : [client];
}

export function databaseOf(client: Redis | Cluster): number {
  return client instanceof Cluster ? 0 : (client.options.db ?? 0);
}

/** When its own SELECT fails, ioredis goes on in database 0. So nothing is written before this has succeeded. */
export async function confirmDatabase(client: Redis | Cluster): Promise<void> {
  if (databaseOf(client) > 0) await client.select(databaseOf(client));
}

/** Whatever could send a command a second time is turned off, since that would charge twice. */
export function connect(config: RedisConfig, { enableReadyCheck = true } = {}): Redis | Cluster {
  const { url, cluster, sentinel, username, password, tls } = config;
  const address = url ? new URL(url) : undefined;
  const options = {
    username: username ?? (decodeURIComponent(address?.username ?? '') || undefined),
    password: password ?? (decodeURIComponent(address?.password ?? '') || undefined),
    tls: tls && namedFor(address?.hostname, tls),
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    connectTimeout: 2000,
    disconnectTimeout: 100,
  } satisfies RedisOptions;
  if (cluster) {
    const client = new Cluster(cluster, {
      redisOptions: options,
      enableOfflineQueue: false,
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      // Enough to follow a hash slot that has moved and is moving again. A call that names several of its keys fails soon.
      maxRedirections: 2,
      retryDelayOnTryAgain: 1,
      clusterRetryStrategy: () => RECONNECT_EVERY,
      // Certificates name hosts, so those must not be replaced by addresses.
      dnsLookup: (name, resolved) => resolved(null, name),
    });
    if (tls) nameNodes(client, tls);
    return client;
  }
  const single = { ...options, enableReadyCheck, enableOfflineQueue: false, retryStrategy: () => RECONNECT_EVERY };
  // ioredis would let even an empty password in the URL outrank the option.
  if (!sentinel) return new Redis(Object.assign(address!, { username: '', password: '' }).href, single);
  return new Redis({
    ...single,
    name: sentinel.name,
    sentinels: sentinel.nodes,
    sentinelPassword: sentinel.password,
    sentinelRetryStrategy: () => RECONNECT_EVERY,
    sentinelCommandTimeout: 1000,
    // Leaves a master as soon as the sentinels do, even though it still answers.
    failoverDetector: true,
    ...(tls && sentinelTlsOptions(tls)),
  });
}
