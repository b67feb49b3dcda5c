import { digest } from '../util/text.js';
import type { Config, Limit } from '../config/model.js';
import { redactedConfig } from '../config/redact.js';
import { unknownWord } from '../config/diagnostics/diagnostics.js';
import type { Inquiry } from '../engine/balances.js';
import { IpAddress } from '../http/address.js';
import { keyOfAddress } from '../keys/keys.js';
import { has } from '../keys/sources.js';
import { consumerIn, consumerKey, isSpeltAsKey, wrongKeysOf } from '../keys/syntax.js';
import type { Supervisor } from '../runtime/supervisor.js';
import type { Overview } from './api-types.js';
import { Rejection } from './access.js';
import { configView, limitsOf, statusOf, upstreamsOf } from './views.js';

type Endpoint = (supervisor: Supervisor, query: URLSearchParams) => unknown;

const counters =
  (reset: boolean): Endpoint =>
  async ({ runner, running: { config } }, query) => {
    const inquiries = inquiriesOf(query, config);
    const ip = reset && IpAddress.parse(query.get('ip') ?? '')?.key(config.ipv6_prefix);
    // An address that is reset may also try API keys again.
    const wrongKeys = ip && config.consumers.size > 0 ? wrongKeysOf(ip) : undefined;
    const limits = wrongKeys ? config.limits.filter(({ name }) => name === (query.get('limit') ?? name)) : [];
    const balances = await runner.inquire(
      [...inquiries, ...limits.map(({ name }) => ({ limit: name, key: wrongKeys! }))],
      reset,
    );
    return { counters: balances.filter(({ key }) => key !== wrongKeys) };
  };

/** By path, then by method. Each gives the JSON to answer with. */
export const API: Record<string, Record<string, Endpoint>> = {
  '/api/status': { GET: async (supervisor) => statusOf(await supervisor.snapshot(), supervisor.isReady) },
  '/api/upstreams': { GET: async (supervisor) => ({ upstreams: upstreamsOf(await supervisor.snapshot()) }) },
  '/api/limits': {
    GET: async (supervisor) => ({ limits: limitsOf(await supervisor.snapshot(), supervisor.running.config) }),
  },
  '/api/overview': {
    GET: async (supervisor): Promise<Overview> => {
      const snapshot = await supervisor.snapshot();
      const limits = limitsOf(snapshot, supervisor.running.config, true);
      return { status: statusOf(snapshot, supervisor.isReady), upstreams: upstreamsOf(snapshot), limits };
    },
  },
  '/api/config': { GET: ({ running }) => ({ version: running.version, config: redactedConfig(running) }) },
  '/api/counters': { GET: counters(false), DELETE: counters(true) },
  '/api/reload': {
    POST: async (supervisor) => {
      const config = configView(await supervisor.reload('the admin API'));
      if (config.error) throw new Rejection(422, config.error);
      return { config };
    },
  },
};

/** A header's, query's or cookie's value may be given as it is, in place of its digest. */
function asCounted(key: string, { key: [part, more] }: Limit): string {
  const isDigested = part && !more && has(part, 'field');
  return isDigested && !isSpeltAsKey(key) ? digest(key) : key;
}

/** `limit` with `key` names one counter. `ip` or `consumer` names a client's counters, at one limit or at all. */
function inquiriesOf(query: URLSearchParams, config: Config): Inquiry[] {
  const [name, key, ip] = [query.get('limit'), query.get('key'), query.get('ip')];
  const consumer = query.get('consumer') ?? consumerIn(key ?? '');
  const limits = config.limits.filter((limit) => name === null || limit.name === name);
  if (name !== null && limits.length === 0)
    throw new Rejection(
      404,
      unknownWord(
        'limit',
        name,
        config.limits.map((limit) => limit.name),
      ),
    );

  const tier = query.get('tier') ?? config.consumers.get(consumer ?? '')?.tier;
  if (tier && !config.tiers.has(tier)) throw new Rejection(404, unknownWord('tier', tier, [...config.tiers.keys()]));
  const cost = Number(query.get('cost') ?? 1);
  if (!Number.isSafeInteger(cost) || cost < 1) throw new Rejection(400, 'cost must be a whole number above zero.');
  if (name !== null && key) return [{ limit: name, key: asCounted(key, limits[0]!), tier, cost }];

  const address = IpAddress.parse(ip ?? '')?.key(config.ipv6_prefix);
  if (!address && !consumer)
    throw new Rejection(
      400,
      'Give ip=ADDRESS, consumer=NAME, or limit=NAME with key=KEY. In a URL, a # is written %23.',
    );
  return limits.flatMap((limit) => {
    const [part, more] = limit.key;
    if (!part || more || (has(part, 'common') && has(part, 'always'))) return [];
    // An address has a counter at any other limit, since a request that lacks the key is counted by its address.
    const key = address ? keyOfAddress(limit.key, address) : consumer && has(part, 'consumer') && consumerKey(consumer);
    return key ? { limit: limit.name, key, tier, cost } : [];
  });
}
