import { TimerQueue } from '../util/time/timer-queue.js';
import type { Clock } from '../util/time/clock.js';
import { LocalKeyArchive, type KeyArchive } from '../auth/jwks.js';
import type { Log } from '../util/log.js';
import type { Config, Scope } from '../config/model.js';
import type { Coordinator } from '../protect/capacity/coordinator.js';
import type { Store } from '../limits/store.js';
import { Gate, type WaitingCount } from '../protect/gate.js';
import type { RequestHead } from '../routing/request.js';
import type { Frontend } from './frontend.js';
import { RequestContext } from './request-context.js';
import { CompiledConfig } from './compiled-config.js';

export interface Surroundings {
  clock: Clock;
  store: Store;
  log: Log;
  keyArchive?: KeyArchive;
  coordinatorFor?: (scope: Scope) => Coordinator | undefined;
  isTargetUp?: (upstream: string, target: string) => boolean;
}

/** Decides on requests. It holds the running config and all that outlives a reload, and knows nothing of sockets. */
export class Engine {
  readonly clock: Clock;
  readonly store: Store;
  readonly crowd: WaitingCount = { waiting: 0 };
  /** Requests that wait for their turn at a bucket. */
  readonly turns: TimerQueue<RequestContext>;
  /** By the upstream's name. */
  readonly gates = new Map<string, Gate>();
  compiled!: CompiledConfig;
  /** No request may start after this time. */
  closesAt = Infinity;
  private readonly keyArchive: KeyArchive;
  private draining: Gate[] = [];

  constructor(
    config: Config,
    private readonly surroundings: Surroundings,
  ) {
    const { clock, store } = surroundings;
    this.clock = clock;
    this.store = store;
    this.keyArchive = surroundings.keyArchive ?? new LocalKeyArchive();
    this.turns = new TimerQueue(clock, (context) => context.turnCame());
    this.configure(config);
  }

  /** Applies from the next request. A gate that the config no longer has drains under its old figures. */
  configure(config: Config): void {
    const { log, coordinatorFor, isTargetUp } = this.surroundings;
    this.compiled = new CompiledConfig(config, this.compiled, { clock: this.clock, log, keyArchive: this.keyArchive });
    const former = new Map(this.gates);
    this.gates.clear();
    for (const { name, protect, url } of config.upstreams) {
      if (!protect) continue;
      const coordinator = coordinatorFor?.(protect.scope);
      const kept = former.get(name);
      const gate =
        kept && kept.coordinator === coordinator ? kept : new Gate(name, coordinator, this.clock, this.crowd);
      this.gates.set(name, gate);
      gate.configure(
        protect,
        url.map((target) => target.url),
        (target) => isTargetUp?.(name, target) ?? true,
      );
    }
    const current = new Set(this.gates.values());
    this.draining = [...this.draining, ...former.values()].filter((gate) => !current.has(gate) && gate.waiting > 0);
  }

  /** Describes a request's way through the engine. Nothing happens until its `start`. */
  context(head: RequestHead, frontend: Frontend): RequestContext {
    return new RequestContext(this, head, frontend);
  }

  /** Refuses and refunds every request, waiting or yet to come, that cannot start by `time`. */
  closeAt(time: number): void {
    this.closesAt = time;
    for (let last = this.turns.latest(); last && last.rank > time; last = this.turns.latest()) {
      last.item.refuse({ code: 'shutting_down', retryIn: 0 });
    }
    for (const gate of [...this.gates.values(), ...this.draining]) gate.closeAt(time);
  }
}
