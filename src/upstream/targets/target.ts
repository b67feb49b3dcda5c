import type { Upstream } from '../../config/model.js';
import type { TargetSettings } from '../../config/schema/targets.js';
import { bracketed } from '../../http/address.js';
import { joinPaths } from '../../http/paths.js';
import type { Gate } from '../../protect/gate.js';
import { hashOf } from '../../util/hash.js';
import type { Log } from '../../util/log.js';
import type { Clock } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Connection } from '../transport/connection.js';
import { isOwnShortage } from '../transport/dialer.js';
import { Http2Transport } from '../transport/http2-transport.js';
import { DualStackTransport, UnresolvedTransport } from '../transport/named-transports.js';
import { Http1Transport, type Purpose, type Transport } from '../transport/transport.js';
import type { Endpoint } from './endpoints.js';
import { HealthCheck } from './health-check.js';
import { Health, type CheckResult } from './health.js';
import type { Name, Names } from './names.js';

/** Shorter than the keep-alive of the usual servers, so that a request seldom meets one that is closing. */
const IDLE_TIME = 4 * SECOND;

/** What a target needs from around it. */
export interface TargetEnvironment {
  readonly clock: Clock;
  readonly log: Log;
  readonly names: Names;
  /** Whether no other worker or gateway is known to use the same targets. */
  readonly isAlone: boolean;
  /** The process has run out of descriptors. */
  closeIdleConnections(): void;
}

/** The pool that a target belongs to. */
export interface TargetOwner {
  readonly upstream: Upstream;
  readonly targetsInUse: number;
  /** Whether no other target is up. */
  isLast(target: Target): boolean;
  healthChanged(): void;
}

/** One server of an upstream: its kept-alive connections, its load and its health. */
export class Target {
  inProgress = 0;
  /** Those of its requests in progress that have become WebSockets or event streams. */
  streams = 0;
  /** Among targets with the same load, the one for which this is lowest goes next. */
  turnAt = 0;
  /** The queue for its slots, if it has a `concurrency` of its own. */
  gate: Gate | undefined;
  readonly id: string;
  readonly hash: number;
  readonly health: Health;
  private transport: Transport;
  /** The most recently used comes last and is used first, so that spare ones time out. */
  private readonly idle: Connection[] = [];
  private check: HealthCheck | undefined;
  /** `closed`: nothing is kept open for it. `retired`: nor is it given any more requests. */
  private state: 'open' | 'closed' | 'retired' = 'open';

  /** @param name its URL's host, if that is not an address */
  constructor(
    public settings: TargetSettings,
    private endpoint: Endpoint,
    readonly name: Name | undefined,
    private readonly owner: TargetOwner,
    private readonly environment: TargetEnvironment,
  ) {
    const { clock, log, isAlone } = environment;
    this.id = endpoint.id;
    this.hash = hashOf(this.id);
    this.transport = this.newTransport();
    this.health = new Health(clock, {
      runCheck: (done) => this.runCheck(done),
      isLast: () => owner.isLast(this),
      mayBeBusy: () => this.isFull || (owner.isLast(this) && (this.inProgress > this.streams || !isAlone)),
      changed: (isUp, cause) => {
        const fields = { upstream: owner.upstream.name, target: this.label };
        log[isUp ? 'info' : 'warn'](fields, `${this.label} is ${isUp ? 'back' : 'taken out'}: ${cause}`);
        owner.healthChanged();
      },
    });
  }

  get label(): string {
    return this.endpoint.label;
  }

  get tier(): number {
    return this.endpoint.tier;
  }

  /** A target with a weight of 0 is in a tier of its own, where all are equal. */
  get weight(): number {
    return this.settings.weight || 1;
  }

  /** The addresses of its name, as they stand in a URL. */
  get hosts(): string[] {
    return this.endpoint.addresses.map(bracketed);
  }

  get isUp(): boolean {
    return this.health.isUp && this.state !== 'retired';
  }

  /** Whether even the requests that stick to it must go elsewhere. */
  get isLost(): boolean {
    return this.health.isLost || this.state === 'retired';
  }

  /** Whether a request would have a slot there at once. */
  get hasRoom(): boolean {
    return this.gate?.hasFreeSlot ?? true;
  }

  get load(): number {
    return (this.inProgress + (this.gate?.waiting ?? 0)) / this.weight;
  }

