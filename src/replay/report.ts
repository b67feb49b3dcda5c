import { plural } from '../util/text.js';
import type { TopKeys } from '../util/collections/top-keys.js';
import { SECOND } from '../util/units.js';
import type { Config } from '../config/model.js';
import { valueEntries } from '../routing/conditions.js';
import type { Logs, Skipped } from './logs.js';
import type { Bin, Counts, Waits } from './measures.js';
import type { Assumptions, Simulation } from './simulation.js';

const SHOWN_CLIENTS = 10;
const LOGGED_HEADERS = ['host', 'referer', 'user-agent', 'x-forwarded-for'];

type Named<Figures> = Figures & { name: string };

export interface ClientCount {
  client: string;
  count: number;
}

/** What one config does to the log. */
export interface Outcome extends Counts {
  /** By problem code. */
  refusals: Record<string, number>;
  routes: Named<Counts>[];
  /** `refused` and `delayed` are by that limit; for a dry run, they are what it would do. */
  limits: Named<Counts & { dry_run: boolean }>[];
  upstreams: Named<Counts & { peak_before: number; peak_after: number; most_in_progress: number }>[];
  /** Of the delayed requests. */
  waits: ReturnType<Waits['summary']>;
  most_refused: ClientCount[];
  most_delayed: ClientCount[];
  most_refused_by_dry_runs: ClientCount[];
}

export interface Comparison extends Outcome {
  newly_refused: number;
  no_longer_refused: number;
  most_newly_refused: ClientCount[];
}

/** This is what --json prints. */
export interface Report extends Outcome {
  skipped: number;
  from: string;
  to: string;
  unreadable: Skipped[];
  notes: string[];
  timeline: { start: number; step_s: number; bins: Bin[] };
  /** The outcome under the config given with --against, and what changes from that. */
  against?: Comparison;
}

export const clientsOf = (keys: TopKeys): ClientCount[] =>
  keys.top(SHOWN_CLIENTS).map(([client, count]) => ({ client, count }));

export function outcomeOf({ tally }: Simulation): Outcome {
  const isUsed = ({ requests }: Counts): boolean => requests > 0;
  return {
    ...tally.total,
    refusals: Object.fromEntries(tally.refusals),
    routes: [...tally.routes.values()].filter(isUsed),
    limits: Array.from(tally.limits, ([{ name, dry_run }, { requests, forwarded, delayed, refused }]) => ({
      name,
      dry_run,
      requests,
      forwarded,
      delayed,
      refused,
    })).filter(isUsed),
    upstreams: Array.from(tally.upstreams, ([{ name }, { counts, before, after, mostInProgress }]) => ({
      name,
      ...counts,
      peak_before: before.perSecond,
      peak_after: after.perSecond,
      most_in_progress: mostInProgress,
    })).filter(isUsed),
    waits: tally.waits.summary(),
    most_refused: clientsOf(tally.refusedClients),
    most_delayed: clientsOf(tally.delayedClients),
    most_refused_by_dry_runs: clientsOf(tally.dryRunClients),
  };
}

export function reportOf(
  simulation: Simulation,
  logs: Logs,
  span: [from: number, to: number],
  assumptions: Assumptions,
): Report {
  const unreadable = [...logs.skipped.values()];
  const { bins, width } = simulation.tally.timeline;
  const { requests, forwarded, delayed, refused, ...details } = outcomeOf(simulation);
  return {
    requests,
    forwarded,
    delayed,
    refused,
    skipped: unreadable.reduce((sum, { count }) => sum + count, 0),
    from: new Date(span[0]).toISOString(),
    to: new Date(span[1]).toISOString(),
    ...details,
    unreadable,
    notes: [...notesOnLog(logs), ...notesOnConfig(simulation, assumptions)],
    timeline: { start: simulation.start! / SECOND, step_s: width / SECOND, bins },
  };
}

function* notesOnLog({ late, jumps }: Logs): Generator<string> {
  if (late > 0) yield `${plural(late, 'line')} came over a minute out of order, and played late.`;
  if (jumps > 0)
    yield `The log goes back in time ${plural(jumps, 'time')}; its parts were played one after another. Logs given as separate files are merged instead.`;
}

/** What the log could not tell the engine, so that nobody takes a gap for a result. */
function* notesOnConfig({ config, tally, timed }: Simulation, { serviceTime, host }: Assumptions): Generator<string> {
  for (const [{ name, key, if_missing }, { offered, keyless }] of tally.limits) {
    if (keyless === 0) continue;
    const fate = { ip: 'counted by address', skip: 'not counted', refuse: 'refused' }[if_missing];
    const parts = key.map(({ written }) => written).join(' with ');
    yield `The key of ${name} (${parts}) is not in the log for ${keyless.toLocaleString('en-US')} of ${plural(offered, 'request')}; those were ${fate}.`;
  }
  const needsTime =
    config.upstreams.some(({ protect }) => protect?.concurrency) ||
    config.limits.some(({ algorithm }) => algorithm === 'concurrency');
  if (needsTime && timed === 0 && serviceTime === undefined) {
    yield 'The log has no service times, so concurrency held nobody up. Give one with --service-time.';
  }
  if (!host && tally.refusals.has('no_route') && config.routes.some((route) => route.host)) {
    yield 'Some routes need a host. If the log names none, give it with --host.';
  }
  if (config.routes.some(({ auth }) => auth === 'required'))
    yield 'Logs hold no credentials, so every request was taken to pass auth.';
  const answered = tally.total.requests - tally.total.forwarded - tally.total.refused;
  if (answered > 0)
    yield `Routes answered ${plural(answered, 'request')} themselves. Every request was taken to be https.`;
  const unlogged = unloggedConditions(config);
  if (unlogged.length > 0)
    yield `Conditions test what logs do not hold, which was taken to be absent: ${unlogged.slice(0, 10).join(', ')}.`;
}

function unloggedConditions({ routes, limits }: Config): string[] {
  const clauses = [
    ...routes.flatMap(({ when = [], deny, allow }) => [when, ...deny, ...allow].flat()),
    ...limits.flatMap(({ when = [], unless = [] }) => [...when, ...unless]),
  ];
  const entries = clauses
    .flatMap(valueEntries)
    .filter(({ source, name }) => source === 'cookie' || (source === 'header' && !LOGGED_HEADERS.includes(name)));
  const ofListeners = clauses.some(({ listener }) => listener) ? ['the listener'] : [];
  return [...new Set(entries.map(({ source, name }) => `${source} ${name}`)), ...ofListeners];
}
