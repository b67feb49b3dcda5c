import { TopKeys } from '../util/collections/top-keys.js';
import {
  upstreamOf,
  type Config,
  type ForwardingRoute,
  type Limit,
  type Route,
  type Upstream,
} from '../config/model.js';
import type { Outcome } from '../engine/record.js';
import { clientKey, has } from '../keys/sources.js';
import { effectOf } from '../limits/verdicts.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { valueOf } from '../keys/keys.js';
import { NO_ROUTE } from '../telemetry/traffic.js';
import { noCounts, Peak, Timeline, Waits, type Counts } from './measures.js';

export const TRACKED_CLIENTS = 20_000;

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

  arrived(routed: RoutedRequest, now: number): void {
    const { route } = routed;
    for (const limit of route.limits) {
      const counts = this.limits.get(limit)!;
      counts.offered++;
      if (limit.key.some((part) => !has(part, 'logged') && !valueOf(part, routed))) counts.keyless++;
    }
    if (routed.isForwarded()) this.upstreams.get(routed.route.upstream)!.before.add(now);
    const bin = this.timeline.at(now);
    bin.peak_before = Math.max(bin.peak_before, this.before.add(now));
  }

  /** Returns the upstream's tally, whose `inProgress` the caller must lower again. */
  forwarded(outcome: Outcome, route: ForwardingRoute, now: number): UpstreamTally {
    const upstream = this.upstreams.get(route.upstream)!;
    upstream.after.add(now);
    upstream.mostInProgress = Math.max(upstream.mostInProgress, ++upstream.inProgress);
    const bin = this.timeline.at(now);
    bin.peak_after = Math.max(bin.peak_after, this.after.add(now));
    if (outcome.waited > 0) {
      this.waits.add(outcome.waited);
      this.delayedClients.add(clientKey(outcome.request));
    }
    this.count(outcome, now);
    return upstream;
  }

  refused(outcome: Outcome, now: number): void {
    const { problem, request } = outcome;
    if (problem) this.refusals.set(problem.code, (this.refusals.get(problem.code) ?? 0) + 1);
    if (problem) this.refusedClients.add(clientKey(request));
    this.count(outcome, now);
  }

  private count({ request, route, decision, problem: refusal, waited, charges }: Outcome, now: number): void {
    const isDelayed = !refusal && waited > 0;
    const isAnswered = !refusal && route?.answer !== undefined;
    const add = (counts: Omit<Counts, 'requests'>): void => {
      if (isAnswered) return;
      counts[refusal ? 'refused' : 'forwarded']++;
      if (isDelayed) counts.delayed++;
    };
    const upstream = route && upstreamOf(route);
    for (const counts of [this.total, this.routes.get(route)!, upstream && this.upstreams.get(upstream)!.counts]) {
      if (!counts) continue;
      counts.requests++;
      add(counts);
    }
    add(this.timeline.at(now));
    let wouldBeRefused = false;
    for (const charge of charges) {
      const counts = this.limits.get(charge.limit)!;
      const effect = effectOf(charge, decision === 'limited');
      counts.requests++;
      if (!refusal) counts.forwarded++;
      if (effect === 'refused' || effect === 'wouldRefuse') counts.refused++;
      else if (effect && !refusal) counts.delayed++;
      wouldBeRefused ||= effect === 'wouldRefuse';
    }
    if (wouldBeRefused) this.dryRunClients.add(clientKey(request));
  }
}
