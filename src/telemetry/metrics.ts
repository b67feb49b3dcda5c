import { AggregatorRegistry, collectDefaultMetrics, Registry } from 'prom-client';
import { SECOND } from '../util/units.js';
import { BOUNDS, type Histogram, type Snapshot } from './snapshot.js';

type Labels = Record<string, string>;

interface Sample {
  labels: Labels;
  value: number;
  /** For the parts of a histogram. */
  suffix?: string;
}

export interface Family {
  name: string;
  type: 'counter' | 'gauge' | 'histogram';
  help: string;
  samples(snapshot: Snapshot): Sample[];
}

const alone = (value: number | boolean | undefined): Sample[] =>
  value === undefined ? [] : [{ labels: {}, value: Number(value) }];

/** The samples of each entry, with the entry's name as one more label. */
function by<Value>(label: string, entries: Record<string, Value>, samples: (value: Value) => Sample[]): Sample[] {
  return Object.entries(entries).flatMap(([name, value]) =>
    samples(value).map((sample) => ({ ...sample, labels: { [label]: name, ...sample.labels } })),
  );
}

function histogram({ counts, sum }: Histogram): Sample[] {
  let total = 0;
  const buckets = BOUNDS.map((bound, i) => {
    const le = bound === Infinity ? '+Inf' : String(bound / SECOND);
    return { suffix: '_bucket', labels: { le }, value: (total += counts[i]!) };
  });
  return [
    ...buckets,
    { suffix: '_sum', labels: {}, value: sum / SECOND },
    { suffix: '_count', labels: {}, value: total },
  ];
}

const family =
  (type: Family['type']) =>
  (name: string, help: string, samples: Family['samples']): Family => ({ name: `weir_${name}`, type, help, samples });
const counter = family('counter');
const gauge = family('gauge');
const distribution = family('histogram');

