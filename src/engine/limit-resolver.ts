import type { Config, Limit } from '../config/model.js';
import { Charge } from '../limits/charge.js';
import { compileCondition, type Test } from '../routing/conditions.js';
import { keyOf, keyOfAddress, lacksKey } from '../keys/keys.js';
import { has } from '../keys/sources.js';
import { withTier } from '../keys/syntax.js';
import { refusersOf } from '../limits/verdicts.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import type { Request } from '../routing/request.js';
import type { Problem } from './local-reply.js';

/** What one request owes, limit by limit. */
export type Charges = Charge<Limit>[];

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

  /** The request's charges, or the limit that refuses it for lacking its key. */
  resolve(routed: RoutedRequest): Charges | Limit {
    const { route } = routed;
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
  charge(
    limit: Limit,
    routed: RoutedRequest,
    cost: number,
  ): Charge<Limit> | 'out of scope' | 'unlimited' | 'key missing' {
    const { request } = routed;
    if (!this.appliesTo(limit, request)) return 'out of scope';
    const tier = request.identity?.tier;
    if (routed.failsAuth) return new Charge(limit, limit.rule, keyOfAddress(limit.key, request.ip), cost);
    const charge = this.chargeFor(limit, keyOf(limit.key, routed), tier, cost);
    if (!charge) return 'unlimited';
    return limit.if_missing !== 'ip' && lacksKey(limit.key, routed) ? 'key missing' : charge;
  }

  /** Undefined if the tier is unlimited. */
  chargeFor(limit: Limit, key: string, tier: string | undefined, cost: number): Charge<Limit> | undefined {
    const rule = tier === undefined ? undefined : limit.tiers.get(tier);
    if (tier === undefined || !rule) return new Charge(limit, limit.rule, key, cost);
    if (rule === 'unlimited') return undefined;
    // A bucket or window that went back and forth between two tiers' figures would forget what was spent.
    const hasOneTier = !this.tokensNameTiers && limit.key.some((part) => has(part, 'consumer'));
    const isApart = !hasOneTier && (rule.kind === 'bucket' || rule.kind === 'window');
    return new Charge(limit, rule, isApart ? withTier(key, tier) : key, cost);
  }
}

/** For a request whose client would be gone before its turn at a bucket. */
export function lateTurnOf(charges: Charges, wait: number): Problem {
  const { limit, key } = charges.find((charge) => charge.wait === wait) ?? charges[0]!;
  return { code: 'rate_limited', policies: [limit.name], key, retryIn: wait, custom: limit.refusal };
}

/** Undefined if no charge refuses. */
export function refusalOf(charges: Charges): Problem | undefined {
  const refusers = refusersOf(charges);
  const [first] = refusers;
  if (!first) return undefined;
  const { wait, limit, key, isUnknown } = first;
  if (isUnknown) return { code: 'limits_unavailable', retryIn: wait };
  const policies = refusers.map((charge) => charge.limit.name);
  return { code: 'rate_limited', policies, key, retryIn: wait, custom: limit.refusal };
}
