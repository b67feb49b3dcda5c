import { systemClock } from '../../util/time/clock.js';
import { silentLog } from '../../util/log.js';
import { firstHeader } from '../../http/headers.js';
import { PROBLEMS } from '../../http/problems.js';
import { describeProtection, describeRule, describeSlots } from '../../config/describe.js';
import type { Config } from '../../config/model.js';
import type { Balance } from '../../engine/balances.js';
import { Engine } from '../../engine/engine.js';
import type { CompiledConfig } from '../../engine/compiled-config.js';
import { GatedPermit } from '../../engine/gated-permit.js';
import type { LocalReply } from '../../engine/local-reply.js';
import { RequestContext } from '../../engine/request-context.js';
import type { Permit } from '../../upstream/permit.js';
import { LANES } from '../../protect/queue/ticket.js';
import { clientKey } from '../../keys/sources.js';
import type { ForwardedRequest, RoutedRequest } from '../../routing/routed-request.js';
import type { RequestHead } from '../../routing/request.js';
import { shadowedRoutes, type ShadowedRoute } from '../../routing/shadowed-routes.js';
import { MemoryStore } from '../../stores/memory/store.js';
import { pathForUpstream } from '../../upstream/rewrite.js';
import type { UpstreamView } from '../../admin/api-types.js';

export interface LimitExplanation {
  name: string;
  dry_run: boolean;
  /** Why it does not count this request, if it does not. */
  exempt?: string;
  key?: string;
  allows?: string;
  balance?: Balance;
}

/** This is what --json prints. */
export interface Explanation {
  route: string | null;
  rivals: ShadowedRoute[];
  client: { key: string; ip: string; consumer?: string; tier?: string; doubt?: string };
  cost?: number;
  limits: LimitExplanation[];
  upstream?: { name: string; urls: string[] };
  queue?: {
    allows: string;
    priority: string;
    shared_by: string;
    standing?: string;
    route?: string;
    now?: UpstreamView['queue'];
  };
  /** What Weir would answer in the upstream's place. */
  answer?: { status: number; code?: string; detail: string };
}

const EXEMPTIONS = {
  'out of scope': 'its when or unless leaves this request out',
  unlimited: 'this tier is unlimited',
  'key missing': 'the request lacks its key',
};

/** Puts one request through a fresh engine, and says what it did. */
export async function explanationOf(config: Config, head: RequestHead): Promise<Explanation> {
  const engine = new Engine(config, { clock: systemClock, store: new MemoryStore(systemClock), log: silentLog });
  const [context, end] = await new Promise<[RequestContext, Permit | LocalReply]>((resolve) => {
    const context: RequestContext = new RequestContext(engine, head, {
      forward: (_, permit) => resolve([context, permit]),
      reply: (reply) => resolve([context, reply]),
    });
    context.start();
  });
  const { routed, compiled } = context;
  const { request, route, problem, authFailure } = context.outcome;
  const isByRoute = !problem && route?.answer !== undefined && !compiled.preflights?.match(request);
  const reachedLimits = !('status' in end) || isByRoute || problem?.policies || problem?.code === 'unauthorized';
  const explanation: Explanation = {
    route: route?.name ?? null,
    rivals: request.flaw ? [] : shadowedRoutes(config.routes, request, routed?.match),
    client: {
      key: clientKey(request),
      ip: request.address.text,
      consumer: request.identity?.consumer,
      tier: request.identity?.tier,
      doubt: authFailure,
    },
    cost: route?.cost,
    limits: routed && reachedLimits ? limitsOf(routed, compiled) : [],
  };
  if (!('status' in end)) return { ...explanation, ...(routed?.isForwarded() && wayOf(routed, end)) };
  const location = firstHeader(end.headers, 'location');
  const ofRoute = location ? `It redirects to ${location}` : "It is the route's own reply.";
  const detail = problem ? PROBLEMS[problem.code][1] : isByRoute ? ofRoute : 'It is a CORS preflight.';
  return { ...explanation, answer: { status: end.status, code: problem?.code, detail } };
}

/** Where a forwarded request goes, and through which queue. */
function wayOf(routed: ForwardedRequest, permit: Permit): Pick<Explanation, 'upstream' | 'queue'> {
  const { name, url } = routed.route.upstream;
  const allows = describeProtection(routed.route.upstream, routed.route.max_wait);
  const urls = url.map(
    (target) => target.url.slice(0, target.url.length - target.basePath.length) + pathForUpstream(routed, target),
  );
  if (!allows || !(permit instanceof GatedPermit)) return { upstream: { name, urls } };
  const { lane, client } = permit.applicant;
  const queue = {
    allows,
    priority: Object.keys(LANES)[lane] ?? '',
    shared_by: client,
    standing: permit.queueing?.standing,
    route: describeSlots(routed.route),
  };
  return { upstream: { name, urls }, queue };
}

function limitsOf(routed: RoutedRequest, { limitResolver }: CompiledConfig): LimitExplanation[] {
  return routed.route.limits.map((limit) => {
    const { name, dry_run } = limit;
    const charge = limitResolver.charge(limit, routed, routed.route.cost);
    if (typeof charge === 'string') return { name, dry_run, exempt: EXEMPTIONS[charge] };
    return { name, dry_run, key: charge.key, allows: describeRule(charge.rule) };
  });
}
