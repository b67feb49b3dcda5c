/** A request's level says how long it is expected to hold a slot: level n is up to 2ⁿ ms. */

export const TIMED_LEVELS = 16;
/** Work is slow beside work this many levels below it, which takes an eighth of the time or less. */
export const SLOW_GAP = 4;
/** For work that may take any time at all. It is slow beside every other. */
export const DOUBTFUL = TIMED_LEVELS - 1 + SLOW_GAP;
/** For a request that must not go for now, however many slots are free. */
export const SET_ASIDE = DOUBTFUL + 1;

export function levelOf(duration: number): number {
  return Math.min(32 - Math.clz32(Math.max(0, Math.min(duration, 2 ** 30) - 1)), TIMED_LEVELS - 1);
}

/** A set of levels is a number with a bit for each. */
export function upTo(level: number): number {
  return (1 << (level + 1)) - 1;
}

export function lowestOf(levels: number): number {
  return 31 - Math.clz32(levels & -levels);
}
