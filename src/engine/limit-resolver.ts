import type { Config, Limit, Route } from '../config/model.js';
import { Charge } from '../limits/charge.js';
import { compileCondition, type Test } from '../routing/conditions.js';
import { addressKey, keyOf, type Routed } from '../keys/keys.js';
import type { Request } from '../routing/request.js';
import type { Refusal } from './local-reply.js';

/** What one request owes, limit by limit. */
export type Charges = Charge<Limit>[];

/** Ends the key of a counter that is one tier's alone. */
export const TIER_MARK = '|tier:';

/** Works out which of a route's limits apply to a request, under which key and with which figures. */
export class LimitResolver {
  private readonly scopes = new Map<Limit, Test>();

  private readonly tokensNameTiers: boolean;

  constructor({ limits, auth }: Config) {
    this.tokensNameTiers = auth.jwt?.tier_claim !== undefined;
    for (const limit of limits) {
      if (!limit.when && !limit.unless) continue;
      const when = limit.when && compileCondition(limit.when);
      const unless = limit.unless && compileCondition(limit.unless);
      this.scopes.set(limit, (request) => (!when || when(request)) && !unless?.(request));
    }
  }

  /** The bill, or the limit that refuses the request for lacking its key. */
  charges(route: Route, routed: Routed): Charges | Limit {
    const charges: Charges = [];
    for (const limit of route.limits) {
      const charge = this.charge(limit, routed, route.cost);
      if (charge instanceof Charge) charges.push(charge);
      else if (charge === 'key missing' && limit.if_missing === 'refuse' && !limit.dry_run) return limit;
    }
    return charges;
  }

  appliesTo(limit: Limit, request: Request): boolean {
    return this.scopes.size === 0 || this.scopes.get(limit)?.(request) !== false;
  }

  /** The charge at one limit, or why there is none. */
  charge(limit: Limit, routed: Routed, cost: number): Charge<Limit> | 'out of scope' | 'unlimited' | 'key missing' {
    const { request } = routed;
    if (!this.appliesTo(limit, request)) return 'out of scope';
    const tier = request.identity?.tier;
    if (tier !== undefined && limit.tiers.get(tier) === 'unlimited') return 'unlimited';
    const key = failsAuth(routed) ? addressKey(limit.key, routed) : keyOf(limit.key, routed, limit.if_missing === 'ip');
    return key === undefined ? 'key missing' : this.chargeFor(limit, key, tier, cost)!;
  }

  /** Undefined if the tier is unlimited. */
  chargeFor(limit: Limit, key: string, tier: string | undefined, cost: number): Charge<Limit> | undefined {
    const rule = tier === undefined ? undefined : limit.tiers.get(tier);
    if (!rule) return new Charge(limit, limit.rule, key, cost);
    if (rule === 'unlimited') return undefined;
    // A bucket or window that went back and forth between two tiers' figures would forget what was spent.
    const hasOneTier =
      !this.tokensNameTiers && limit.key.some(({ source }) => source === 'client' || source === 'consumer');
    const isApart = !hasOneTier && (rule.kind === 'bucket' || rule.kind === 'window');
    return new Charge(limit, rule, isApart ? key + TIER_MARK + tier : key, cost);
  }
}

export function failsAuth({ match, request }: Routed): boolean {
  return match.route.auth === 'required' && !request.identity;
}

/** How long an admitted request waits for its turn: the longest of its buckets' waits. */
export function turnIn(charges: Charges): number {
  let wait = 0;
  for (const charge of charges) if (!charge.limit.dry_run) wait = Math.max(wait, charge.wait);
  return wait;
}

/** For a bill that was refused. The limit that refuses for longest speaks for all. */
export function refusalOf(charges: Charges): Refusal {
  const vetoes = charges.filter((charge) => charge.vetoes).sort((a, b) => b.wait - a.wait);
  const { wait, limit, isUnknown } = vetoes[0]!;
  if (isUnknown) return { code: 'limits_unavailable', retryIn: wait };
  return {
    code: 'rate_limited',
    policies: vetoes.map(({ limit }) => limit.name),
    retryIn: wait,
    custom: limit.refusal,
  };
}
