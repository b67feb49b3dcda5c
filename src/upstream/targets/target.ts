import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/upstreams.js';
import { joinPaths } from '../../http/paths.js';
import type { Availability } from '../../protect/availability.js';
import type { Log } from '../../util/log.js';
import type { Clock } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Connection } from '../transport/connection.js';
import { isOwnShortage } from '../transport/dialer.js';
import { Http1Transport, type Purpose, type Transport } from '../transport/transport.js';
import { HealthCheck } from './health-check.js';
import { Health, type CheckResult } from './health.js';

/** Shorter than the keep-alive of the usual servers, so that a request seldom meets one that is closing. */
const IDLE_TIME = 4 * SECOND;

/** What a target needs from around it. */
export interface TargetEnvironment {
  readonly clock: Clock;
  readonly log: Log;
  /** Whether no other worker or gateway is known to use the same targets. */
  readonly isAlone: boolean;
  /** The process has run out of descriptors. */
  closeIdleConnections(): void;
}

/** One server of an upstream: its kept-alive connections, its load and its health. */
export class Target {
  inProgress = 0;
  /** Those of its requests in progress that have become WebSockets or event streams. */
  streams = 0;
  readonly health: Health;
  private readonly transport: Transport;
  /** The most recently used comes last and is used first, so that spare ones time out. */
  private readonly idle: Connection[] = [];
  private check: HealthCheck | undefined;
  private isRetired = false;

  constructor(
    readonly address: TargetAddress,
    private upstream: Upstream,
    private readonly availability: Availability,
    private readonly environment: TargetEnvironment,
  ) {
    const { clock, log, isAlone } = environment;
    const { url } = address;
    this.transport = new Http1Transport(address, upstream, clock);
    this.health = new Health(url, availability, clock, {
      runCheck: (done) => this.runCheck(done),
      mayBeBusy: () => this.isFull || (availability.isLast(url) && (this.inProgress > this.streams || !isAlone)),
      changed: (isUp, cause) => {
        const fields = { upstream: this.upstream.name, target: url };
        log[isUp ? 'info' : 'warn'](fields, `${url} is ${isUp ? 'back' : 'taken out'}: ${cause}`);
      },
    });
  }

  configure(upstream: Upstream): void {
    this.upstream = upstream;
    this.health.configure(upstream.health);
  }

  /** The Host header for a request whose client asked for `authority`. */
  hostFor(authority: string | undefined): string {
    const setting = this.upstream.host_header ?? (this.address.secure ? 'upstream' : 'client');
    if (setting === 'client') return authority || this.address.authority;
    return setting === 'upstream' ? this.address.authority : setting;
  }

  takeIdle(): Connection | undefined {
    let connection = this.idle.pop();
    while (connection && !connection.isReusable) connection = this.idle.pop();
    return connection;
  }

  /** For a connection that has carried an exchange to its end. */
  putBack(connection: Connection, now: number): void {
    if (this.isRetired || connection.isBound || !connection.isReusable) return connection.close();
    // Spare connections close oldest first, so this is where they are found.
    if (this.idle[0]?.isReusable === false) this.idle.shift();
    this.idle.push(connection);
    connection.deadline.set(now + IDLE_TIME);
  }

  /** As a Transport's `open`. */
  connect(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void {
    // A server with a thread for each connection would leave a new one waiting behind an idle one, or behind a check.
    if (this.upstream.protect?.concurrency) this.takeIdle()?.close();
    if (this.isFull) this.check?.skip();
    return this.transport.open(purpose, timeout, (result) => {
      if (result instanceof Error && isOwnShortage(result)) this.environment.closeIdleConnections();
      done(result);
    });
  }

  closeIdleConnections(kept = 0): void {
    for (const connection of this.idle.splice(0, this.idle.length - Math.max(0, kept))) connection.close();
  }

  /** Requests in progress finish, and nothing is kept open after them. */
  retire(): void {
    this.isRetired = true;
    this.health.stop();
    this.closeIdleConnections();
  }

  /** Whether its requests take its whole share of the upstream's slots. */
  private get isFull(): boolean {
    const slots = this.upstream.protect?.concurrency?.max;
    if (!slots || !this.availability.isUp(this.address.url)) return false;
    return this.inProgress - this.streams >= Math.max(1, Math.floor(slots / this.availability.targetsUp));
  }

  private runCheck(done: (result: CheckResult) => void): void {
    const { health, timeout } = this.upstream;
    const request = health && {
      path: joinPaths(this.address.basePath, health.path),
      host: this.hostFor(undefined),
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
