import { setTimeout as sleep } from 'node:timers/promises';
import { systemClock } from '../util/time/clock.js';
import { messageOf } from '../util/errors.js';
import { SECOND } from '../util/units.js';
import type { Config } from '../config/model.js';
import { inquire, type Balance, type Inquiry } from '../engine/balances.js';
import { Engine } from '../engine/engine.js';
import type { StateBackend } from '../stores/backend.js';
import { AccessLog } from '../telemetry/access-log.js';
import type { EventLog } from '../telemetry/event-log.js';
import type { ConnectionRefusal, RequestRecord } from '../telemetry/record.js';
import { mapValues, type Snapshot, type UpstreamState } from '../telemetry/snapshot.js';
import { increment, TrafficCounter } from '../telemetry/traffic.js';
import { Pools, type Pool } from '../upstream/targets/pool.js';
import { Buffers } from '../downstream/buffers.js';
import { Connections } from '../downstream/connections.js';
import { Listener } from '../downstream/http1/listener.js';
import { boundsFor } from './resources.js';
import type { Runner } from './runner.js';
import { tuneRuntime } from './v8-flags.js';
import type { Services } from '../proxy/services.js';
import { StalledReplies } from '../downstream/stalled-replies.js';

/** The proxy in one process: its listeners, its engine and its connections to upstreams. */
export class Gateway implements Services, Runner {
  readonly clock = systemClock;
  readonly engine: Engine;
  readonly pools: Pools;
  readonly buffers: Buffers;
  readonly readAhead: Buffers;
  readonly stalledReplies: StalledReplies;
  readonly isServing = true;
  isClosing = false;
  private readonly traffic = new TrafficCounter(this.clock);
  private readonly connections: Connections;
  private readonly connectionProblems = new Map<string, number>();
  private readonly listeners: Listener[];
  private accessLog: AccessLog | undefined;
  private droppedByFormerLogs = 0;

  constructor(
    config: Config,
    private readonly backend: StateBackend,
    readonly log: EventLog,
    readonly name: string,
  ) {
    const bounds = boundsFor(config);
    this.buffers = new Buffers(bounds.buffers);
    this.readAhead = new Buffers(bounds.buffers);
    this.stalledReplies = new StalledReplies(bounds.stalledReplies);
    this.connections = new Connections(bounds, this);
    this.engine = new Engine(config, {
      clock: this.clock,
      store: backend.store,
      keyArchive: backend.keyArchive,
      log,
      coordinatorFor: (scope) => backend.coordinatorFor(scope),
      isTargetUp: (upstream, url) => this.pools.byName.get(upstream)?.find(url)?.health.isUp ?? true,
    });
    this.pools = new Pools({ clock: this.clock, log, isAlone: config.workers === 1 && !config.redis });
    this.pools.configure(config.upstreams);
    this.traffic.configure(config);
    if (config.access_log) this.accessLog = new AccessLog(config.access_log);
    this.listeners = config.listen.map((settings) => new Listener(settings, config.clients, this, this.connections));
  }

  listen(): Promise<string[]> {
    tuneRuntime();
    return Promise.all(this.listeners.map((listener) => listener.listen()));
  }

  async configure(config: Config): Promise<void> {
    // Whatever can fail comes before anything is changed.
    await this.backend.prepare(config);
    const former = this.accessLog;
    if (config.access_log !== (former?.destination ?? false)) {
      this.accessLog = config.access_log ? new AccessLog(config.access_log) : undefined;
      this.droppedByFormerLogs += former?.sink.dropped ?? 0;
      void former?.sink.close();
    }
    this.pools.configure(config.upstreams);
    this.engine.configure(config);
    this.traffic.configure(config);
    config.listen.forEach(({ tls }, index) => tls && this.listeners[index]!.setCertificate(tls));
  }

  reopenLogs(): void {
    try {
      this.accessLog?.sink.reopen();
    } catch (error) {
      this.log.error({}, messageOf(error));
    }
  }

  finished(record: RequestRecord): void {
    this.traffic.count(record);
    this.accessLog?.write(record);
  }

  refused(refusal: ConnectionRefusal): void {
    increment(this.connectionProblems, refusal.code);
    this.accessLog?.writeRefusal(refusal);
  }

  async inquire(inquiries: Inquiry[], reset: boolean): Promise<Balance[]> {
    const balances = await inquire(this.engine, inquiries, reset);
    if (reset) for (const { limit, key } of balances) this.traffic.forgetRefusals(limit, key);
    return balances;
  }

  snapshot(): Promise<Snapshot> {
    return Promise.resolve({
      traffic: this.traffic.snapshot(),
      upstreams: mapValues(this.pools.byName, (pool) => this.stateOf(pool)),
      backend: this.backend.state(),
      connections: this.connections.open.size,
      connectionProblems: Object.fromEntries(this.connectionProblems),
      waiting: this.engine.crowd.waiting,
      bufferedBytes: this.buffers.used + this.readAhead.used,
      droppedLogLines: this.log.sink.dropped + this.droppedByFormerLogs + (this.accessLog?.sink.dropped ?? 0),
    });
  }

  async drain(timeout: number): Promise<number> {
    const { open } = this.connections;
    const endsAt = this.clock.now() + timeout;
    this.isClosing = true;
    for (const listener of this.listeners) listener.close();
    this.engine.closeAt(endsAt - Math.min(timeout / 5, 5 * SECOND));

    // A request that is already on its way over a kept-alive connection still gets its answer.
    await sleep(Math.min(100, timeout));
    const isAwaited = (): boolean => [...open.values()].some(({ exchange }) => exchange && !exchange.isStream);
    for (const { socket, exchange } of open.values()) if (!exchange) socket.destroySoon();
    while (isAwaited() && this.clock.now() < endsAt) await sleep(20);

    const cut = [...open.values()].filter(({ exchange }) => exchange && !exchange.isStream).length;
    for (const { socket, exchange } of open.values()) {
      if (exchange) exchange.cut();
      else socket.destroy();
    }
    while (open.size > 0) await sleep(1);
    this.pools.configure([]);
    this.connections.close();
    await this.backend.close().finally(() => this.accessLog?.sink.close());
    return cut;
  }

  private stateOf({ upstream, retries, targets }: Pool): UpstreamState {
    const gate = this.engine.gates.get(upstream.name);
    return {
      retries,
      targets: Object.fromEntries(
        targets.map(({ address: { url }, health, inProgress }) => [
          url,
          { up: health.isUp, paused: gate?.pauses.has(url) ?? false, inProgress },
        ]),
      ),
      queue: gate && {
        waiting: gate.waiting,
        likelyWait: gate.waiting > 0 ? gate.longestWait : 0,
        slotsInUse: gate.slots.inUse,
        slots: gate.slots.limit < Infinity ? gate.slots.limit : undefined,
      },
    };
  }
}
