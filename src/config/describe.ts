import { listed } from '../util/text.js';
import { formatDuration, formatRate } from '../util/units.js';
import type { Answer, Limit, Route, Upstream } from './model.js';
import type { Rule } from './rules.js';
import type { KeyPart } from '../keys/sources.js';
import { isCapped, MAX_SLOTS, type TargetSettings } from './schema/targets.js';
import { spellTemplate } from './schema/templates.js';

/** The config in plain words, for `weir check` and `weir explain`. */

const number = (value: number): string => value.toLocaleString('en-US');

export function describeRule(rule: Rule): string {
  switch (rule.kind) {
    case 'bucket': {
      const pace = `${number(rule.capacity)} at once, then ${formatRate(rule.rate)}`;
      if (rule.queue === 0) return pace;
      return `${pace}, with up to ${number(rule.queue)} waiting at most ${formatDuration(rule.maxWait)}`;
    }
    case 'window':
      return `at most ${number(rule.capacity)} in any ${formatDuration(rule.rate.period)}`;
    case 'quota':
      return `${number(rule.capacity)} each calendar ${rule.unit} (${rule.timezone})`;
    case 'concurrency':
      return `${number(rule.capacity)} in progress at a time`;
  }
}

function describeKey(key: readonly KeyPart[]): string {
  const parts = key.filter(({ source }) => source !== 'global').map(({ written }) => written);
  return parts.length === 0 ? 'for everyone together' : `per ${listed(parts, 'and')}`;
}

export function describeLimit(limit: Limit): string {
  const notes = [`${describeRule(limit.rule)}, ${describeKey(limit.key)}`];
  for (const [tier, rule] of limit.tiers) notes.push(`${tier}: ${rule === 'unlimited' ? rule : describeRule(rule)}`);
  if (limit.count_status) notes.push(`counts only ${listed(limit.count_status.map(String), 'and')} replies`);
  const tested = (clauses: object[]): string => listed([...new Set(clauses.flatMap(Object.keys))], 'and');
  if (limit.when) notes.push(`only for some requests, by ${tested(limit.when)}`);
  if (limit.unless) notes.push(`some requests are exempt, by ${tested(limit.unless)}`);
  if (limit.dry_run) notes.push('dry run, so nothing is refused');
  return notes.join('; ');
}

export function describeTarget({ url, weight, backup, concurrency }: TargetSettings): string {
  const notes = [
    weight !== 1 && `weight ${weight}`,
    backup && 'backup',
    concurrency && `${number(concurrency)} at a time`,
  ];
  return notes.some(Boolean) ? `${url} [${notes.filter(Boolean).join(', ')}]` : url;
}

export function describeAnswer({ status, headers }: Answer): string {
  const location = headers.get('Location');
  return location ? `${status ?? '301 or 308'}, to ${spellTemplate(location)}` : String(status);
}

export function describeProtection({ protect, url }: Upstream, maxWait: number): string | undefined {
  if (!protect) return undefined;
  const { rate, burst = 1, concurrency, queue, fair_by } = protect;
  const bounds: string[] = [];
  if (rate)
    bounds.push(burst > 1 ? `${number(burst)} at once, then ${formatRate(rate)}` : `${formatRate(rate)}, evenly`);
  if (url.some(isCapped)) bounds.push("as many as its targets' own caps allow");
  if (concurrency && (concurrency.min < MAX_SLOTS || !url.some(isCapped))) {
    const { min, max } = concurrency;
    bounds.push(min === max ? `${number(max)} at a time` : `as many at a time as it copes with (${min} to ${max})`);
  }
  if (queue === 0) return `${bounds.join(', and ')}; the rest are refused`;
  const order = fair_by.every(({ source }) => source === 'global') ? 'in order' : `shared ${describeKey(fair_by)}`;
  return `${bounds.join(', and ')}; up to ${number(queue)} wait at most ${formatDuration(maxWait)}, ${order}${protect.waiting_room ? ', with a waiting room' : ''}`;
}

/** How a route differs from others of its protected upstream, if it does. */
export function describeSlots({ stream, max_slots, upstream }: Route): string | undefined {
  const protect = upstream?.protect;
  const takesNone = stream && protect?.concurrency && !protect.hold_streams;
  const notes = [takesNone && 'takes no slot', max_slots && `has at most ${number(max_slots)} in progress`];
  return notes.filter(Boolean).join(', and ') || undefined;
}

export function describeMatch({ methods, host, pattern, when }: Route): string {
  const path =
    pattern.kind === 'regex'
      ? `paths matching ${pattern.regex.source}`
      : `${pattern.path}${pattern.kind === 'path' ? ' and below' : ' exactly'}`;
  return [
    methods && listed(methods, 'or'),
    path,
    host && `on ${listed(host, 'or')}`,
    when && 'when its condition holds',
  ]
    .filter(Boolean)
    .join(' ');
}
