import { digest } from '../util/text.js';

/** How a counter's key is spelt. Keys show in logs, Redis and the admin API, so they are short and hold no secrets. */

const CONSUMER = 'consumer:';
const ADDRESS = 'ip:';
const WRONG_KEYS = 'wrong-keys:';
const TIER = '|tier:';
/** Short, and free of anything that means something in a key, a log line or Redis. */
const SHOWABLE = /^[\w@/.=+~-]{1,64}$/;

/** The value itself if it is fit for a key, and otherwise its digest. */
export function showable(value: string): string {
  return SHOWABLE.test(value) ? value : digest(value);
}

export function joinParts(key: string, part: string): string {
  return key === '' ? part : `${key}|${part}`;
}

export function consumerKey(consumer: string): string {
  return CONSUMER + showable(consumer);
}

export function consumerIn(key: string): string | undefined {
  return key.startsWith(CONSUMER) ? key.slice(CONSUMER.length) : undefined;
}

/** Stands in for a part that the request lacks. */
export function addressKey(ip: string): string {
  return ADDRESS + ip;
}

/** The counter of an address's wrong API keys. */
export function wrongKeysOf(ip: string): string {
  return WRONG_KEYS + ip;
}

/** The counter that is one tier's alone. */
export function withTier(key: string, tier: string): string {
  return key + TIER + tier;
}

export function splitTier(key: string): [key: string, tier: string | undefined] {
  const [own = '', tier] = key.split(TIER);
  return [own, tier];
}

/** Whether `text` is a key as Weir spells it, rather than a secret value that has yet to be digested. */
export function isSpeltAsKey(text: string): boolean {
  return ['#', ADDRESS, WRONG_KEYS].some((start) => text.startsWith(start));
}
