import { mapValues, type Snapshot } from './snapshot.js';

const EMPTY: Snapshot = {
  traffic: { routes: {}, upstreams: {}, limits: {} },
  upstreams: {},
  backend: { tables: {} },
  connections: 0,
  connectionProblems: {},
  waiting: 0,
  bufferedBytes: 0,
  spooledBytes: 0,
  droppedLogLines: 0,
};

/** Figures that each worker reports of the whole rather than of its own part. */
const NOT_ADDED = new Set(['likelyWait', 'slots', 'processes']);

/** Merges workers' snapshots. Numbers add up; a target is up only if all say so, and paused if any does. */
export function mergeSnapshots(snapshots: readonly Snapshot[]): Snapshot {
  return snapshots.reduce((merged, snapshot) => merge(merged, snapshot, '') as Snapshot, EMPTY);
}

/** The cumulative counters of a snapshot, which are kept after its worker has ended. */
export function countersOf({ traffic, upstreams, connectionProblems, droppedLogLines }: Snapshot): Snapshot {
  const retries = mapValues(Object.entries(upstreams), ({ retries }) => ({ retries, targets: {} }));
  const withoutKeys = <Counts extends object>(all: Record<string, Counts>): Record<string, Counts> =>
    mapValues(Object.entries(all), (counts) => ({ ...counts, refusedKeys: {} }));
  const lasting = { ...traffic, limits: withoutKeys(traffic.limits), upstreams: withoutKeys(traffic.upstreams) };
  return { ...EMPTY, traffic: lasting, upstreams: retries, connectionProblems, droppedLogLines };
}

function merge(a: unknown, b: unknown, name: string): unknown {
  if (a === undefined || b === undefined || typeof a === 'string') return a ?? b;
  if (typeof a === 'number') return NOT_ADDED.has(name) ? Math.max(a, b as number) : a + (b as number);
  if (typeof a === 'boolean') return name === 'paused' ? a || b : a && b;
  if (Array.isArray(a)) return a.map((item, i) => merge(item, (b as unknown[])[i], name));
  const merged = new Map(Object.entries(a as object));
  for (const [key, value] of Object.entries(b as object)) merged.set(key, merge(merged.get(key), value, key));
  return Object.fromEntries(merged);
}
