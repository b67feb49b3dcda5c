import type { Log } from '../../util/log.js';
import { mastersOf, type Client } from './client.js';

/** Watches for a `maxmemory-policy` under which a full Redis would drop counters without a word. */
export class EvictionWatch {
  /** Undefined if it is `noeviction`, or cannot be read. */
  policy: string | undefined;

  constructor(
    private readonly client: Client,
    private readonly log: Log,
  ) {}

  /** Never rejects. It asks INFO, since managed services forbid CONFIG. */
  async check(): Promise<void> {
    const reports = await Promise.all(mastersOf(this.client).map((node) => node.info('memory').catch(() => '')));
    const policies = reports.flatMap((report) => /^maxmemory_policy:([\w-]+)/m.exec(report)?.[1] ?? []);
    const policy = policies.find((name) => name !== 'noeviction');
    if (policies.length === 0 || policy === this.policy) return;
    this.policy = policy;
    if (!policy) return;
    this.log.warn(
      { policy },
      `Redis has maxmemory-policy ${policy}, so when it is full it drops counters, and spent quotas start afresh. ` +
        'Set it to noeviction.',
    );
  }
}
