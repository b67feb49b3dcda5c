import { SECOND } from '../../util/units.js';

/** Whoever stops asking is forgiven within this long. */
export const FORGIVEN_IN = 5 * SECOND;

/**
 * GCRA's arithmetic, with a bound on the debt: when all that has been asked will have been paid for. Whoever is more
 * than `burst` from that time asks too much.
 */
export function afterAsking(dueAt: number, cost: number, burst: number, now: number, times = 1): number {
  return Math.min(Math.max(dueAt, now) + times * cost, now + burst + Math.max(FORGIVEN_IN, cost));
}
