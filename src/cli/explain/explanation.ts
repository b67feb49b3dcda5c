import { systemClock } from '../../util/time/clock.js';
import { silentLog } from '../../util/log.js';
import { PROBLEMS } from '../../http/problems.js';
import { describeProtection, describeRule } from '../../config/describe.js';
import type { Config } from '../../config/model.js';
import type { Balance } from '../../engine/balances.js';
import { Engine } from '../../engine/engine.js';
import type { RequestContext } from '../../engine/request-context.js';
import { LANES } from '../../protect/queue/fair-queue.js';
import type { Routed } from '../../keys/keys.js';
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
  queue?: { allows: string; priority: string; shared_by: string; now?: UpstreamView['queue'] };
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
  let context!: RequestContext;
  const status = await new Promise<number | undefined>((resolve) => {
    const nothing = (): void => {};
    const frontend = { gatherBody: () => true, inviteBody: nothing, abort: nothing, forward: () => resolve(undefined) };
    context = engine.context(head, { ...frontend, answer: (answer) => resolve(answer.status) });
    context.start();
  });
  const { request, route, refusal, ticket } = context;
  const explanation: Explanation = {
    route: route?.name ?? null,
    rivals: request.flaw ? [] : shadowedRoutes(config.routes, request, context.match),
    client: {
      key: context.client,
      ip: request.address.text,
      consumer: request.identity?.consumer,
      tier: request.identity?.tier,
      doubt: context.authFailure?.reason,
    },
    cost: route?.cost,
    limits: status && !refusal?.policies && refusal?.code !== 'unauthorized' ? [] : limitsOf(context),
  };
  if (status)
    return {
      ...explanation,
      answer: { status, code: refusal?.code, detail: refusal ? PROBLEMS[refusal.code][1] : 'It is a CORS preflight.' },
    };

  const { name, url, protect } = route!.upstream;
  const urls = url.map(
    (target) =>
      target.url.slice(0, target.url.length - target.basePath.length) + pathForUpstream(context as Routed, target),
  );
  const priority = Object.keys(LANES)[ticket?.lane ?? 0]!;
  return {
    ...explanation,
    upstream: { name, urls },
    queue: protect && { allows: describeProtection(protect, route!.max_wait), priority, shared_by: ticket!.flow },
  };
}

function limitsOf(context: RequestContext): LimitExplanation[] {
  return context.route!.limits.map((limit) => {
    const { name, dry_run } = limit;
    const charge = context.compiled.limitResolver.charge(limit, context as Routed, context.route!.cost);
    if (typeof charge === 'string') return { name, dry_run, exempt: EXEMPTIONS[charge] };
    return { name, dry_run, key: charge.key, allows: describeRule(charge.rule) };
  });
}
