import type { Overview } from '../../admin/api-types.js';
import { Failure, InputError, messageOf } from '../../util/errors.js';
import { SECOND } from '../../util/units.js';
import type { LoadedConfig } from '../../config/load/load.js';
import { bracketed } from '../../http/address.js';
import type { Balance } from '../../engine/balances.js';
import type { Explanation } from './explanation.js';

/** Adds what the running gateway knows, asking at the admin port that the config names. It charges nothing. */
export async function addLiveState(
  explanation: Explanation,
  { config: { admin }, version, source }: LoadedConfig,
): Promise<void> {
  if (!admin) throw new InputError('--live needs the admin port, which this config turns off');
  const { host = '0.0.0.0', port } = admin.address;
  const base = `http://${host === '0.0.0.0' || host === '::' ? '127.0.0.1' : bracketed(host)}:${port}`;
  const ask = async <Answer>(path: string): Promise<Answer> => {
    try {
      const headers = admin.token ? { authorization: `Bearer ${admin.token}` } : undefined;
      const reply = await fetch(base + path, { headers, signal: AbortSignal.timeout(5 * SECOND) });
      const body = (await reply.json()) as Answer & { error?: string };
      if (!reply.ok) throw new Error(body.error);
      return body;
    } catch (error) {
      throw new Failure(`cannot ask the gateway at ${base}: ${messageOf((error as Error).cause ?? error)}`);
    }
  };

  const { status, upstreams } = await ask<Overview>('/api/overview');
  if (status.config.version !== version) console.error(`warning: the gateway is running another version of ${source}`);
  const { limits, queue, upstream, client, cost } = explanation;
  if (queue) queue.now = upstreams.find(({ name }) => name === upstream!.name)?.queue;
  for (const limit of limits) {
    if (!limit.key) continue;
    const query = new URLSearchParams({
      limit: limit.name,
      key: limit.key,
      tier: client.tier ?? '',
      cost: String(cost),
    });
    [limit.balance] = (await ask<{ counters: Balance[] }>(`/api/counters?${query.toString()}`)).counters;
  }
  const waits = limits.flatMap(({ balance, dry_run }) => (balance && !balance.fits && !dry_run ? balance.wait_ms : []));
  if (waits.length === 0) return;
  const detail = `Too many requests; retry after ${Math.ceil(Math.max(...waits) / SECOND)}s.`;
  explanation.answer = { status: 429, code: 'rate_limited', detail };
}
