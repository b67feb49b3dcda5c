import type { Cluster, Redis } from 'ioredis';
import type { Clock } from '../../util/time/clock.js';
import { messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { SECOND } from '../../util/units.js';
import { showable } from '../../keys/syntax.js';
import type { PermitGrant, PermitRequest, Coordinator } from '../../protect/capacity/coordinator.js';
import { connect } from './client.js';
import { isCallError } from './errors.js';
import type { Link } from './link.js';

type PeerRow = [owner: string, held: number, wants: number, report: string, age: string];
type Answer = [string, string[], string, number, string, number, PeerRow[], number, [string, string][], string[]];

/** Every process listens to this channel too, for what others announce. No owner has this name. */
const EVERYONE = 'all';

/** After Redis has refused the script, each process keeps to its own share for this long. */
const RETRY_AFTER = 2 * SECOND;

/** Keeps each upstream's ledger in Redis. */
export class RedisCoordinator implements Coordinator {
  readonly owner: string;
  private readonly listeners = new Map<string, (news?: string) => void>();
  private readonly requests = new Map<string, PermitRequest>();
  private subscriber: Redis | Cluster | undefined;
  private isRefused = false;
  private hasWarned = false;

  constructor(
    private readonly link: Link,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.owner = link.owner;
    link.on('change', () => {
      // Whatever broke the link may have left this connection on a server that is no longer the one in use.
      if (link.isUp && this.subscriber) this.subscribe();
      this.notifyAll();
    });
  }

  get isUp(): boolean {
    return this.link.isUp && !this.isRefused;
  }

  get processes(): number {
    return this.link.processes;
  }

  async allot(upstream: string, request: PermitRequest): Promise<PermitGrant> {
    const { client, keyPrefix } = this.link;
    this.requests.set(upstream, request);
    const key = `${keyPrefix}protect:{${showable(upstream)}}`;
    const answer = await this.link
      .call((deadline) => client.allot(1, key, deadline, JSON.stringify(request), `${keyPrefix}wake:`, upstream))
      .catch((error: Error) => {
        if (isCallError(error)) this.standDown();
        throw error;
      });
    const [now, turns, askAgainAt, slots, leader, given, peers, clients, pauses, wake] = answer as Answer;
    return {
      now: Number(now),
      turns: turns.map(Number),
      askAgainAt: Number(askAgainAt),
      slots,
      leads: leader === request.owner,
      given,
      peers: peers.map(([owner, held, wants, report, age]) => ({ owner, held, wants, report, age: Number(age) })),
      clients,
      pauses: pauses.map(([target, until]) => [target, Number(until)]),
      wake,
    };
  }

  announce(upstream: string, news: string): void {
    const { client, keyPrefix, isUp } = this.link;
    if (isUp)
      client.publish(`${keyPrefix}wake:${EVERYONE}`, JSON.stringify([this.owner, upstream, news])).catch(() => {});
  }

  watch(upstream: string, listener: (news?: string) => void): void {
    this.listeners.set(upstream, listener);
    if (!this.subscriber) this.subscribe();
  }

  /** Frees the slots that this process still holds, rather than leaving them to lapse. */
  async close(): Promise<void> {
    this.subscriber?.disconnect();
    this.subscriber = undefined;
    const nothing = { held: 0, takes: 0, report: '', wakes: true, wants: 0, extraTurns: 0, pauses: [] };
    await Promise.allSettled(
      Array.from(this.requests, ([upstream, request]) => this.allot(upstream, { ...request, ...nothing })),
    );
  }

  private notifyAll(): void {
    for (const listener of this.listeners.values()) listener();
  }

  private standDown(): void {
    if (this.isRefused) return;
    this.isRefused = true;
    this.notifyAll();
    this.clock.idly(RETRY_AFTER, () => {
      this.isRefused = false;
      this.notifyAll();
    });
  }

  private cannotSubscribe(error: unknown): void {
    if (this.hasWarned || !isCallError(error)) return;
    this.hasWarned = true;
    this.log.warn(
      {},
      `Redis refuses the wake-up channels (${messageOf(error)}), so a freed slot can idle for 500 ms. ` +
        `Add &${this.link.keyPrefix}wake:* to the user's ACL.`,
    );
  }

  /** A wake-up only saves time: those who wait also ask again by themselves. */
  private subscribe(): void {
    this.subscriber?.disconnect();
    const subscriber = (this.subscriber = connect(this.link.config));
    subscriber.on('error', () => {});
    const channels = [this.owner, EVERYONE].map((name) => `${this.link.keyPrefix}wake:${name}`);
    subscriber.on('ready', () => void subscriber.subscribe(...channels).catch((error) => this.cannotSubscribe(error)));
    subscriber.on('message', (channel: string, message: string) => {
      if (channel === channels[0]) return this.listeners.get(message)?.();
      const [owner, upstream, news] = JSON.parse(message) as [string, string, string];
      if (owner !== this.owner) this.listeners.get(upstream)?.(news);
    });
  }
}
