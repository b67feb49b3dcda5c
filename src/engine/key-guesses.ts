import type { Clock } from '../util/time/clock.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { Recent } from '../util/collections/recent.js';
import { digest } from '../util/text.js';
import { HOUR } from '../util/units.js';
import { builtInLimit } from '../config/load/load.js';
import type { Config, Limit } from '../config/model.js';
import { Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import { wrongKeysOf } from '../keys/syntax.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import type { Charges, LimitResolver } from './limit-resolver.js';

/** Records for a day that an address has used a valid key, where every worker and gateway can see it. */
const VALID_USES = builtInLimit('proved API keys', { algorithm: 'sliding_window', rate: '1000000/d', precision: '6h' });

/** Wrong keys that use up one of this many smallest limits on routes that require auth block an address everywhere. */
const STRICTEST = 4;

/**
 * Stops an address from guessing API keys. Wrong keys are counted apart, at the route's limits and at
 * `auth.wrong_keys`. Past any of those, the address gets the same answer for a right key as for a wrong one,
 * unless it has lately proved that key.
 */
export class KeyGuesses {
  private readonly overall: Limit;
  private readonly strictest: Limit[];
  /** Spares the store for keys that this process has seen proved in the last hour or two. */
  private readonly proved: Recent;

  constructor(
    { auth: { wrong_keys }, routes }: Config,
    private readonly limitResolver: LimitResolver,
    former: KeyGuesses | undefined,
    private readonly clock: Clock,
  ) {
    this.overall = builtInLimit('wrong API keys', { rate: `${wrong_keys.count}/${wrong_keys.period}ms` });
    const guarding = new Set(
      routes.flatMap(({ auth, limits }) => (auth === 'required' ? limits.filter(countsFailures) : [])),
    );
    this.strictest = [...guarding].sort((a, b) => a.rule.capacity - b.rule.capacity).slice(0, STRICTEST);
    this.proved = former?.proved ?? new Recent(HOUR);
  }

  /** The charges that bar the address from trying `apiKey`, if any do. A wrong key that may be tried is counted. */
  check(store: Store, routed: RoutedRequest, apiKey: string, isRight: boolean): MaybePromise<Charges | undefined> {
    const pair = `${routed.request.ip} ${apiKey}`;
    if (isRight && this.proved.get(pair, this.clock.now())) return undefined;
    const use = new Charge(VALID_USES, VALID_USES.rule, digest(pair), 1);
    const accept = (): undefined => {
      if (!isRight) return;
      this.proved.set(pair, 1);
      // Without the record, the address only loses its exemption.
      void Promise.resolve(store.take([use])).catch(() => {});
    };
    return andThen(this.attempt(store, routed, isRight), (refused) => {
      if (!refused || refused.some(({ isUnknown }) => isUnknown)) return accept();
      // A wrong key is looked up too, so that the time taken tells nothing.
      return andThen(store.peek([use]), () =>
        isRight && !use.isUnknown && use.remaining < VALID_USES.rule.capacity ? accept() : refused,
      );
    });
  }

  /** The charges that refuse one more wrong key, if any do. */
  private attempt(
    store: Store,
    { route, request }: RoutedRequest,
    isRight: boolean,
  ): MaybePromise<Charges | undefined> {
    const charge = (limit: Limit, cost: number): Charge<Limit> =>
      new Charge(limit, limit.rule, wrongKeysOf(request.ip), cost);
    const own = route.limits.filter((limit) => countsFailures(limit) && this.limitResolver.appliesTo(limit, request));
    const here = [...own.map((limit) => charge(limit, route.cost)), charge(this.overall, 1)];
    const elsewhere = this.strictest.filter((limit) => !own.includes(limit)).map((limit) => charge(limit, 1));
    return andThen(elsewhere.length === 0 || store.peek(elsewhere), (isAllowed) =>
      isAllowed
        ? andThen(isRight ? store.peek(here) : store.take(here), (fits) => (fits ? undefined : here))
        : elsewhere,
    );
  }
}

function countsFailures({ dry_run, algorithm, count_status }: Limit): boolean {
  return !dry_run && algorithm !== 'concurrency' && count_status?.includes(401) !== false;
}
