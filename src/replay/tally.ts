import { TopKeys } from '../util/collections/top-keys.js';
import type { Config, Limit, Route, Upstream } from '../config/model.js';
import type { RequestContext } from '../engine/request-context.js';
import { valueOf, type Routed } from '../keys/keys.js';
import { NO_ROUTE } from '../telemetry/traffic.js';
import { noCounts, Peak, Timeline, Waits, type Counts } from './measures.js';

export const TRACKED_CLIENTS = 20_000;
const ALWAYS_LOGGED = ['client', 'ip', 'global', 'route', 'method', 'path', 'param'];

export interface LimitTally extends Counts {
  /** Requests on its routes, and those of them for which the log lacks its key. */
  offered: number;
  keyless: number;
}

export class UpstreamTally {
  readonly counts = noCounts();
  readonly before = new Peak();
  readonly after = new Peak();
  inProgress = 0;
  mostInProgress = 0;
}

/** What became of a log's requests under one config. */
export class Tally {
  readonly total = noCounts();
  readonly routes: Map<Route | undefined, Counts & { name: string }>;
  readonly limits: Map<Limit, LimitTally>;
  readonly upstreams: Map<Upstream, UpstreamTally>;
  readonly refusals = new Map<string, number>();
  readonly refusedClients = new TopKeys(TRACKED_CLIENTS);
  readonly delayedClients = new TopKeys(TRACKED_CLIENTS);
  readonly dryRunClients = new TopKeys(TRACKED_CLIENTS);
  readonly waits = new Waits();
  readonly timeline = new Timeline();
  private readonly before = new Peak();
  private readonly after = new Peak();

  constructor({ routes, limits, upstreams }: Config) {
    this.routes = new Map(
      [...routes, undefined].map((route) => [route, { name: route?.name ?? NO_ROUTE, ...noCounts() }]),
    );
    this.limits = new Map(limits.map((limit) => [limit, { ...noCounts(), offered: 0, keyless: 0 }]));
    this.upstreams = new Map(upstreams.map((upstream) => [upstream, new UpstreamTally()]));
  }

  arrived({ route }: RequestContext, now: number): void {
    if (!route) return;
    this.upstreams.get(route.upstream)!.before.add(now);
    const bin = this.timeline.at(now);
    bin.peak_before = Math.max(bin.peak_before, this.before.add(now));
  }

  /** Returns the upstream's tally, whose `inProgress` the caller must lower again. */
  forwarded(context: RequestContext, now: number): UpstreamTally {
    const upstream = this.upstreams.get(context.route!.upstream)!;
    upstream.after.add(now);
    upstream.mostInProgress = Math.max(upstream.mostInProgress, ++upstream.inProgress);
    const bin = this.timeline.at(now);
    bin.peak_after = Math.max(bin.peak_after, this.after.add(now));
    if (context.waited > 0) {
      this.waits.add(context.waited);
      this.delayedClients.add(context.client);
    }
    this.count(context, now);
    return upstream;
  }

  refused(context: RequestContext, now: number): void {
    const { code } = context.refusal!;
    this.refusals.set(code, (this.refusals.get(code) ?? 0) + 1);
    this.refusedClients.add(context.client);
    this.count(context, now);
  }

  private count(context: RequestContext, now: number): void {
    const { route, refusal, waited, charges } = context;
    const isDelayed = !refusal && waited > 0;
    const add = (counts: Omit<Counts, 'requests'>): void => {
      counts[refusal ? 'refused' : 'forwarded']++;
      if (isDelayed) counts.delayed++;
    };
    for (const counts of [this.total, this.routes.get(route)!, route && this.upstreams.get(route.upstream)!.counts]) {
      if (!counts) continue;
      counts.requests++;
      add(counts);
    }
    add(this.timeline.at(now));
    for (const { limit, fits, wait } of charges) {
      const counts = this.limits.get(limit)!;
      counts.requests++;
      if (!refusal) counts.forwarded++;
      if (!fits) counts.refused += Number(!limit.dry_run || context.decision !== 'limited');
      else if (wait > 0 && !refusal) counts.delayed++;
    }
    if (context.dryRunRefusals.length > 0) this.dryRunClients.add(context.client);
    for (const limit of route?.limits ?? []) {
      const counts = this.limits.get(limit)!;
      counts.offered++;
      if (limit.key.some((part) => !ALWAYS_LOGGED.includes(part.source) && !valueOf(part, context as Routed)))
        counts.keyless++;
    }
  }
}
