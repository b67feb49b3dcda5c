import type { Clock } from '../../util/time/clock.js';
import type { Log } from '../../util/log.js';
import { joinPaths } from '../../http/paths.js';
import { SECOND } from '../../util/units.js';
import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/upstreams.js';
import type { Connection } from '../transport/connection.js';
import { Dialer, isOwnShortage } from '../transport/dialer.js';
import { DirectReader } from '../transport/direct-reader.js';
import { HealthCheck } from './health-check.js';
import { Health, type CheckResult } from './health.js';
import { ProxyConnection } from '../transport/node-connection.js';
import { UndiciConnection } from '../transport/undici-connection.js';

/** Shorter than the keep-alive of the usual servers, so that a request seldom meets one that is closing. */
const IDLE_TIME = 4 * SECOND;

/** What a target needs from around it. */
export interface TargetHost {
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
  readonly health: Health;
  private readonly dialer: Dialer;
  /** The most recently used comes last and is used first, so that spare ones time out. */
  private readonly idle: Connection[] = [];
  private check: HealthCheck | undefined;
  private isRetired = false;

  constructor(
    readonly address: TargetAddress,
    private upstream: Upstream,
    private readonly host: TargetHost,
    isLast: () => boolean,
  ) {
    const { clock, log } = host;
    this.dialer = new Dialer(address, upstream.tls, clock);
    this.health = new Health(clock, {
      runCheck: (done) => this.runCheck(done),
      isLast,
      mayBeBusy: () => this.inProgress > 0 || !host.isAlone,
      changed: (isUp, cause) => {
        const fields = { upstream: upstream.name, target: address.url };
        log[isUp ? 'info' : 'warn'](fields, `${address.url} is ${isUp ? 'back' : 'taken out'}: ${cause}`);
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
  putBack(connection: Connection): void {
    if (this.isRetired || connection.isBound || !connection.isReusable) return connection.close();
    // Spare connections close oldest first, so this is where they are found.
    if (this.idle.length > 0 && !this.idle[0]!.isReusable) this.idle.shift();
    this.idle.push(connection);
    connection.deadline.set(this.host.clock.now() + IDLE_TIME);
  }

  connect(timeout: number, forTunnel: boolean, done: (result: Connection | Error) => void): void {
    // A server with a thread for each connection would leave a new one waiting behind an idle one, or behind a check.
    if (this.upstream.protect?.concurrency) this.takeIdle()?.close();
    if (this.isFull) this.check?.skip();
    this.dial(timeout, forTunnel, done);
  }

  closeIdleConnections(): void {
    for (const connection of this.idle.splice(0)) connection.close();
  }

  /** Whether its requests take every slot of the upstream. */
  private get isFull(): boolean {
    return this.inProgress >= (this.upstream.protect?.concurrency?.max ?? Infinity);
  }

  private dial(timeout: number, forTunnel: boolean, done: (result: Connection | Error) => void): void {
    const { clock } = this.host;
    const { lenient } = this.upstream;
    const reader = forTunnel || lenient ? undefined : new DirectReader();
    this.dialer.dial(timeout, reader, (socket) => {
      if (socket instanceof Error && isOwnShortage(socket)) this.host.closeIdleConnections();
      if (socket instanceof Error) done(socket);
      else if (reader) done(new UndiciConnection(socket, reader, clock));
      else done(new ProxyConnection(socket, lenient, clock));
    });
  }

  /** Requests in progress finish, and nothing is kept open after them. */
  retire(): void {
    this.isRetired = true;
    this.health.stop();
    this.closeIdleConnections();
  }

  private runCheck(done: (result: CheckResult) => void): void {
    const { health, timeout } = this.upstream;
    const request = health && {
      path: joinPaths(this.address.basePath, health.path),
      host: this.hostFor(undefined),
      dueAt: this.host.clock.now() + health.every,
    };
    const check = (this.check = new HealthCheck(request, done));
    if (this.isFull && !this.health.isFailing) return check.skip();
    // A new connection might wait for the very thread that an idle one holds.
    const idle = health && this.takeIdle();
    if (idle) check.run(idle, true);
    else this.dial(Math.min(timeout.connect, health?.every ?? Infinity), false, (result) => check.run(result, false));
  }
}
