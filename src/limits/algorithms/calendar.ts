import { createRequire } from 'node:module';
import type * as Luxon from 'luxon';
import type { QuotaRule } from '../../config/rules.js';

export interface Period {
  start: number;
  end: number;
  /** The end of the period after this one. */
  nextEnd: number;
}

let luxon: typeof Luxon | undefined;
const latest = new WeakMap<QuotaRule, Period>();

/** The calendar minute, hour, day, week or month that holds `wall`, in the rule's time zone. Weeks start on Monday. */
export function periodAt(rule: QuotaRule, wall: number): Period {
  let period = latest.get(rule);
  if (!period || wall < period.start || wall >= period.end) {
    const [start, end] = boundsOf(rule, wall);
    latest.set(rule, (period = { start, end, nextEnd: boundsOf(rule, end)[1] }));
  }
  return period;
}

function boundsOf({ unit, timezone }: QuotaRule, wall: number): [start: number, end: number] {
  // Only configs with a quota pay for loading it.
  luxon ??= createRequire(import.meta.url)('luxon') as typeof Luxon;
  const start = luxon.DateTime.fromMillis(wall, { zone: timezone }).startOf(unit);
  // Where clocks shift by half an hour, one step can land in the same hour again.
  for (let steps = 1; ; steps++) {
    const end = start
      .plus({ [unit]: steps })
      .startOf(unit)
      .toMillis();
    if (end > wall) return [Math.min(start.toMillis(), wall), end];
  }
}
