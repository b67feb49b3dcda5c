import { HeaderNames, removeHeaders, type RawHeaders } from '../../http/headers.js';
import { SECOND } from '../../util/units.js';
import type { Config } from '../../config/model.js';
import type { Charge } from '../../limits/charge.js';
import { isStricter } from '../../limits/verdicts.js';
import { wholeSeconds } from '../local-reply.js';
import type { Charges } from '../limit-resolver.js';

const LEGACY = new HeaderNames(['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset']);

/**
 * Tells the client of its allowance. Dry runs stay out of sight.
 * @param elapsed the time since the limits answered
 */
export function addLimitHeaders(
  headers: RawHeaders,
  charges: Charges,
  style: Config['rate_limit_headers'],
  elapsed: number,
): void {
  let closest: Charge | undefined;
  for (const charge of charges) if (isShown(charge) && (!closest || isStricter(charge, closest))) closest = charge;
  if (!closest || style === 'none') return;

  if (style !== 'ietf') {
    // Two values under one name would mean nothing to a client, so the upstream's own give way.
    for (let i = 0; i < headers.length; i += 2) {
      if (LEGACY.find(headers[i]!)) removeHeaders(headers, (name) => LEGACY.find(name) !== undefined);
    }
    headers.push('X-RateLimit-Limit', `${closest.rule.capacity}`);
    headers.push('X-RateLimit-Remaining', `${closest.remaining}`);
    headers.push('X-RateLimit-Reset', `${resetOf(closest, elapsed)}`);
  }
  if (style !== 'x-ratelimit') {
    const shown = charges.filter(isShown);
    headers.push('RateLimit-Policy', shown.map(policyOf).join(', '));
    headers.push('RateLimit', `${quoted(closest.limit.name)};r=${closest.remaining};t=${resetOf(closest, elapsed)}`);
  }
}

function isShown({ limit, isUnknown }: Charge): boolean {
  return !limit.dry_run && !isUnknown;
}

/** On a refusal it agrees with Retry-After; otherwise it is the time until the allowance is whole again. */
function resetOf(charge: Charge, elapsed: number): number {
  return charge.fits ? wholeSeconds(charge.resetIn - elapsed) : Math.max(1, wholeSeconds(charge.wait));
}

/** draft-ietf-httpapi-ratelimit-headers. A bucket's window is the time that it takes to fill. */
function policyOf({ limit, rule }: Charge): string {
  const start = `${quoted(limit.name)};q=`;
  if (rule.kind === 'concurrency') return `${start}${rule.capacity};qu="concurrent-requests"`;
  const window = rule.kind === 'bucket' ? rule.capacity * rule.interval : rule.rate.period;
  // The window is in whole seconds, so a shorter one is scaled up.
  if (window < SECOND) return `${start}${Math.floor((rule.capacity * SECOND) / window + 1e-6)};w=1`;
  return `${start}${rule.capacity};w=${wholeSeconds(window)}`;
}

/** An RFC 9651 string, which holds only printable ASCII. */
function quoted(name: string): string {
  return `"${name.replace(/[^ -~]+/g, encodeURIComponent).replace(/["\\]/g, '\\$&')}"`;
}
