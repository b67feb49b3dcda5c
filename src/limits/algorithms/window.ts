import type { WindowRule } from '../../config/rules.js';
import type { Algorithm } from './algorithm.js';

/**
 * A sliding window, as a log of what was spent when. Spending within one cell of `precision` shares an entry,
 * dated by its latest request, so the log errs only towards refusing and holds a bounded number of entries.
 */
export interface WindowState {
  /** time, cost, time, cost… oldest first, from `start` on. */
  log: number[];
  start: number;
  total: number;
  /** How long entries are kept, which after a change of config may be longer than the rule's window. */
  length: number;
  /** While a shorter rule spends, when the longer one's last entry expires; otherwise 0. */
  longerUntil: number;
}

export const window: Algorithm<WindowRule, WindowState> = {
  fresh: () => ({ log: [], start: 0, total: 0, length: 0, longerUntil: 0 }),

  assess(state, rule, charge, now) {
    forget(state, now);
    const { log } = state;
    const length = Math.min(state.length, rule.rate.period);
    let [first, total] = [state.start, state.total];
    for (; first < log.length && log[first]! + length <= now; first += 2) total -= log[first + 1]!;
    let excess = total + charge.cost - rule.capacity;
    charge.fits = excess <= 0;
    charge.wait = 0;
    for (let i = first; excess > 0 && i < log.length; i += 2) {
      excess -= log[i + 1]!;
      charge.wait = log[i]! + length - now;
    }
    charge.remaining = Math.max(0, rule.capacity - total);
    charge.resetIn = total > 0 ? log[log.length - 2]! + length - now : 0;
  },

  spend(state, rule, charge, paidAt) {
    if (state.length !== rule.rate.period) changeLength(state, rule.rate.period, paidAt);
    else state.longerUntil = 0;
    // A lease is counted at its end, as that is the latest that it can be spent.
    const now = paidAt + charge.hold;
    const { log } = state;
    const last = log.length - 2;
    if (last < state.start) {
      // A literal is allocated at its exact size, and most keys never have a second entry.
      state.log = [now, charge.cost];
      state.start = 0;
    } else if (shareCell(log[last]!, now, rule.precision)) {
      log[last] = Math.max(log[last]!, now);
      log[last + 1]! += charge.cost;
    } else {
      log.push(now, charge.cost);
    }
    state.total += charge.cost;
    charge.mark = now;
    charge.remaining = Math.max(0, charge.remaining - charge.cost);
    charge.resetIn = state.log.at(-2)! + rule.rate.period - now;
  },

  refund(state, _rule, charge, now) {
    if (charge.mark + state.length <= now) return;
    const { log } = state;
    let i = log.length;
    while (i > state.start && log[i - 2]! >= charge.mark) i -= 2;
    if (i === log.length) return;
    const returned = Math.min(charge.cost, log[i + 1]!);
    state.total -= returned;
    log[i + 1]! -= returned;
    if (log[i + 1] === 0) log.splice(i, 2);
  },

  freshAt: ({ log, start, length }) => (log.length > start ? log[log.length - 2]! + length : 0),

  shifted: ({ log, start, total, length, longerUntil }, offset) => ({
    log: log.slice(start).map((value, i) => (i % 2 === 0 ? value + offset : value)),
    start: 0,
    total,
    length,
    longerUntil: longerUntil && longerUntil + offset,
  }),
};

function shareCell(earlier: number, time: number, precision: number): boolean {
  return time <= earlier || (precision > 0 && Math.floor(earlier / precision) === Math.floor(time / precision));
}

function forget(state: WindowState, now: number): void {
  const { log } = state;
  while (state.start < log.length && log[state.start]! + state.length <= now) {
    state.total -= log[state.start + 1]!;
    state.start += 2;
  }
  if (state.start * 2 > log.length) {
    log.splice(0, state.start);
    state.start = 0;
  }
}

/** A shorter window keeps the longer one's count until that expires, in case its config comes back. */
function changeLength(state: WindowState, length: number, now: number): void {
  if (length < state.length && state.total > 0) state.longerUntil ||= window.freshAt(state);
  if (length > state.length || state.total === 0 || state.longerUntil <= now) {
    state.length = length;
    state.longerUntil = 0;
    return forget(state, now);
  }
  // What has left the shorter window becomes one entry, so the log stays as small as that window needs.
  const { log } = state;
  for (; state.start + 2 < log.length && log[state.start + 2]! + length <= now; state.start += 2) {
    log[state.start + 3]! += log[state.start + 1]!;
  }
}
