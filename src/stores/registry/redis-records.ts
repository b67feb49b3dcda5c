import { once } from 'node:events';
import type { Cluster, Redis } from 'ioredis';
import { DAY, SECOND } from '../../util/units.js';
import type { RedisConfig } from '../../config/model.js';
import { confirmDatabase, connect, keyPrefixOf } from '../redis/client.js';
import type { Records } from './records.js';

/** Longer than any quota's period. Running gateways renew it. */
const KEEP_FOR = 62 * DAY;

/**
 * A fleet's records of its limits and upstreams. Each use opens its own connection, since uses are rare and the primary
 * process has no other connection to Redis.
 */
export class RedisRecords {
  private readonly key: string;

  constructor(private readonly config: RedisConfig) {
    this.key = `${keyPrefixOf(config)}limits`;
  }

  /** Undefined if Redis has none. Rejects if it cannot be reached. */
  read(): Promise<Records | undefined> {
    return this.connected(async (client) => {
      const [text] = await Promise.all([client.get(this.key), client.pexpire(this.key, KEEP_FOR)]);
      return text ? (JSON.parse(text) as Records) : undefined;
    });
  }

  async write(records: Records): Promise<void> {
    await this.connected((client) => client.set(this.key, JSON.stringify(records), 'PX', KEEP_FOR));
  }

  /** The fleet's secret, which is `own` if it had none. */
  agreeOnSecret(own: string): Promise<string> {
    const key = `${keyPrefixOf(this.config)}secret`;
    return this.connected(async (client) => {
      await client.set(key, own, 'PX', KEEP_FOR, 'NX');
      const [secret] = await Promise.all([client.get(key), client.pexpire(key, KEEP_FOR)]);
      return secret ?? own;
    });
  }

  private async connected<Result>(use: (client: Redis | Cluster) => Promise<Result>): Promise<Result> {
    // The check needs INFO, and where an ACL forbids that, ioredis prints a line for each connection.
    const client = connect(this.config, { enableReadyCheck: false }).on('error', () => {});
    // Disconnecting rejects whatever is still awaited.
    const timeout = Math.max(SECOND, this.config.timeout);
    const timer = setTimeout(() => client.disconnect(), timeout);
    try {
      await once(client, 'ready', { signal: AbortSignal.timeout(timeout) });
      await confirmDatabase(client);
      return await use(client);
    } finally {
      clearTimeout(timer);
      client.disconnect();
    }
  }
}
