import type { Config } from '../config/model.js';
import { openSocketOf, type Inherited, type OpenSocket, type SocketHandle } from '../downstream/bind.js';
import { Buffers, type Memory } from '../downstream/buffers.js';
import { Connections, type DrainTerms } from '../downstream/connections.js';
import type { Downstream } from '../downstream/downstream.js';
import { Incoming } from '../downstream/http1/incoming.js';
import { Listener } from '../downstream/listener.js';
import type { ServerEnvironment } from '../downstream/server-environment.js';
import { Spool } from '../downstream/spool.js';
import { StalledReplies } from '../downstream/stalled-replies.js';
import { inquire, type Balance, type Inquiry } from '../engine/balances.js';
import { Engine } from '../engine/engine.js';
import type { ConnectionRefusal, RequestRecord } from '../engine/record.js';
import type { IpAddress } from '../http/address.js';
import type { ProxyEnvironment } from '../proxy/environment.js';
import { Exchange } from '../proxy/exchange.js';
import { Via } from '../proxy/via.js';
import type { StateBackend } from '../stores/backend.js';
import { AccessLog } from '../telemetry/access-log.js';
import type { EventLog } from '../telemetry/event-log.js';
import type { Snapshot, UpstreamState } from '../telemetry/snapshot.js';
import { increment, TrafficCounter } from '../telemetry/traffic.js';
import { BoundConnections, type ClientSession } from '../upstream/targets/bound-connections.js';
import type { Answers } from '../upstream/targets/names.js';
import type { Pool } from '../upstream/targets/pool.js';
import { Pools } from '../upstream/targets/pools.js';
import { messageOf } from '../util/errors.js';
import { systemClock } from '../util/time/clock.js';
import { SECOND } from '../util/units.js';
import { boundsFor, keepFreedMemory } from './resources.js';
import type { Runner } from './runner.js';

/** Until its name has been looked up, no sticky request can find its target. So a start waits this long for that. */
const FIRST_LOOKUPS = SECOND;
/** How long an idle connection is kept for a request that may be on its way. After an upgrade there is no hurry. */
const SILENCE = { shutdown: 100, upgrade: 5 * SECOND };

export interface GatewayOptions {
  /** What the gateway calls itself in Via. */
  name: string;
  /** Whether it takes a dead worker's place, and so must start even if the access log cannot be opened. */
  isReplacement?: boolean;
  /** A predecessor's. */
  answers?: Answers;
}

/** The proxy in one process: its listeners, its engine and its connections to upstreams. */
export class Gateway implements Runner, ServerEnvironment, ProxyEnvironment {
  readonly clock = systemClock;
  readonly via: Via;
  readonly engine: Engine;
  readonly pools: Pools;
  readonly bound: BoundConnections;
  readonly memory: Memory;
  readonly isServing = true;
  private readonly traffic = new TrafficCounter(this.clock);
  private readonly connections: Connections;
  private readonly connectionProblems = new Map<string, number>();
  private readonly listeners: Listener[];
  private accessLog: AccessLog | undefined;
  private droppedByFormerLogs = 0;
  private closing: { terms: DrainTerms; cut: Promise<number> } | undefined;

  constructor(
    config: Config,
    private readonly backend: StateBackend,
    readonly log: EventLog,
    { name, isReplacement = false, answers = [] }: GatewayOptions,
  ) {
    const { clock } = this;
    const { store, keyArchive } = backend;
    const bounds = boundsFor(config);
    keepFreedMemory();
    this.via = new Via(name);
    this.memory = {
      requests: new Buffers(bounds.buffers),
      readAhead: new Buffers(bounds.buffers),
      streams: new Buffers(bounds.connections),
      stalledReplies: new StalledReplies(bounds.stalledReplies),
      spool: new Spool(bounds.spoolFiles, clock, log),
    };
    this.bound = new BoundConnections(bounds.boundConnections);
    this.connections = new Connections(bounds, this);
    this.engine = new Engine(config, {
      clock,
      store,
      keyArchive,
      log,
      affinityOf: (routed) => this.pools.of(routed.route.upstream).affinityOf(routed),
      coordinatorFor: (scope) => backend.coordinatorFor(scope),
    });
    this.pools = new Pools(clock, log, config.workers === 1 && !config.redis);
    if (!isReplacement) this.pools.names.inherit(answers);
    this.follow(config);
    if (config.access_log) this.accessLog = new AccessLog(config.access_log, !isReplacement);
    this.listeners = config.listen.map((settings) => new Listener(settings, config.clients, this, this.connections));
  }

  get config(): Config {
    return this.engine.compiled.config;
  }

  get isClosing(): boolean {
    return this.closing !== undefined;
  }

  get handles(): SocketHandle[] {
    return this.listeners.map(({ handle }) => handle);
  }

  async listen(inherited: readonly (Inherited | undefined)[]): Promise<string[]> {
    await this.pools.names.settle(FIRST_LOOKUPS);
    return Promise.all(this.listeners.map((listener, index) => listener.listen(inherited[index])));
  }

