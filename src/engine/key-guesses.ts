import type { Clock } from '../util/time/clock.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { Recent } from '../util/collections/recent.js';
import { digest } from '../util/text.js';
import { HOUR } from '../util/units.js';
import { builtInLimit } from '../config/load/load.js';
import type { Config, Limit } from '../config/model.js';
import { Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import type { Routed } from '../keys/keys.js';
import type { Charges, LimitResolver } from './limit-resolver.js';

/** Each key that an address proves leaves a count here for a day, where every worker and gateway can see it. */
const PROOFS = builtInLimit('proved API keys', { algorithm: 'sliding_window', rate: '1000000/d', precision: '6h' });

/** The counter of an address's wrong keys, at any limit. */
export const wrongKeysOf = (ip: string): string => `wrong-keys:${ip}`;

/**
 * Stops an address from guessing API keys. Wrong keys are counted apart, at the route's limits and at
 * `auth.wrong_keys`. Past any of those, the address gets the same answer for a right key as for a wrong one,
 * unless it has lately proved that key.
 */
export class KeyGuesses {
  private readonly overall: Limit;
  /** Spares the store for keys that this process has seen proved in the last hour or two. */
  private readonly proved: Recent;

  constructor(
    { auth: { wrong_keys } }: Config,
    private readonly limitResolver: LimitResolver,
    former: KeyGuesses | undefined,
    private readonly clock: Clock,
  ) {
    this.overall = builtInLimit('wrong API keys', { rate: `${wrong_keys.count}/${wrong_keys.period}ms` });
    this.proved = former?.proved ?? new Recent(HOUR);
  }

  /** The bill that bars the address from trying `apiKey`, if there is one. A wrong key that may be tried is counted. */
  bar(store: Store, routed: Routed, apiKey: string, isRight: boolean): MaybePromise<Charges | undefined> {
    const pair = `${routed.ip} ${apiKey}`;
    if (isRight && this.proved.get(pair, this.clock.now())) return undefined;
    const charges = this.chargesFor(routed);
    const proof = new Charge(PROOFS, PROOFS.rule, digest(pair), 1);
    const accept = (): undefined => {
      if (!isRight) return;
      this.proved.set(pair, 1);
      void store.take([proof]);
    };
    return andThen(isRight ? store.peek(charges) : store.take(charges), (isAllowed) => {
      if (isAllowed || charges.some(({ isUnknown }) => isUnknown)) return accept();
      // A wrong key is looked up too, so that the time taken tells nothing.
      return andThen(store.peek([proof]), () =>
        isRight && !proof.isUnknown && proof.remaining < PROOFS.rule.capacity ? accept() : charges,
      );
    });
  }

  private chargesFor({ match: { route }, request, ip }: Routed): Charges {
    const countsFailures = (limit: Limit): boolean =>
      !limit.dry_run &&
      limit.algorithm !== 'concurrency' &&
      limit.count_status?.includes(401) !== false &&
      this.limitResolver.appliesTo(limit, request);
    const key = wrongKeysOf(ip);
    const charges = route.limits.filter(countsFailures).map((limit) => new Charge(limit, limit.rule, key, route.cost));
    return [...charges, new Charge(this.overall, this.overall.rule, key, 1)];
  }
}