export const FAMILIES: Family[] = [
  counter('requests_total', 'Finished requests, by route, decision and status.', ({ traffic }) =>
    by('route', traffic.routes, ({ outcomes }) =>
      Object.entries(outcomes).map(([outcome, value]) => {
        const [decision = '', status = ''] = outcome.split(' ');
        return { labels: { decision, status }, value };
      }),
    ),
  ),
  counter('problems_total', 'Requests that Weir refused or failed, by route and code.', ({ traffic }) =>
    by('route', traffic.routes, ({ problems }) => by('code', problems, alone)),
  ),
  counter('grpc_calls_total', 'Finished gRPC calls, by route and status.', ({ traffic }) =>
    by('route', traffic.routes, ({ calls }) => by('grpc_status', calls, alone)),
  ),
  distribution('request_duration_seconds', "From a request's head to its reply's last byte, by route.", ({ traffic }) =>
    by('route', traffic.routes, ({ duration }) => histogram(duration)),
  ),
  counter('limit_refusals_total', 'Requests that a limit refused.', ({ traffic }) =>
    by('limit', traffic.limits, ({ refused }) => alone(refused)),
  ),
  counter('limit_dry_run_refusals_total', 'Requests that a limit would have refused but for dry_run.', ({ traffic }) =>
    by('limit', traffic.limits, ({ wouldRefuse }) => alone(wouldRefuse)),
  ),
  counter('limit_delays_total', 'Requests that a limit made wait.', ({ traffic }) =>
    by('limit', traffic.limits, ({ delayed }) => alone(delayed)),
  ),
  gauge('limit_keys', 'Keys that a limit holds in memory.', ({ backend }) =>
    by('limit', backend.tables, ({ keys }) => alone(keys)),
  ),
  counter('limit_overflows_total', 'Keys dropped early or made to share a counter, at max_keys.', ({ backend }) =>
    by('limit', backend.tables, ({ overflows }) => alone(overflows)),
  ),
  gauge('quotas_saved', '1 while quotas can be written to state_dir.', ({ backend }) => alone(backend.quotasAreSaved)),
  distribution('queue_wait_seconds', 'How long forwarded requests waited, by upstream.', ({ traffic }) =>
    by('upstream', traffic.upstreams, ({ wait }) => histogram(wait)),
  ),
  counter(
    'queue_requests_total',
    "Requests at an upstream's queue, by standing, waited_for and result.",
    ({ traffic }) =>
      by('upstream', traffic.upstreams, ({ queueing }) =>
        Object.entries(queueing).map(([name, value]) => {
          const [standing = '', waited_for = '', result = ''] = name.split(' ');
          return { labels: { standing, waited_for, result }, value };
        }),
      ),
  ),
  gauge('queue_length', 'Requests waiting for a protected upstream.', ({ upstreams }) =>
    by('upstream', upstreams, ({ queue }) => alone(queue?.waiting)),
  ),
  gauge('slots_in_use', 'Requests that a protected upstream is working on.', ({ upstreams }) =>
    by('upstream', upstreams, ({ queue }) => alone(queue?.slotsInUse)),
  ),
  gauge('slots', "A protected upstream's concurrency, as set or as estimated.", ({ upstreams }) =>
    by('upstream', upstreams, ({ queue }) => alone(queue?.slots)),
  ),
  distribution('upstream_duration_seconds', 'From sending a request to the end of its reply.', ({ traffic }) =>
    by('upstream', traffic.upstreams, ({ duration }) => histogram(duration)),
  ),
  counter('upstream_retries_total', 'Further tries at a request.', ({ upstreams }) =>
    by('upstream', upstreams, ({ retries }) => alone(retries)),
  ),
  gauge('target_up', '1 while a target is healthy.', ({ upstreams }) =>
    by('upstream', upstreams, ({ targets }) => by('target', targets, ({ up }) => alone(up))),
  ),
  gauge('target_paused', '1 while a target is paused, for some requests or for all.', ({ upstreams }) =>
    by('upstream', upstreams, ({ targets }) => by('target', targets, ({ paused }) => alone(paused))),
  ),
  gauge('target_requests', 'Requests in progress at a target.', ({ upstreams }) =>
    by('upstream', upstreams, ({ targets }) => by('target', targets, ({ inProgress }) => alone(inProgress))),
  ),
  gauge('connections', 'Open client connections.', ({ connections }) => alone(connections)),
  counter('connection_problems_total', 'Connections refused before a whole request head, by code.', (snapshot) =>
    by('code', snapshot.connectionProblems, alone),
  ),
  gauge('waiting_requests', 'Requests waiting, for limits and upstreams together.', ({ waiting }) => alone(waiting)),
  gauge('buffered_bytes', 'Bodies and large heads held in memory.', ({ bufferedBytes }) => alone(bufferedBytes)),
  gauge('spooled_bytes', 'Large bodies held on disk.', ({ spooledBytes }) => alone(spooledBytes)),
  gauge('redis_up', '1 while limits are shared through Redis.', ({ backend }) => alone(backend.redis?.isUp)),
  gauge('redis_evicts', "1 while Redis's maxmemory-policy would drop counters.", ({ backend }) =>
    alone(backend.redis && backend.redis.evictionPolicy !== undefined),
  ),
  gauge('fleet_processes', 'Processes that share this Redis.', ({ backend }) => alone(backend.redis?.processes)),
  counter('redis_calls_total', 'Calls to Redis, each for any number of requests.', ({ backend }) =>
    alone(backend.redis?.calls),
  ),
  counter('redis_failures_total', 'Calls to Redis that failed or timed out.', ({ backend }) =>
    alone(backend.redis?.failures),
  ),
  counter('fallback_decisions_total', 'Requests decided by on_failure.', ({ backend }) =>
    alone(backend.redis?.fallbacks),
  ),
  gauge('workers', 'Worker processes that answer.', ({ workers }) => alone(workers?.running)),
  counter('worker_restarts_total', 'Workers that ended and were replaced.', ({ workers }) => alone(workers?.restarts)),
  counter('config_reloads_total', 'Attempts to reload the config, by result.', ({ config }) =>
    by('result', { success: config?.reloads, failure: config?.failures }, alone),
  ),
  gauge('config_ok', '0 while the newest config is invalid or cannot be fetched.', ({ config }) =>
    alone(!config?.error),
  ),
  gauge('config_needs_restart', '1 while a changed setting awaits a restart.', ({ config }) =>
    alone(Boolean(config?.needsRestart.length)),
  ),
  gauge('config_loaded_timestamp_seconds', 'When the running config was loaded.', ({ config }) =>
    alone(config && config.loadedAt / SECOND),
  ),
  counter('log_lines_dropped_total', 'Log lines lost to a full pipe or disk.', (snapshot) =>
    alone(snapshot.droppedLogLines),
  ),
];

/** Renders snapshots in Prometheus's text format, with Node's usual process metrics. */
export class Metrics {
  private readonly registry = new Registry();

  constructor() {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 50 });
    // These are gauges with a counter's name, which promtool rejects; the same figures stand without the suffix.
    for (const kind of ['handles', 'requests', 'resources'])
      this.registry.removeSingleMetric(`nodejs_active_${kind}_total`);
  }

  get contentType(): string {
    return this.registry.contentType;
  }

  /** prom-client's own Histogram cannot be set from counts, but its aggregator takes any metric as plain values. */
  render(snapshot: Snapshot): Promise<string> {
    const families = FAMILIES.map((family) => {
      const { name, type, help } = family;
      const values = family
        .samples(snapshot)
        .map(({ suffix = '', ...sample }) => ({ ...sample, metricName: name + suffix }));
      return { name, type, help, values, aggregator: 'first' };
    });
    return Registry.merge([AggregatorRegistry.aggregate([families]), this.registry]).metrics();
  }
}