  lendSockets<Result>(use: (sockets: OpenSocket[]) => Result): Promise<Result> {
    return Promise.resolve(use(this.handles.map(openSocketOf)));
  }

  answers(): Promise<Answers> {
    return Promise.resolve(this.pools.names.answers);
  }

  reshare(): void {
    // Its pools must stay closed.
    if (this.closing) return;
    this.engine.services.configure(this.config.upstreams, this.config.routes);
    this.pools.configure(this.config, this.engine.services);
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
    this.engine.configure(config);
    this.follow(config);
    config.listen.forEach((settings, index) => this.listeners[index]?.configure(settings));
  }

  reopenLogs(): void {
    try {
      this.accessLog?.sink.reopen();
    } catch (error) {
      this.log.error({}, messageOf(error));
    }
  }

  trusts(peer: IpAddress): boolean {
    return this.engine.compiled.addresses.trusts(peer);
  }

  serve(downstream: Downstream): void {
    new Exchange(this, downstream).start();
  }

  finished(record: RequestRecord): void {
    this.traffic.count(record);
    this.accessLog?.write(record);
  }

  reportCrash(error: unknown): void {
    this.engine.reportCrash(error);
  }

  refused(refusal: ConnectionRefusal): void {
    increment(this.connectionProblems, refusal.code);
    this.accessLog?.writeRefusal(refusal);
  }

  closed(session: ClientSession): void {
    this.bound.close(session);
  }

  async inquire(inquiries: Inquiry[], reset: boolean): Promise<Balance[]> {
    const balances = await inquire(this.engine, inquiries, reset);
    if (reset) for (const { limit, key } of balances) this.traffic.forgetRefusals(limit, key);
    return balances;
  }

  snapshot(): Promise<Snapshot> {
    const upstreams = this.pools.all.map((pool) => [pool.upstream.name, this.stateOf(pool)] as const);
    const held = this.config.upstreams.map((upstream) => this.engine.services.of(upstream).gate?.sendPacer.size ?? 0);
    return Promise.resolve({
      traffic: this.traffic.snapshot(),
      upstreams: Object.fromEntries(upstreams),
      backend: this.backend.state(),
      connections: this.connections.open.size,
      connectionProblems: Object.fromEntries(this.connectionProblems),
      waiting: held.reduce((sum, count) => sum + count, this.engine.waiting),
      bufferedBytes: this.memory.requests.used + this.memory.readAhead.used,
      spooledBytes: this.memory.spool.used,
      droppedLogLines: this.log.sink.dropped + this.droppedByFormerLogs + (this.accessLog?.sink.dropped ?? 0),
    });
  }

  drain(timeout: number): Promise<number> {
    const endsAt = this.clock.now() + timeout;
    const cut = this.close({ endsAt, silence: SILENCE.shutdown, awaitsStreams: false });
    this.engine.closeAt(endsAt - Math.min(timeout / 5, 5 * SECOND));
    return cut;
  }

  retire(timeout: number): Promise<number> {
    return this.close({ endsAt: this.clock.now() + timeout, silence: SILENCE.upgrade, awaitsStreams: true });
  }

  private close(terms: DrainTerms): Promise<number> {
    if (this.closing) Object.assign(this.closing.terms, terms);
    return (this.closing ??= { terms, cut: this.closeOn(terms) }).cut;
  }

  private async closeOn(terms: DrainTerms): Promise<number> {
    for (const listener of this.listeners) listener.close();
    const cut = await this.connections.drain(terms);
    this.pools.close();
    await this.backend.close().finally(() => this.accessLog?.sink.close());
    return cut;
  }

  /** Brings the pools and the counters up to the engine's config. */
  private follow(config: Config): void {
    Incoming.tunnelled = this.engine.compiled.upgrades;
    this.pools.configure(config, this.engine.services);
    for (const pool of this.pools.all) {
      const { gate } = pool.service;
      if (gate) gate.onLease = (slots) => pool.keepAtMost(slots);
    }
    this.traffic.configure(config);
  }

  private stateOf({ upstream, retryBudget, targets, service }: Pool): UpstreamState {
    const gate = upstream.protect && service.gate;
    return {
      retries: retryBudget.retries,
      targets: Object.fromEntries(
        targets.map(({ label, settings, isUp, inProgress }) => [
          label,
          { up: isUp, paused: service.availability.isPaused(settings.url, this.clock.now()), inProgress },
        ]),
      ),
      queue: gate && {
        waiting: service.gates.reduce((sum, { waiting }) => sum + waiting, gate.sendPacer.size),
        likelyWait: gate.waiting > 0 ? gate.admission.longestWait(this.clock.now()) : 0,
        slotsInUse: gate.slots.inUse,
        slots: gate.slots.limit < Infinity ? gate.slots.limit : undefined,
      },
    };
  }
}
