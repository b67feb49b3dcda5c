import { randomUUID } from 'node:crypto';
import { LocalKeyArchive, type KeyArchive } from '../auth/jwks.js';
import type { Config, Route, Scope } from '../config/model.js';
import { MAX_WAITING } from '../config/schema/upstreams.js';
import { keyOf } from '../keys/keys.js';
import type { Store } from '../limits/store.js';
import type { Coordinator } from '../protect/sharing/coordinator.js';
import type { WaitingCount } from '../protect/admission.js';
import { wordsOf } from '../protect/learning/words.js';
import type { Pause } from '../protect/pauses.js';
import { LANES, type Applicant } from '../protect/queue/ticket.js';
import { Services } from '../protect/service.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Affinity } from '../upstream/targets/affinity.js';
import type { Ranked } from '../util/collections/ranked-set.js';
import { messageOf } from '../util/errors.js';
import { guard } from '../util/guard.js';
import type { Log } from '../util/log.js';
import type { Clock } from '../util/time/clock.js';
import { TimerQueue } from '../util/time/timer-queue.js';
import { formatDuration, SECOND } from '../util/units.js';
import { CompiledConfig } from './compiled-config.js';
import { GatedPermit } from './gated-permit.js';
import { wholeSeconds, type Problem } from './local-reply.js';
import { OpenPermit } from './permits.js';
import type { RequestContext, Turn } from './request-context.js';
import { WaitingRoom } from './waiting-room.js';

/** Waits under 5 ms are the round trip to the coordinator, so they are not logged as delayed. */
const ROUND_TRIP = 5;

export interface EngineOptions {
  clock: Clock;
  store: Store;
  log: Log;
  keyArchive?: KeyArchive;
  /** Given by a proxy, which alone knows targets. */
  affinityOf?: (routed: ForwardedRequest) => Affinity | undefined;
  coordinatorFor?: (scope: Scope) => Coordinator | undefined;
}

/** Holds the running config and all that outlives a reload, for RequestContexts to use. It knows nothing of sockets. */
export class Engine {
  readonly clock: Clock;
  readonly store: Store;
  readonly services: Services;
  compiled: CompiledConfig;
  /** Undefined if no upstream has had one. */
  waitingRoom: WaitingRoom | undefined;
  private readonly log: Log;
  private readonly keyArchive: KeyArchive;
  private readonly affinityOf: EngineOptions['affinityOf'];
  private readonly count: WaitingCount = { waiting: 0 };
  /** Requests that wait for their turn at a bucket. */
  private readonly turns: TimerQueue<Turn>;
  /** No request may start after this time. */
  private closesAt = Infinity;
  private crashReportedAt = -Infinity;
  private pauseReportedAt = -Infinity;

  constructor(config: Config, { clock, store, log, keyArchive, affinityOf, coordinatorFor }: EngineOptions) {
    this.affinityOf = affinityOf;
    this.clock = clock;
    this.store = store;
    this.log = log;
    this.keyArchive = keyArchive ?? new LocalKeyArchive();
    this.services = new Services(clock, this.count, coordinatorFor);
    this.turns = new TimerQueue(clock, (turn) => {
      this.count.waiting--;
      guard(turn.context, () => turn.proceed());
    });
    this.compiled = this.compile(config, undefined);
    this.follow(config);
  }

  /** Requests that wait, for limits and upstreams together. */
  get waiting(): number {
    return this.count.waiting;
  }

  /** Applies from the next request. */
  configure(config: Config): void {
    this.compiled = this.compile(config, this.compiled);
    this.follow(config);
  }

  /** Refuses and refunds every request, waiting or yet to come, that cannot start by `time`. */
  closeAt(time: number): void {
    this.closesAt = time;
    for (let last = this.turns.latest(); last && last.rank > time; last = this.turns.latest()) {
      const { context } = last.item;
      guard(context, () => context.refuse({ code: 'shutting_down' }));
    }
    this.services.closeAt(time);
  }

  obstacleToTurn(turnAt: number): Problem | undefined {
    if (turnAt > this.closesAt) return { code: 'shutting_down' };
    return this.count.waiting < MAX_WAITING ? undefined : { code: 'queue_full', retryIn: turnAt - this.clock.now() };
  }

  awaitTurn(turn: Turn, turnAt: number): Ranked<Turn> {
    this.count.waiting++;
    return this.turns.add(turn, turnAt);
  }

  cancelTurn(turn: Ranked<Turn>): void {
    this.count.waiting--;
    this.turns.remove(turn);
  }

  permitFor(context: RequestContext, routed: ForwardedRequest): OpenPermit {
    const { request, route } = routed;
    const { protect, waiting_room, sticky } = route.upstream;
    const affinity = sticky && this.affinityOf?.(routed);
    const service = this.services.of(route.upstream);
    const visitor = this.waitingRoom?.takeVisitor(request);
    if (!protect || !service.gate) return new OpenPermit(context, routed, service, affinity);
    const tier = context.compiled.config.tiers.get(request.identity?.tier ?? '');
    const applicant: Applicant = {
      client: keyOf(protect.fair_by, routed),
      network: request.identity ? '' : request.address.network,
      visitor: waiting_room && visitor,
      words: wordsOf(route.name, request.method, request.foldedPath, request.search),
      target: undefined,
      lane: LANES[route.priority ?? tier?.priority ?? 'normal'],
      cost: route.cost,
      needsSlot: !route.stream || protect.hold_streams,
    };
    return new GatedPermit(context, routed, service, affinity, service.gate, protect, applicant, this);
  }

  /** Once a second at most. The request's path is in the access log; it may hold secrets that this log should not. */
  reportPause({ route }: ForwardedRequest, { target, pattern, until }: Pause, status: number): void {
    const now = this.clock.now();
    if (now - this.pauseReportedAt < SECOND) return;
    this.pauseReportedAt = now;
    const spared =
      pattern.length === 0 ? 'all requests' : `the kind of request that it refused, on route ${route.name}`;
    const length = formatDuration(wholeSeconds(until - now) * SECOND);
    const fields = { upstream: route.upstream.name, target, route: route.name };
    this.log.warn(
      fields,
      `${target} keeps answering ${status} with Retry-After, so is paused for ${length} for ${spared}`,
    );
  }

  countsAsDelay({ upstream }: Route, waited: number): boolean {
    return waited > (upstream?.protect && this.services.of(upstream).gate?.isShared ? ROUND_TRIP : 0);
  }

  /** Each crash has its line in the access log. The stack is logged once a second at most. */
  reportCrash(error: unknown): void {
    if (this.clock.now() - this.crashReportedAt < SECOND) return;
    this.crashReportedAt = this.clock.now();
    this.log.error({ err: error }, `A request could not be handled: ${messageOf(error)}`);
  }

  /** A replay or an explanation has no secret, and signs with one of its own. */
  private follow({ upstreams, routes, secret }: Config): void {
    this.services.configure(upstreams, routes);
    if (!upstreams.some(({ waiting_room }) => waiting_room)) return;
    if (secret) this.waitingRoom = new WaitingRoom(secret, this.clock);
    else this.waitingRoom ??= new WaitingRoom(randomUUID(), this.clock);
  }

  private compile(config: Config, former: CompiledConfig | undefined): CompiledConfig {
    return new CompiledConfig(config, former, { clock: this.clock, log: this.log, keyArchive: this.keyArchive });
  }
}
