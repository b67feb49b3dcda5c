import { z } from 'zod';
import { listed } from '../../util/text.js';
import { limitCondition } from './conditions.js';
import { status } from './http.js';
import { key } from './keys.js';
import { choice, complain, count, duration, flag, named, rate, reject, scalar, section, some } from './parts.js';
import { refusal } from './refusal.js';
import { FIGURES_OF, ruleFor, type Algorithm, type Figures, type Rule } from '../rules.js';

const figures = {
  rate: rate.optional().describe('The count per period. Every algorithm but `concurrency` needs it.'),
  burst: count(1).optional().describe('`token_bucket`: how many pass at once. By default, the count in the rate.'),
  queue: count(0, 20_000)
    .optional()
    .describe('Buckets: how many more wait for their turn. By default 100 for `leaky_bucket`, 0 for `token_bucket`.'),
  max_wait: duration.optional().describe('Buckets: a request that would wait longer is refused. By default 10s.'),
  precision: duration
    .optional()
    .describe('`sliding_window`: the most by which a refusal outlasts the exact answer. By default 1% of the window.'),
  max: count(1).optional().describe("`concurrency`: how many of one key's requests may be in progress."),
};

const timezone = scalar({ title: 'time zone', type: 'string' }, (value) => {
  try {
    return new Intl.DateTimeFormat('en-US', { timeZone: value.trim() }).resolvedOptions().timeZone;
  } catch {
    return reject(`unknown time zone "${value}"; write it like Europe/Berlin or UTC`);
  }
});

const tierFigures = section('in a limit', figures).meta({
  id: 'Tier-figures',
  description:
    "A tier's own `rate`, `burst`, `queue`, `max_wait`, `precision` or `max`. What is left out comes from the limit, but a new `rate` resets `burst`.",
});

export const limit = section('in a limit', {
  algorithm: choice('token_bucket', 'leaky_bucket', 'sliding_window', 'quota', 'concurrency')
    .prefault('token_bucket')
    .describe('How requests are counted.'),
  ...figures,
  timezone: timezone.optional().describe('`quota`: whose calendar the periods follow. By default UTC.'),
  key: key.prefault('client').describe('What is counted apart.'),
  if_missing: choice('ip', 'skip', 'refuse')
    .prefault('ip')
    .describe('For a request that lacks the key: count it by address, let it pass uncounted, or answer 400.'),
  tiers: named(z.union([choice('unlimited'), tierFigures]))
    .optional()
    .describe("Other figures for a tier's consumers."),
  when: limitCondition.optional().describe('The limit applies only to these requests.'),
  unless: limitCondition.optional().describe('The limit does not apply to these requests.'),
  dry_run: flag.prefault(false).describe('Count, log and report what the limit would do, and change nothing.'),
  count_status: some(status).optional().describe('Charge first, then refund unless the reply has one of these.'),
  refusal: refusal.optional().describe('Overrides parts of the 429.'),
  max_keys: count(1, 100_000_000).prefault(1_000_000).describe('The most keys that one process keeps in memory.'),
  scope: choice('fleet', 'instance')
    .prefault('fleet')
    .describe('With `redis`, whether the fleet counts together or each instance apart.'),
  lease: flag.prefault(true).describe('With `redis` or `workers`, serve busy keys from leases and remember refusals.'),
  shards: count(1, 64).prefault(1).describe('With `redis`, spread each key over this many Redis keys.'),
})
  .transform(({ tiers, ...settings }, context) => {
    const build = (own: Figures, inherited: Figures, path: string[]): Rule | undefined => {
      const problem = (name: string, message: string): void => complain(context, [...path, name], message);
      rejectStrayFigures(settings.algorithm, own, problem);
      const rule = ruleFor(settings.algorithm, { ...inherited, ...own }, problem);
      const obstacle = rule && settings.shards > 1 && obstacleToSharding(rule, settings.shards);
      if (obstacle) complain(context, ['shards'], obstacle);
      return rule;
    };
    const rule = build(settings, {}, []);
    if (!rule) return z.NEVER;
    const tierRules = new Map<string, Rule | 'unlimited'>();
    for (const [tier, own] of tiers ?? []) {
      const inherited = own !== 'unlimited' && own.rate ? { ...settings, burst: undefined } : settings;
      tierRules.set(tier, own === 'unlimited' ? own : (build(own, inherited, ['tiers', tier]) ?? rule));
    }
    return { ...settings, rule, tiers: tierRules };
  })
  .meta({ id: 'Limit', description: 'How much one client may send. Its refusal is 429.' });

function obstacleToSharding(rule: Rule, shards: number): string | undefined {
  if (rule.kind === 'concurrency' || (rule.kind === 'bucket' && rule.queue > 0)) {
    return 'only a sliding_window, a quota or a token_bucket with no queue can be sharded';
  }
  return rule.capacity < shards ? `a limit that holds ${rule.capacity} cannot be split ${shards} ways` : undefined;
}

function rejectStrayFigures(algorithm: Algorithm, own: Figures, problem: (name: string, text: string) => void): void {
  for (const name of [...Object.keys(figures), 'timezone'] as (keyof Figures)[]) {
    if (own[name] === undefined || FIGURES_OF[algorithm].includes(name)) continue;
    const users = (Object.keys(FIGURES_OF) as Algorithm[]).filter((other) => FIGURES_OF[other].includes(name));
    problem(name, `${algorithm} has no ${name}; it goes with algorithm: ${listed(users, 'or')}`);
  }
}

export type LimitSettings = z.output<typeof limit>;
