import { LocalKeyArchive, type KeyArchive } from '../auth/jwks.js';
import type { Config, Route, Scope } from '../config/model.js';
import { MAX_WAITING } from '../config/schema/upstreams.js';
import type { Store } from '../limits/store.js';
import type { Coordinator } from '../protect/capacity/coordinator.js';
import type { WaitingCount } from '../protect/gate.js';
import { Services } from '../protect/service.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import type { Ranked } from '../util/collections/ranked-set.js';
import { messageOf } from '../util/errors.js';
import { guard } from '../util/guard.js';
import type { Log } from '../util/log.js';
import type { Clock } from '../util/time/clock.js';
import { TimerQueue } from '../util/time/timer-queue.js';
import { SECOND } from '../util/units.js';
import { CompiledConfig } from './compiled-config.js';
import type { Problem } from './local-reply.js';
import { GatedPermit, OpenPermit } from './permits.js';
import type { RequestContext, Turn } from './request-context.js';

/** Waits under 5 ms are the round trip to the coordinator, so they are not logged as delayed. */
const ROUND_TRIP = 5;

export interface EngineOptions {
  clock: Clock;
  store: Store;
  log: Log;
  keyArchive?: KeyArchive;
  coordinatorFor?: (scope: Scope) => Coordinator | undefined;
}

/** Holds the running config and all that outlives a reload, for RequestContexts to use. It knows nothing of sockets. */
export class Engine {
  readonly clock: Clock;
  readonly store: Store;
  readonly services: Services;
  compiled: CompiledConfig;
  private readonly log: Log;
  private readonly keyArchive: KeyArchive;
  private readonly count: WaitingCount = { waiting: 0 };
  /** Requests that wait for their turn at a bucket. */
  private readonly turns: TimerQueue<Turn>;
  /** No request may start after this time. */
  private closesAt = Infinity;
  private crashReportedAt = -Infinity;

  constructor(config: Config, { clock, store, log, keyArchive, coordinatorFor }: EngineOptions) {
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
    this.services.configure(config.upstreams);
  }

  /** Requests that wait, for limits and upstreams together. */
  get waiting(): number {
    return this.count.waiting;
  }

  /** Applies from the next request. */
  configure(config: Config): void {
    this.compiled = this.compile(config, this.compiled);
    this.services.configure(config.upstreams);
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

  permitFor(context: RequestContext, routed: RoutedRequest): OpenPermit {
    const { upstream, priority } = routed.route;
    const service = this.services.of(upstream);
    if (!upstream.protect || !service.gate) return new OpenPermit(context, routed, service);
    const tier = context.compiled.config.tiers.get(routed.request.identity?.tier ?? '');
    return new GatedPermit(
      context,
      routed,
      service,
      service.gate,
      upstream.protect,
      priority ?? tier?.priority ?? 'normal',
    );
  }

  countsAsDelay({ upstream }: Route, waited: number): boolean {
    return waited > (upstream.protect && this.services.of(upstream).gate?.isShared ? ROUND_TRIP : 0);
  }

  /** Each crash has its line in the access log. The stack is logged once a second at most. */
  reportCrash(error: unknown): void {
    if (this.clock.now() - this.crashReportedAt < SECOND) return;
    this.crashReportedAt = this.clock.now();
    this.log.error({ err: error }, `A request could not be handled: ${messageOf(error)}`);
  }

  private compile(config: Config, former: CompiledConfig | undefined): CompiledConfig {
    return new CompiledConfig(config, former, { clock: this.clock, log: this.log, keyArchive: this.keyArchive });
  }
}
