import { formatDuration, SECOND, unitOf, type Rate } from '../util/units.js';

export type Algorithm = 'token_bucket' | 'leaky_bucket' | 'sliding_window' | 'quota' | 'concurrency';

/** A limit's numbers, as written. */
export interface Figures {
  rate?: Rate;
  burst?: number;
  queue?: number;
  max_wait?: number;
  precision?: number;
  max?: number;
  timezone?: string;
}

export const FIGURES_OF: Record<Algorithm, (keyof Figures)[]> = {
  token_bucket: ['rate', 'burst', 'queue', 'max_wait'],
  leaky_bucket: ['rate', 'queue', 'max_wait'],
  sliding_window: ['rate', 'precision'],
  quota: ['rate', 'timezone'],
  concurrency: ['max'],
};

/** Both buckets. A leaky bucket is one whose `capacity` is 1. */
export interface BucketRule {
  kind: 'bucket';
  capacity: number;
  rate: Rate;
  /** The time that one token takes to come back. */
  interval: number;
  queue: number;
  maxWait: number;
}

export interface WindowRule {
  kind: 'window';
  capacity: number;
  rate: Rate;
  precision: number;
}

const CALENDAR_UNITS = ['minute', 'hour', 'day', 'week', 'month'] as const;

export interface QuotaRule {
  kind: 'quota';
  capacity: number;
  rate: Rate;
  unit: (typeof CALENDAR_UNITS)[number];
  timezone: string;
}

export interface ConcurrencyRule {
  kind: 'concurrency';
  capacity: number;
}

/** A limit's numbers, complete and checked. `capacity` is what a fresh key can spend at once. */
export type Rule = BucketRule | WindowRule | QuotaRule | ConcurrencyRule;

/** The most entries that one key's window may need. */
const MAX_WINDOW_ENTRIES = 100_000;

export function ruleFor(
  algorithm: Algorithm,
  figures: Figures,
  problem: (figure: keyof Figures, message: string) => void,
): Rule | undefined {
  const { rate, max } = figures;
  if (algorithm === 'concurrency') {
    return max ? { kind: 'concurrency', capacity: max } : void problem('max', 'is missing; give one such as max: 5');
  }
  if (!rate) return void problem('rate', 'is missing; give one such as rate: 10/s');

  if (algorithm === 'token_bucket' || algorithm === 'leaky_bucket') {
    const leaky = algorithm === 'leaky_bucket';
    return {
      kind: 'bucket',
      capacity: leaky ? 1 : (figures.burst ?? Math.max(1, Math.floor(rate.count))),
      rate,
      interval: rate.period / rate.count,
      queue: figures.queue ?? (leaky ? 100 : 0),
      maxWait: figures.max_wait ?? 10 * SECOND,
    };
  }
  if (!Number.isInteger(rate.count)) return void problem('rate', `${algorithm} needs a whole count, such as 1/2s`);

  if (algorithm === 'sliding_window') {
    const precision = figures.precision ?? rate.period / 100;
    if (precision > rate.period) return void problem('precision', 'cannot be longer than the window');
    if (Math.min(rate.count, rate.period / precision) > MAX_WINDOW_ENTRIES) {
      const least = formatDuration(Math.ceil(rate.period / MAX_WINDOW_ENTRIES));
      return void problem('precision', `would keep over 100,000 entries for each key; use at least ${least}`);
    }
    return { kind: 'window', capacity: rate.count, rate, precision };
  }
  const unit = CALENDAR_UNITS.find((name) => name === unitOf(rate.period));
  if (!unit) {
    return void problem('rate', 'a quota is per minute, hour, day, week or month; sliding_window takes any period');
  }
  return { kind: 'quota', capacity: rate.count, rate, unit, timezone: figures.timezone ?? 'UTC' };
}

const scaled = new WeakMap<Rule, Map<number, Rule>>();

/** The rule that admits `factor` times as much, in whole requests, and at least one at once. */
export function scaleRule(rule: Rule, factor: number): Rule {
  if (factor === 1) return rule;
  const known = scaled.get(rule) ?? new Map<number, Rule>();
  scaled.set(rule, known);
  if (!known.has(factor)) {
    const capacity = Math.max(Math.floor(rule.capacity * factor + 1e-6), 1);
    known.set(
      factor,
      rule.kind === 'bucket' ? { ...rule, capacity, interval: rule.interval / factor } : { ...rule, capacity },
    );
  }
  return known.get(factor)!;
}
