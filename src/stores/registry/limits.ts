import { digest } from '../../util/text.js';
import { MINUTE } from '../../util/units.js';
import type { Config, Limit, Route } from '../../config/model.js';
import type { Rule } from '../../config/rules.js';

/** What is remembered of a limit, to know it again in an edited config. */
export interface LimitRecord {
  /** The id that follows from the config alone: a name, or for a limit inside a route, a digest. */
  written: string;
  /** The id that its counters are under. */
  id: string;
  name: string;
  isInline: boolean;
  /** Whether the latest config has it. The others are kept for a rollback. */
  isCurrent: boolean;
  /** A limit whose algorithm or key differs counts something else. */
  algorithm: Rule['kind'];
  key: string;
  /** What else decides where its counters are. */
  layout: Record<string, string | number>;
  period: number;
  figures: string;
  /** Digests of its routes' names; of their hosts and paths; and of their paths alone. */
  routes: [names: string, places: string, paths: string];
}

/** Records of former configs that are kept. */
const MAX_HISTORY = 1000;

/** Whether its counters take long enough to refill that starting them afresh would matter. */
export function isLasting({ rule }: Limit): boolean {
  if (rule.kind === 'concurrency') return false;
  return Math.max(rule.rate.period, rule.kind === 'bucket' ? rule.capacity * rule.interval : 0) >= MINUTE;
}

export function recordsOf(limits: readonly Limit[], { routes, redis, ipv6_prefix }: Config): LimitRecord[] {
  const users = new Map(limits.map((limit) => [limit, [] as Route[]]));
  for (const route of routes) for (const limit of route.limits) users.get(limit)?.push(route);
  const pathOf = ({ pattern }: Route): string => (pattern.kind === 'regex' ? pattern.regex.source : pattern.path);
  return limits.map((limit) => {
    const { id, name, origin, rule, key, shards, scope } = limit;
    const clue = (of: (route: Route) => string): string =>
      digest(users.get(limit)!.map(of).sort().join('\n')).slice(1, 9);
    const isShared = redis !== undefined && scope === 'fleet';
    return {
      written: id,
      id,
      name,
      isInline: origin[0] !== 'limits',
      isCurrent: true,
      algorithm: rule.kind,
      key: key.map((part) => `${part.source}.${part.name}`).join(),
      layout: { store: isShared ? 'Redis' : 'memory', shards: isShared ? shards : 1, ipv6_prefix },
      period: rule.kind === 'concurrency' ? 0 : rule.rate.period,
      figures: rule.kind === 'concurrency' ? `${rule.capacity}` : `${rule.capacity} ${rule.rate.count}`,
      routes: [clue((route) => route.name), clue((route) => `${route.host?.join()} ${pathOf(route)}`), clue(pathOf)],
    };
  });
}

type Clue = (record: LimitRecord) => string;

/** Signs that two records are one limit, the surest first. */
const CLUES: Clue[] = [
  ...[
    ({ period, figures }: LimitRecord): string => `${period} ${figures}`,
    ({ period }: LimitRecord): string => `${period}`,
    (): string => '',
  ].flatMap((amount) => [0, 1, 2].map((i) => (record: LimitRecord) => `${amount(record)} ${record.routes[i]}`)),
  ({ period, figures }) => `${period} ${figures}`,
];

export interface Matching {
  /** For each of the new records that has one, the record of the limit that it continues. */
  formerOf: Map<LimitRecord, LimitRecord>;
  /** Limits of the former config that none continues. */
  dropped: LimitRecord[];
  /** What to remember from now on. */
  records: LimitRecord[];
}

/** Finds which `known` limit each of `next` continues, and gives it that one's id. */
export function matchLimits(known: readonly LimitRecord[], next: readonly LimitRecord[]): Matching {
  const formerOf = new Map<LimitRecord, LimitRecord>();
  const taken = new Set<string>();
  const unmatched = (): LimitRecord[] => next.filter((record) => !formerOf.has(record));
  const dropped = (): LimitRecord[] => known.filter(({ id, isCurrent }) => isCurrent && !taken.has(id));
  const pair = (record: LimitRecord, former: LimitRecord): void => {
    formerOf.set(record, former);
    taken.add((record.id = former.id));
  };

  const byWritten = new Map(known.map((record) => [record.written, record]));
  for (const isCurrent of [true, false]) {
    for (const record of unmatched()) {
      const former = byWritten.get(record.written);
      if (former?.isCurrent === isCurrent && !taken.has(former.id)) pair(record, former);
    }
  }
  for (const clue of CLUES) {
    const formers = uniqueBy(clue, dropped());
    for (const [sign, record] of formers.size > 0 ? uniqueBy(clue, unmatched()) : []) {
      const former = formers.get(sign);
      // Giving a named limit another name is how an operator asks for new counters.
      if (record && former && (record.isInline || former.isInline)) pair(record, former);
    }
  }
  const left = dropped();
  for (const record of unmatched()) {
    record.id = record.written;
    while (taken.has(record.id)) record.id += '+';
    taken.add(record.id);
  }
  const written = new Set(next.map((record) => record.written));
  const history = known.filter((record) => !written.has(record.written)).slice(0, MAX_HISTORY + next.length);
  return { formerOf, dropped: left, records: [...next, ...history.map((record) => ({ ...record, isCurrent: false }))] };
}

/** Indexes records by a clue's value. A value that several records share maps to undefined. */
function uniqueBy(clue: Clue, records: readonly LimitRecord[]): Map<string, LimitRecord | undefined> {
  const bySign = new Map<string, LimitRecord | undefined>();
  for (const record of records) {
    const sign = `${record.algorithm} ${record.key} ${clue(record)}`;
    bySign.set(sign, bySign.has(sign) ? undefined : record);
  }
  return bySign;
}

/** The settings whose change has moved a limit to other counters. */
export function changesBetween(former: LimitRecord, record: LimitRecord): string[] {
  const settings = (each: LimitRecord): Record<string, unknown> => ({
    algorithm: each.algorithm,
    key: each.key,
    ...each.layout,
  });
  const [before, after] = [settings(former), settings(record)];
  // Saved quotas follow a limit into Redis.
  const isCarried = record.algorithm === 'quota' && before.store === 'memory';
  return Object.keys(after).filter(
    (name) => before[name] !== after[name] && !(isCarried && (name === 'store' || name === 'shards')),
  );
}
