import { messageOf } from '../util/errors.js';
import type { ProblemCode } from '../http/problems.js';
import type { RequestContext } from '../engine/request-context.js';
import type { Binding } from './targets/bound-connections.js';
import type { Connection } from './transport/connection.js';
import { ConnectTimeout, isOwnShortage } from './transport/dialer.js';
import type { Pool } from './targets/pool.js';
import type { Target } from './targets/target.js';

/** RFC 9110, section 9.2.2. */
const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE', 'QUERY']);

export interface AttemptHooks {
  /** The upstream's pace allows the request to be written now. */
  connected(connection: Connection, target: Target): void;
  gaveUp(code: ProblemCode, cause: string): void;
}

/** Finds a request a target and a connection, and another after a failure, as long as that is safe. */
export class Attempts {
  /** The one being tried, or last tried. */
  target: Target | undefined;
  private failedTargets: Target[] | undefined;
  private retriesLeft: number;
  private isReused = false;
  private isStopped = false;

  constructor(
    private readonly context: RequestContext,
    private readonly pool: Pool,
    private readonly forTunnel: boolean,
    private readonly hooks: AttemptHooks,
  ) {
    this.retriesLeft = pool.upstream.retries;
  }

  /** @param binding the connection that the client has signed in */
  start(binding: Binding | undefined): void {
    const { pool } = this;
    if (binding && !this.forTunnel) return this.try(binding.target, binding.connection);
    binding?.connection.close();
    const probes = this.context.ticket?.probes;
    const target = (probes && pool.find(probes)) || pool.pick(this.context.gate?.pauses, undefined);
    if (!target) return this.hooks.gaveUp('upstream_down', 'no target is up');
    pool.earnRetry();
    this.try(target, this.forTunnel ? undefined : target.takeIdle());
  }

  /** After a connection broke before any reply. */
  retry(cause: string, wasSent: boolean, canResend: boolean): void {
    // A kept-alive connection that had closed unnoticed is nobody's failure.
    if (this.isReused && !wasSent) return this.try(this.target!, undefined);
    if (!this.isReused) this.blame(cause);
    const isSafe = !wasSent || (canResend && IDEMPOTENT.has(this.context.request.method));
    if (!isSafe || !this.tryAgain(wasSent)) this.hooks.gaveUp('upstream_failed', cause);
  }

  /** Holds a failed request against its target. */
  blame(cause: string): void {
    this.target!.health.failed(cause, true);
  }

  stop(): void {
    this.isStopped = true;
    if (this.target) this.target.inProgress--;
  }

  private try(target: Target, idle: Connection | undefined): void {
    if (this.target) this.target.inProgress--;
    this.target = target;
    target.inProgress++;
    this.isReused = idle !== undefined;
    if (idle) return this.awaitPace(idle);
    target.connect(this.context.route!.timeout.connect, this.forTunnel, (result) => {
      if (!(result instanceof Error)) return this.awaitPace(result);
      const cause = `cannot connect to ${target.address.url}: ${messageOf(result)}`;
      if (isOwnShortage(result)) return this.isStopped ? undefined : this.hooks.gaveUp('too_many_connections', cause);
      target.health.failed(cause, false);
      if (this.isStopped || this.tryAgain(false)) return;
      this.hooks.gaveUp(result instanceof ConnectTimeout ? 'upstream_timeout' : 'upstream_unreachable', cause);
    });
  }

  private tryAgain(wasSent: boolean): boolean {
    if (this.retriesLeft === 0) return false;
    const { pool } = this;
    const pauses = this.context.gate?.pauses;
    const other = pool.pick(pauses, (this.failedTargets = [...(this.failedTargets ?? []), this.target!]));
    const target = other ?? pool.pick(pauses, undefined);
    // Taking an unsent request to another target adds to nobody's load, so it needs no budget.
    if (!target || ((wasSent || !other) && !pool.spendRetry())) return false;
    this.retriesLeft--;
    pool.retries++;
    if (wasSent) this.context.gate?.countRetry(this.context.ticket!);
    this.try(target, undefined);
    return true;
  }

  private awaitPace(connection: Connection): void {
    if (this.isStopped) return connection.close();
    const { gate, route } = this.context;
    if (!gate || gate.sendPacer.tryPass(route!.cost)) return this.hooks.connected(connection, this.target!);
    gate.sendPacer.join(route!.cost, () => {
      if (this.isStopped) connection.close();
      else this.hooks.connected(connection, this.target!);
    });
  }
}
