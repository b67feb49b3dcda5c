import type { BackendState } from '../stores/backend.js';

/** Counts by name. Built with Object.fromEntries, so that any name is safe as a key. */
export type Tally = Record<string, number>;

/** Upper bounds of histogram buckets, in milliseconds. */
export const BOUNDS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, Infinity];

export interface Histogram {
  /** One for each of BOUNDS, not cumulative. */
  counts: number[];
  sum: number;
}

export interface RouteTraffic {
  /** By "decision status", such as "limited 429". */
  outcomes: Tally;
  /** By problem code. */
  problems: Tally;
  /** gRPC calls, by the name of their status. */
  calls: Tally;
  duration: Histogram;
}

export interface UpstreamTraffic {
  wait: Histogram;
  duration: Histogram;
  refusedKeys: Tally;
  /** By "standing reason result", such as "stranger slots shed". */
  queueing: Tally;
}

export interface LimitTraffic {
  refused: number;
  wouldRefuse: number;
  delayed: number;
  refusedKeys: Tally;
}

export interface Traffic {
  routes: Record<string, RouteTraffic>;
  upstreams: Record<string, UpstreamTraffic>;
  limits: Record<string, LimitTraffic>;
}

export interface TargetState {
  up: boolean;
  paused: boolean;
  inProgress: number;
}

export interface UpstreamState {
  retries: number;
  targets: Record<string, TargetState>;
  queue?: { waiting: number; likelyWait: number; slotsInUse: number; slots: number | undefined };
}

export interface ConfigState {
  source: string;
  version: string;
  /** On the wall clock. */
  loadedAt: number;
  reloads: number;
  failures: number;
  /** Why the last attempt to load it failed, if it did. */
  error?: string;
  /** Settings that have changed in the file but not in the running gateway. */
  needsRestart: string[];
}

/** Everything that a gateway can say of itself, as plain data. Metrics and the admin API are both drawn from it. */
export interface Snapshot {
  traffic: Traffic;
  upstreams: Record<string, UpstreamState>;
  backend: BackendState;
  config?: ConfigState;
  workers?: { running: number; restarts: number };
  connections: number;
  /** Connections refused before they had a whole request, by problem code. */
  connectionProblems: Tally;
  waiting: number;
  bufferedBytes: number;
  spooledBytes: number;
  droppedLogLines: number;
}

export function mapValues<From, To>(
  entries: Iterable<readonly [string, From]>,
  convert: (value: From) => To,
): Record<string, To> {
  return Object.fromEntries(Array.from(entries, ([name, value]) => [name, convert(value)]));
}
