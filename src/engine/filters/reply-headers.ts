import type { Config } from '../../config/model.js';
import type { RawHeaders } from '../../http/headers.js';
import type { RoutedRequest } from '../../routing/routed-request.js';
import type { Charges } from '../limit-resolver.js';
import type { Problem } from '../local-reply.js';
import { forbidCaching, varyByCredential } from './caching.js';
import { addCorsHeaders } from './cors.js';
import { applyEdits } from './header-edits.js';
import { addLimitHeaders } from './limit-headers.js';

/** Runs the filters on a reply's headers. Caching comes last, since a route's own headers must not overrule it. */
export function addReplyHeaders(
  headers: RawHeaders,
  config: Config,
  routed: RoutedRequest | undefined,
  charges: Charges,
  waited: number,
  problem: Problem | undefined,
): void {
  if (charges.length > 0) addLimitHeaders(headers, charges, config.rate_limit_headers, waited);
  // After a crash, the route's filters may be what throws.
  if (routed && problem?.code !== 'internal_error') {
    if (routed.route.cors) addCorsHeaders(headers, routed.route.cors, routed.request);
    applyEdits(headers, routed.route.response_headers, routed);
  }
  if (problem) forbidCaching(headers);
  else if (routed?.route.isPersonal) varyByCredential(headers, config);
}
