import type { Clock } from '../../util/time/clock.js';
import type { Log } from '../../util/log.js';
import type { Config, RedisConfig, Scope } from '../../config/model.js';
import type { Coordinator } from '../../protect/sharing/coordinator.js';
import type { Store } from '../../limits/store.js';
import type { StateBackend, BackendState, InstanceBackend } from '../backend.js';
import { FallbackStore } from '../fallback.js';
import { LeasingStore } from '../leases.js';
import { ScopedStore } from '../scoped.js';
import type { Reset } from '../standby.js';
import { createClient } from './client.js';
import { RedisCoordinator } from './coordinator.js';
import { RedisCounters } from './counters.js';
import { DebtCollector } from './debt-collector.js';
import { Link } from './link.js';

/** Counters and capacity in Redis, with this instance's own behind it: for `scope: instance`, and for when it fails. */
export class RedisBackend implements StateBackend {
  readonly store: Store;
  readonly keyArchive: StateBackend['keyArchive'];
  private readonly link: Link;
  private readonly collector: DebtCollector;
  private readonly counters: RedisCounters;
  private readonly leases: LeasingStore;
  private readonly fallback: FallbackStore;
  private readonly coordinator: RedisCoordinator;

  /** @param processesHere how many processes share `own` */
  constructor(
    config: RedisConfig,
    private readonly own: InstanceBackend,
    processesHere: number,
    clock: Clock,
    log: Log,
  ) {
    const link = (this.link = new Link(createClient(config), config, processesHere, clock, log));
    this.counters = new RedisCounters(link, clock, {
      answered: (charge) => this.fallback.answered(charge),
      refunded: (receipt) => this.fallback.refunded(receipt),
    });
    this.leases = new LeasingStore(this.counters, clock);
    this.fallback = new FallbackStore(this.leases, own, config.on_failure, {
      isUp: () => link.isUp,
      share: () => Math.min(1, processesHere / link.processes),
      announceReset: ({ limit, rule, key }) => {
        const reset: Reset = { kind: rule.kind, id: limit.id, key, at: clock.wall() };
        return link.announceReset(JSON.stringify(reset));
      },
    });
    this.keyArchive = own.keyArchive;
    this.store = new ScopedStore(this.fallback, own.store);
    this.coordinator = new RedisCoordinator(link, clock, log);
    this.collector = new DebtCollector(link, own.standby, clock);
    link.on('change', () => link.isUp && void this.collector.collect());
    link.on('late', (duration) => {
      own.standby.holdDebts(link.owner, duration);
      if (duration === 0) void this.collector.collect();
    });
    link.on('reset', (announcement) => own.standby.reset(JSON.parse(announcement) as Reset));
  }

  /** What was owed from before is added first, so that the first requests see it. */
  async open(): Promise<void> {
    await this.link.open();
    await this.collector.collect();
  }

  coordinatorFor(scope: Scope): Coordinator | undefined {
    return scope === 'fleet' ? this.coordinator : this.own.coordinatorFor(scope);
  }

  async prepare(config: Config): Promise<void> {
    await this.own.prepare(config);
    void this.collector.collect();
  }

  state(): BackendState {
    const { isUp, cause, processes, calls, failures, eviction } = this.link;
    return {
      ...this.own.state(),
      redis: {
        isUp,
        cause,
        processes,
        calls,
        failures,
        fallbacks: this.fallback.decisions,
        evictionPolicy: eviction.policy,
      },
    };
  }

  async close(): Promise<void> {
    this.leases.close();
    this.counters.close();
    await this.collector.close();
    await this.coordinator.close();
    await this.link.close();
    await this.own.close();
  }
}
