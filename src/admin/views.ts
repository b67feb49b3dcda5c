import { largest } from '../util/collections/top-keys.js';
import { SECOND } from '../util/units.js';
import { describeLimit } from '../config/describe.js';
import type { Config } from '../config/model.js';
import { DECISIONS, type Decision } from '../engine/record.js';
import type { ConfigState, Snapshot, Tally } from '../telemetry/snapshot.js';
import type { LimitView, Refused, Status, UpstreamView } from './api-types.js';

export function statusOf(
  { traffic, config, backend, workers, connections, waiting }: Snapshot,
  isReady: boolean,
): Status {
  const requests = Object.fromEntries(DECISIONS.map((decision) => [decision, 0])) as Record<Decision, number>;
  for (const { outcomes } of Object.values(traffic.routes)) {
    for (const [outcome, count] of Object.entries(outcomes)) requests[outcome.split(' ')[0] as Decision] += count;
  }
  const { redis } = backend;
  return {
    ready: isReady,
    uptime_s: Math.round(performance.now() / SECOND),
    config: configView(config!),
    redis: redis
      ? {
          up: redis.isUp,
          error: redis.cause ?? null,
          processes: redis.processes,
          eviction_policy: redis.evictionPolicy ?? null,
        }
      : null,
    workers: workers?.running ?? 1,
    connections,
    waiting,
    requests,
  };
}

export function configView({ source, version, loadedAt, reloads, error, needsRestart }: ConfigState): Status['config'] {
  return {
    source,
    version,
    loaded_at: new Date(loadedAt).toISOString(),
    reloads,
    error: error ?? null,
    needs_restart: needsRestart,
  };
}

export function upstreamsOf({ upstreams, traffic }: Snapshot): UpstreamView[] {
  return Object.entries(upstreams).map(([name, { queue, targets }]) => ({
    name,
    queue: queue
      ? {
          waiting: queue.waiting,
          wait_ms: Math.round(queue.likelyWait),
          slots_in_use: queue.slotsInUse,
          slots: queue.slots ?? null,
        }
      : null,
    targets: Object.entries(targets).map(([url, { up, paused, inProgress }]) => ({
      url,
      up,
      paused,
      in_progress: inProgress,
    })),
    most_refused: mostRefused(traffic.upstreams[name]?.refusedKeys),
  }));
}

export function limitsOf({ traffic }: Snapshot, { limits }: Config, onlyNotable = false): LimitView[] {
  return limits.flatMap((limit) => {
    const { name, dry_run } = limit;
    const { refused = 0, wouldRefuse = 0, delayed = 0, refusedKeys } = traffic.limits[name] ?? {};
    const most_refused = mostRefused(refusedKeys);
    if (onlyNotable && !dry_run && most_refused.length === 0) return [];
    return {
      name,
      allows: describeLimit(limit),
      dry_run,
      refused: dry_run ? wouldRefuse : refused,
      delayed,
      most_refused,
    };
  });
}

function mostRefused(tally: Tally = {}): Refused[] {
  return largest(Object.entries(tally), 10).map(([key, count]) => ({ key, count }));
}
