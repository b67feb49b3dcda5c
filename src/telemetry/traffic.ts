import { STATUS_CODES } from 'node:http';
import type { Clock } from '../util/time/clock.js';
import type { Config } from '../config/model.js';
import { DECISIONS, type RequestRecord } from '../engine/record.js';
import { clientKey } from '../keys/sources.js';
import { effectOf } from '../limits/verdicts.js';
import { STANDINGS } from '../protect/learning/assessment.js';
import { WAIT_REASONS } from '../protect/queue/ticket.js';
import { RefusedKeys } from './refused-keys.js';
import {
  BOUNDS,
  mapValues,
  type Histogram,
  type LimitTraffic,
  type Traffic,
  type UpstreamTraffic,
} from './snapshot.js';

export const NO_ROUTE = '(none)';

interface RouteCounts {
  /** By decision × 1000 + status. */
  outcomes: Map<number, number>;
  problems: Map<string, number>;
  calls: Map<string, number>;
  duration: Histogram;
}

type Counting<Figures> = Omit<Figures, 'refusedKeys'> & { refusedKeys: RefusedKeys };
/** `queueing` has a count for each of QUEUEING. */
type UpstreamCounts = Omit<Counting<UpstreamTraffic>, 'queueing'> & { queueing: number[] };

const REASONS = ['nothing', ...WAIT_REASONS];
const RESULTS = ['sent', 'refused', 'left'];
const QUEUEING = STANDINGS.flatMap((standing) =>
  REASONS.flatMap((reason) => RESULTS.map((result) => `${standing} ${reason} ${result}`)),
);

/** Counts requests in plain numbers. prom-client would hash and check the labels on every increment. */
export class TrafficCounter {
  private readonly routes = new Map<string, RouteCounts>();
  private readonly upstreams = new Map<string, UpstreamCounts>();
  private readonly limits = new Map<string, Counting<LimitTraffic>>();

  constructor(private readonly clock: Clock) {}

  count({ outcome, status, grpcCode, duration, upstreamTime }: RequestRecord): void {
    const { request, route, decision, problem, charges, waited, queueing } = outcome;
    const counts = entry(this.routes, route?.name ?? NO_ROUTE, newRoute);
    increment(counts.outcomes, DECISIONS.indexOf(decision) * 1000 + status);
    if (problem) increment(counts.problems, problem.code);
    if (grpcCode) increment(counts.calls, grpcCode);
    observe(counts.duration, duration);

    if (route?.upstream && upstreamTime !== undefined) {
      const upstream = entry(this.upstreams, route.upstream.name, newUpstream);
      observe(upstream.duration, upstreamTime);
      observe(upstream.wait, waited);
    }
    if (route?.upstream && queueing) {
      const result = decision === 'forwarded' || decision === 'delayed' ? 0 : decision === 'abandoned' ? 2 : 1;
      const row =
        STANDINGS.indexOf(queueing.standing) * REASONS.length + REASONS.indexOf(queueing.waitedFor ?? 'nothing');
      entry(this.upstreams, route.upstream.name, newUpstream).queueing[row * RESULTS.length + result]!++;
    }
    if (route?.upstream && problem?.isFromQueue) {
      entry(this.upstreams, route.upstream.name, newUpstream).refusedKeys.add(clientKey(request), this.clock.now());
    }
    for (const charge of charges) {
      const effect = effectOf(charge, decision === 'limited');
      if (!effect || effect === 'wouldDelay') continue;
      const counts = entry(this.limits, charge.limit.name, newLimit);
      counts[effect]++;
      if (effect !== 'delayed') counts.refusedKeys.add(charge.key, this.clock.now());
    }
  }

  /** Forgets what the config no longer has, and starts its limits at zero so that a first refusal shows as a rise. */
  configure({ routes, upstreams, limits }: Config): void {
    keepOnly(this.routes, [...routes, { name: NO_ROUTE }]);
    keepOnly(this.upstreams, upstreams);
    keepOnly(this.limits, limits);
    for (const { name } of limits) entry(this.limits, name, newLimit);
  }

  forgetRefusals(limit: string, key: string): void {
    this.limits.get(limit)?.refusedKeys.forget(key);
  }

  snapshot(): Traffic {
    const now = this.clock.now();
    return {
      routes: mapValues(this.routes, ({ outcomes, problems, calls, duration }) => {
        const named = new Map<string, number>();
        for (const [outcome, count] of outcomes) increment(named, nameOf(outcome), count);
        return {
          outcomes: Object.fromEntries(named),
          problems: Object.fromEntries(problems),
          calls: Object.fromEntries(calls),
          duration: copy(duration),
        };
      }),
      upstreams: mapValues(this.upstreams, ({ wait, duration, refusedKeys, queueing }) => ({
        queueing: Object.fromEntries(queueing.flatMap((count, i) => (count > 0 ? [[QUEUEING[i]!, count]] : []))),
        wait: copy(wait),
        duration: copy(duration),
        refusedKeys: refusedKeys.tally(now),
      })),
      limits: mapValues(this.limits, (counts) => ({ ...counts, refusedKeys: counts.refusedKeys.tally(now) })),
    };
  }
}

/** A status that no standard names goes by its class, so that an upstream's replies cannot grow the labels. */
function nameOf(outcome: number): string {
  const status = outcome % 1000;
  const label = status === 499 || status in STATUS_CODES ? status : `${Math.floor(status / 100)}xx`;
  return `${DECISIONS[Math.floor(outcome / 1000)]} ${label}`;
}

const newHistogram = (): Histogram => ({ counts: BOUNDS.map(() => 0), sum: 0 });
const newRoute = (): RouteCounts => ({
  outcomes: new Map(),
  problems: new Map(),
  calls: new Map(),
  duration: newHistogram(),
});
const newUpstream = (): UpstreamCounts => ({
  queueing: QUEUEING.map(() => 0),
  wait: newHistogram(),
  duration: newHistogram(),
  refusedKeys: new RefusedKeys(),
});
const newLimit = (): Counting<LimitTraffic> => ({
  refused: 0,
  wouldRefuse: 0,
  delayed: 0,
  refusedKeys: new RefusedKeys(),
});
const copy = ({ counts, sum }: Histogram): Histogram => ({ counts: [...counts], sum });

function observe(histogram: Histogram, value: number): void {
  let bucket = 0;
  while (value > BOUNDS[bucket]!) bucket++;
  histogram.counts[bucket]!++;
  histogram.sum += value;
}

export function increment<Key>(counts: Map<Key, number>, key: Key, by = 1): void {
  counts.set(key, (counts.get(key) ?? 0) + by);
}

function entry<Value>(map: Map<string, Value>, name: string, create: () => Value): Value {
  let value = map.get(name);
  if (!value) map.set(name, (value = create()));
  return value;
}

function keepOnly(map: Map<string, unknown>, wanted: readonly { name: string }[]): void {
  const names = new Set(wanted.map(({ name }) => name));
  for (const name of map.keys()) if (!names.has(name)) map.delete(name);
}
