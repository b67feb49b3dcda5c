import type { QuotaRule } from '../../config/rules.js';
import type { Algorithm } from './algorithm.js';
import { periodAt, type Period } from './calendar.js';

/**
 * A count for each calendar period. Alone among the algorithms, it runs on the wall clock. When the config's period
 * or the system's date changes, the former count is kept beside the new one, and is there if they change back.
 */
export type QuotaState = QuotaCount[];

export interface QuotaCount {
  used: number;
  resetsAt: number;
  /** When it last rose. */
  spentAt: number;
}

const MAX_COUNTS = 4;

export const quota: Algorithm<QuotaRule, QuotaState> = {
  fresh: () => [],

  assess(counts, rule, charge, wall) {
    const period = periodAt(rule, wall);
    const used = usedIn(period, counts, wall);
    charge.fits = used + charge.cost <= rule.capacity;
    charge.resetIn = period.end - wall;
    charge.wait = charge.fits ? 0 : charge.resetIn;
    charge.remaining = Math.max(0, rule.capacity - used);
  },

  spend(counts, rule, charge, wall) {
    const period = periodAt(rule, wall);
    if (counts[0]?.resetsAt !== period.end) moveToFront(period, counts, wall);
    for (const count of counts) {
      if (count !== counts[0] && !isRunning(count, period, wall)) continue;
      count.used += charge.cost;
      count.spentAt = wall;
    }
    charge.remaining -= charge.cost;
    charge.mark = period.end;
  },

  refund(counts, rule, charge, wall) {
    if (charge.mark <= wall || !counts.some(({ resetsAt }) => resetsAt === charge.mark)) return;
    const period = periodAt(rule, wall);
    for (const count of counts) {
      if (isRunning(count, period, wall)) count.used = Math.max(0, count.used - charge.cost);
    }
  },

  freshAt: (counts) => counts.reduce((time, { used, resetsAt }) => Math.max(time, used > 0 ? resetsAt : 0), 0),
};

/** Whether `count` is still in force: it has not expired, and was not written while the date was set ahead. */
function isRunning({ resetsAt, spentAt }: QuotaCount, period: Period, wall: number): boolean {
  return resetsAt > wall && spentAt < period.end;
}

/** The period's own count; failing that, any other that may have been spent within it. */
function usedIn({ start, end, nextEnd }: Period, counts: QuotaState, wall: number): number {
  let carried = 0;
  for (const { used, resetsAt, spentAt } of counts) {
    if (resetsAt === end) return used;
    if (resetsAt > wall && spentAt >= start && spentAt < nextEnd) carried = Math.max(carried, used);
  }
  return carried;
}

/** Puts the period's count first. The latest expired count stays too, since the date may only be ahead for a moment. */
function moveToFront(period: Period, counts: QuotaState, wall: number): void {
  const own = { used: usedIn(period, counts, wall), resetsAt: period.end, spentAt: wall };
  const others = counts.filter(({ resetsAt }) => resetsAt !== period.end).sort((a, b) => b.resetsAt - a.resetsAt);
  const running = others.filter(({ resetsAt }) => resetsAt > wall).length;
  counts.splice(0, counts.length, own, ...others.slice(0, Math.min(running + 1, MAX_COUNTS - 1)));
}
