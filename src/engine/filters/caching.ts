import { addVary, removeHeaders, type RawHeaders } from '../../http/headers.js';
import type { Config } from '../../config/model.js';

/** What a cache in front of Weir must be told, so that it never gives one client's reply to another. */

/** Cache-Control and the headers that outrank it in some cache, such as CDN-Cache-Control (RFC 9213). */
export function controlsCaching(lowerName: string): boolean {
  return /^(.*cache-control|(surrogate|edge)-control|(x-accel-)?expires)$/.test(lowerName);
}

/** For Weir's own refusals and errors, which are about one client or one moment. */
export function forbidCaching(headers: RawHeaders): void {
  for (let i = 0; i < headers.length; i += 2) {
    // Every such name ends in one of these letters, and a flood of refusals is spared the regex.
    if ('lLsS'.includes(headers[i]!.at(-1)!)) removeHeaders(headers, controlsCaching);
  }
  headers.push('Cache-Control', 'no-store');
}

/** The upstream may not know which header proved the consumer, so it cannot say this itself. */
export function varyByCredential(headers: RawHeaders, { auth: { api_key, jwt }, consumers }: Config): void {
  if (jwt) addVary(headers, 'Authorization');
  if (consumers.size === 0 || api_key.source === 'query') return;
  addVary(headers, api_key.source === 'cookie' ? 'Cookie' : api_key.written.slice('header.'.length));
}
