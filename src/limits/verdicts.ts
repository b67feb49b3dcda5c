import type { Charge } from './charge.js';

/** What the answers to a request's charges add up to. */

/** Whether `charge` is closer to refusing than `other`; of two that refuse, whether it does so for longer. */
export function isStricter(charge: Charge, other: Charge): boolean {
  if (charge.fits !== other.fits) return !charge.fits;
  if (!charge.fits) return charge.wait > other.wait;
  return charge.remaining === other.remaining ? charge.resetIn > other.resetIn : charge.remaining < other.remaining;
}

/** The charges that refuse a request, the longest wait first. The reply is based on the first. */
export function refusersOf<Each extends Charge>(charges: readonly Each[]): Each[] {
  const refusers = charges.filter(({ vetoes }) => vetoes);
  return refusers.length > 1 ? refusers.sort((a, b) => Number(isStricter(b, a)) - Number(isStricter(a, b))) : refusers;
}

/** How long an admitted request waits for its turn: the longest of its buckets' waits. */
export function waitOf(charges: readonly Charge[]): number {
  let wait = 0;
  for (const charge of charges) if (!charge.limit.dry_run) wait = Math.max(wait, charge.wait);
  return wait;
}

export type Effect = 'refused' | 'delayed' | 'wouldRefuse' | 'wouldDelay';

/**
 * What one limit did to a request, if anything.
 * @param isLimited whether some limit refused it. A dry run or a delay then makes no difference.
 */
export function effectOf({ limit, fits, wait, isUnknown }: Charge, isLimited: boolean): Effect | undefined {
  if (isUnknown || (fits && wait === 0)) return undefined;
  if (!fits && !limit.dry_run) return 'refused';
  if (isLimited) return undefined;
  return !fits ? 'wouldRefuse' : limit.dry_run ? 'wouldDelay' : 'delayed';
}
