import type { BucketRule } from '../../config/rules.js';
import type { Algorithm } from './algorithm.js';
import type { Charge } from '../charge.js';

/**
 * Token and leaky buckets: GCRA, kept as a level of tokens owed rather than as a time, so that a burst is
 * counted in whole numbers and a change of rate keeps its meaning. The level drains by one each interval.
 * Up to `capacity` it stands for tokens spent; above that, for requests that wait.
 */
export interface BucketState {
  level: number;
  at: number;
  /** The figures that `level` was counted under. */
  interval: number;
  capacity: number;
  /**
   * Turns that were cancelled while later ones waited, earliest first. They go unused, but free a place in the queue.
   */
  gaps: Gap[] | undefined;
  /** What was still spent under a slower rate when a faster one took over. It counts again if that rate comes back. */
  slower: { emptyAt: number; interval: number } | undefined;
}

interface Gap {
  turnAt: number;
  /** When the bucket would have been empty, had nobody come after. */
  emptyAt: number;
  cost: number;
}

/** A millionth of a token, which absorbs rounding. */
const DUST = 1e-6;

export const bucket: Algorithm<BucketRule, BucketState> = {
  fresh: () => ({ level: 0, at: 0, interval: 0, capacity: 0, gaps: undefined, slower: undefined }),

  assess(state, rule, charge, now) {
    const { interval } = rule;
    if (state.slower) recallSlower(state, state.slower, interval, now);
    const isSameRule = state.interval === interval && state.capacity === rule.capacity;
    const actualTime = isSameRule ? void drain(state, now) : convert(state, rule, now);
    // A cost above the capacity goes first and pays afterwards, which only a leaky bucket allows.
    const ahead = state.level + Math.min(charge.cost, rule.capacity) - rule.capacity;
    let untilPlace = (ahead - rule.queue) * interval;
    if (state.gaps) untilPlace = allowForGaps(untilPlace, state.gaps, interval, now);
    const untilFit = Math.max(untilPlace, ahead * interval - rule.maxWait);
    charge.fits = untilFit <= DUST * interval;
    if (charge.fits) charge.wait = ahead > DUST ? ahead * interval : 0;
    else charge.wait = actualTime ? actualTime(untilFit) : untilFit;
    report(state, charge);
  },

  spend(state, _rule, charge) {
    state.level += charge.cost;
    charge.mark = emptyAt(state);
    report(state, charge);
  },

  refund(state, rule, charge, now) {
    if (state.level === 0) return;
    drain(state, now);
    const { interval } = state;
    const isLastInLine = (time: number): boolean => emptyAt(state) - time < interval / 2;
    const turnAt = charge.paidAt + charge.wait;
    if (rule.queue > 0 && state.level > state.capacity + DUST && !isLastInLine(charge.mark)) {
      if (turnAt <= now) return;
      (state.gaps ??= []).splice(gapsBefore(state.gaps, turnAt), 0, {
        turnAt,
        emptyAt: charge.mark,
        cost: charge.cost,
      });
      return;
    }
    // Only the part that has not drained yet is refunded, or more than a burst could get through.
    const undrained = Math.max(0, (charge.mark - now) / interval);
    state.level = Math.max(0, state.level - (undrained > charge.cost - 0.001 ? charge.cost : undrained));
    while (state.gaps?.length && isLastInLine(state.gaps.at(-1)!.emptyAt)) {
      state.level = Math.max(0, state.level - state.gaps.pop()!.cost);
    }
  },

  freshAt: (state) => Math.max(emptyAt(state), state.slower?.emptyAt ?? 0),

  shifted: ({ slower, ...state }, offset) => ({
    ...state,
    at: state.at + offset,
    gaps: undefined,
    slower: slower && { ...slower, emptyAt: slower.emptyAt + offset },
  }),
};

function emptyAt({ at, level, interval }: BucketState): number {
  return at + level * interval;
}

function recallSlower(
  state: BucketState,
  slower: NonNullable<BucketState['slower']>,
  interval: number,
  now: number,
): void {
  const level = (slower.emptyAt - now) / slower.interval;
  if (level > 0 && interval < slower.interval) return;
  state.slower = undefined;
  if (level <= Math.max(0, emptyAt(state) - now) / state.interval) return;
  Object.assign(state, { level, at: now, interval: slower.interval, capacity: level, gaps: undefined });
}

function drain(state: BucketState, now: number): void {
  if (state.level > 0 && now > state.at) state.level = Math.max(0, state.level - (now - state.at) / state.interval);
  state.at = now;
  if (!state.gaps) return;
  state.gaps.splice(0, gapsBefore(state.gaps, now));
  if (state.gaps.length === 0) state.gaps = undefined;
}

/**
 * Reads a state that was written under other figures. Waiters keep their turns, and spent tokens stay spent until
 * the faster of the two rates has earned them back. So while two configs share a bucket, the looser one is the bound.
 * @returns how long it really takes to drain what would take a given time at the rule's own rate
 */
function convert(state: BucketState, rule: BucketRule, now: number): (time: number) => number {
  const { interval } = rule;
  if (interval < state.interval && emptyAt(state) > Math.max(now, state.slower?.emptyAt ?? 0)) {
    state.slower = { emptyAt: emptyAt(state), interval: state.interval };
  }
  const faster = state.level > 0 ? Math.min(state.interval, interval) : interval;
  const spent = Math.min(state.level, state.capacity);
  const lastTurnIn = state.level > 0 ? (state.level - spent) * state.interval - Math.max(0, now - state.at) : 0;
  const [waitingTime, drainingTime] = [Math.max(0, lastTurnIn), Math.max(0, -lastTurnIn)];
  const level = Math.max(0, spent - drainingTime / faster) + waitingTime / interval;
  Object.assign(state, { level, at: now, interval, capacity: rule.capacity, gaps: undefined });
  return (time) => (time <= waitingTime ? time : waitingTime + ((time - waitingTime) * faster) / interval);
}

function gapsBefore(gaps: readonly Gap[], time: number): number {
  const later = gaps.findIndex((gap) => gap.turnAt > time);
  return later < 0 ? gaps.length : later;
}

/** Each gap frees a place in the queue, until its own turn comes. */
function allowForGaps(untilPlace: number, gaps: readonly Gap[], interval: number, now: number): number {
  let until = gaps.reduce((time, gap) => time - gap.cost * interval, untilPlace);
  for (const gap of gaps) if (gap.turnAt <= now + until + DUST * interval) until += gap.cost * interval;
  return until;
}

function report(state: BucketState, charge: Charge): void {
  charge.remaining = Math.max(0, Math.floor(state.capacity - state.level + DUST));
  charge.resetIn = state.level * state.interval;
}