  configure(settings: TargetSettings, endpoint: Endpoint): void {
    const isSame = endpoint.addresses.join() === this.endpoint.addresses.join();
    this.settings = settings;
    this.endpoint = endpoint;
    if (!isSame) {
      this.transport.close?.();
      this.transport = this.newTransport();
    }
    this.health.configure(this.upstream.health);
  }

  useGate(gate: Gate | undefined): void {
    this.gate = gate;
    if (gate) gate.onLease = (slots) => this.keepAtMost(slots);
  }

  /** The Host header for a request whose client asked for `authority`. */
  hostFor(authority: string | undefined): string {
    const setting = this.upstream.host_header ?? (this.settings.secure ? 'upstream' : 'client');
    if (setting === 'client') return authority || this.settings.authority;
    return setting === 'upstream' ? this.settings.authority : setting;
  }

  takeIdle(): Connection | undefined {
    let connection = this.idle.pop();
    while (connection && !connection.isReusable) connection = this.idle.pop();
    return connection ?? this.transport.spare?.();
  }

  /** For a connection that has carried an exchange to its end. */
  putBack(connection: Connection, now: number): void {
    if (this.state !== 'open' || connection.isBound || !connection.isReusable || this.upstream.http2)
      return connection.close();
    // Spare connections close oldest first, so this is where they are found.
    if (this.idle[0]?.isReusable === false) this.idle.shift();
    this.idle.push(connection);
    connection.deadline.set(now + IDLE_TIME);
  }

  /** As a Transport's `open`. */
  connect(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void {
    // A server with a thread for each connection would leave a new one waiting behind an idle one, or behind a check.
    if (this.upstream.protect?.concurrency && !this.upstream.http2) this.takeIdle()?.close();
    if (this.isFull) this.check?.skip();
    return this.transport.open(purpose, timeout, (result) => {
      if (result instanceof Error && isOwnShortage(result)) this.environment.closeIdleConnections();
      else if (result instanceof Error) this.name?.refresh();
      done(result);
    });
  }

  closeIdleConnections(kept = 0): void {
    for (const connection of this.idle.splice(0, this.idle.length - Math.max(0, kept))) connection.close();
  }

  /** Closes idle connections, so that it has no more than `count` in all. */
  keepAtMost(count: number): void {
    this.closeIdleConnections(count - this.inProgress + this.streams);
  }

  /** Requests in progress finish, and nothing is kept open after them. */
  close(): void {
    this.state = 'closed';
    this.health.stop();
    this.transport.close?.();
    this.closeIdleConnections();
  }

  /** It is no longer one of its upstream's targets. */
  retire(): void {
    this.close();
    this.state = 'retired';
  }

  private get upstream(): Upstream {
    return this.owner.upstream;
  }

  /** Whether its requests take all its own slots, or its whole share of the upstream's. */
  private get isFull(): boolean {
    const slots = this.upstream.protect?.concurrency?.max;
    if (!slots || !this.health.isUp) return false;
    const share = Math.max(1, Math.floor(slots / this.owner.targetsInUse));
    return this.inProgress - this.streams >= Math.min(share, this.settings.concurrency ?? Infinity);
  }

  private newTransport(): Transport {
    const { settings, upstream, name, endpoint } = this;
    const { clock } = this.environment;
    const at = (address?: string): Transport =>
      new (upstream.http2 ? Http2Transport : Http1Transport)(settings, address, upstream, clock);
    const [first, second] = endpoint.addresses;
    if (name && !first) return new UnresolvedTransport(name, clock);
    return second ? new DualStackTransport([at(first), at(second)], clock) : at(first);
  }

  private runCheck(done: (result: CheckResult) => void): void {
    const { health, timeout } = this.upstream;
    const request = health && {
      path: joinPaths(this.settings.basePath, health.path),
      service: health.service,
      host: health.host ?? this.hostFor(undefined),
      dueAt: this.environment.clock.now() + health.every,
    };
    const check = (this.check = new HealthCheck(request, done));
    if (this.isFull && !this.health.isFailing) return check.skip();
    // A new connection might wait for the very thread that an idle one holds.
    const idle = health && this.takeIdle();
    if (idle) return check.run(idle, true);
    this.transport.open('request', Math.min(timeout.connect, health?.every ?? Infinity), (result) =>
      check.run(result, false),
    );
  }
}
