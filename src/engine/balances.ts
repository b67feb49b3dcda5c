import { Failure, messageOf } from '../util/errors.js';
import type { Charge } from '../limits/charge.js';
import { splitTier } from '../keys/syntax.js';
import type { Engine } from './engine.js';

/** Asks after one key's counter at one limit. */
export interface Inquiry {
  limit: string;
  key: string;
  tier?: string;
  cost?: number;
}

export interface Balance {
  limit: string;
  key: string;
  capacity: number;
  remaining: number;
  /** Whether a request would be admitted, and if so after what wait; if not, the time until one would be. */
  fits: boolean;
  wait_ms: number;
  reset_ms: number;
}

/** Reads counters, after clearing them if `reset`, and charges nothing. Unknown and unlimited ones are left out. */
export function inquire(
  { compiled, store }: Engine,
  inquiries: readonly Inquiry[],
  reset: boolean,
): Promise<Balance[]> {
  const limits = new Map(compiled.config.limits.map((limit) => [limit.name, limit]));
  const charges = inquiries.flatMap(({ limit: name, key, tier, cost = 1 }) => {
    const limit = limits.get(name);
    const [own, marked] = splitTier(key);
    return (limit && compiled.limitResolver.chargeFor(limit, own, marked ?? tier, cost)) ?? [];
  });
  const balanceOf = async (charge: Charge): Promise<Balance> => {
    const { limit, rule, key } = charge;
    // A concurrency count is never reset: those requests are still running.
    await store.inspect(charge, reset && rule.kind !== 'concurrency').catch((error) => {
      throw new Failure(`the counters cannot be reached: ${messageOf(error)}`);
    });
    const { remaining, fits, wait, resetIn } = charge;
    return {
      limit: limit.name,
      key,
      capacity: rule.capacity,
      remaining,
      fits,
      wait_ms: Math.ceil(wait),
      reset_ms: Math.ceil(resetIn),
    };
  };
  return Promise.all(charges.map(balanceOf));
}
