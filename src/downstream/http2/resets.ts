import { LRUCache } from 'lru-cache';
import { SECOND } from '../../util/units.js';

/** A browser resets what it was loading whenever it leaves a page, and one address may have many browsers. */
const ALLOWED = { burst: 500, perSecond: 100 };
/** An address that has stopped is let in again within this long. */
const LONGEST_DEBT = 10 * SECOND;
const MOST_ADDRESSES = 10_000;

const INTERVAL = SECOND / ALLOWED.perSecond;
const BURST = ALLOWED.burst * INTERVAL;

/**
 * Counts each address's reset streams, over all its connections. Opening a stream and resetting it costs the client next
 * to nothing, and frees its place for the next at once (CVE-2023-44487).
 */
export class ResetBudget {
  /** When each address's resets will have been paid for. */
  private readonly paidAt = new LRUCache<string, number>({ max: MOST_ADDRESSES });

  count(address: string, now: number): void {
    const paidAt = Math.max(now, this.paidAt.get(address) ?? now) + INTERVAL;
    this.paidAt.set(address, Math.min(paidAt, now + BURST + LONGEST_DEBT));
  }

  isSpent(address: string, now: number): boolean {
    return (this.paidAt.get(address) ?? now) > now + BURST;
  }
}
