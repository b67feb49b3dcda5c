import { isIP } from 'node:net';
import type { Config, Upstream } from '../../config/model.js';
import type { Services } from '../../protect/service.js';
import type { Log } from '../../util/log.js';
import type { Clock } from '../../util/time/clock.js';
import { Names } from './names.js';
import { Pool } from './pool.js';
import type { TargetEnvironment } from './target.js';

/** A pool for each upstream, by its id, kept across reloads. */
export class Pools implements TargetEnvironment {
  readonly names: Names;
  private byId = new Map<string, Pool>();
  /** A request may outlive its config. */
  private readonly byUpstream = new WeakMap<Upstream, Pool>();

  constructor(
    readonly clock: Clock,
    readonly log: Log,
    readonly isAlone: boolean,
  ) {
    this.names = new Names(clock, log, (name) => this.byId.forEach((pool) => pool.nameChanged(name)));
  }

  get all(): Pool[] {
    return [...this.byId.values()];
  }

  configure({ upstreams, secret }: Config, services: Services): void {
    const unused = this.byId;
    const hosts = upstreams.flatMap(({ url }) => url.flatMap(({ socket }) => ('host' in socket ? socket.host : [])));
    this.names.follow(new Set(hosts.filter((host) => !isIP(host))));
    this.byId = new Map();
    for (const upstream of upstreams) {
      const pool = unused.get(upstream.id) ?? new Pool(upstream, services.of(upstream), this);
      unused.delete(upstream.id);
      this.byId.set(upstream.id, pool);
      this.byUpstream.set(upstream, pool);
      pool.configure(upstream, secret);
    }
    for (const pool of unused.values()) pool.close();
  }

  of(upstream: Upstream): Pool {
    const pool = this.byUpstream.get(upstream);
    if (!pool) throw new Error(`the upstream ${upstream.name} was never configured`);
    return pool;
  }

  closeIdleConnections(): void {
    for (const { targets } of this.byId.values()) for (const target of targets) target.closeIdleConnections();
  }

  close(): void {
    this.names.follow([]);
    for (const pool of this.byId.values()) pool.close();
  }
}
