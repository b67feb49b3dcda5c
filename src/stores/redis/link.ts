import { randomBytes } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import type { Clock, Timer } from '../../util/time/clock.js';
import { Failure, messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { formatDuration, KB, MINUTE, SECOND } from '../../util/units.js';
import type { RedisConfig } from '../../config/model.js';
import { confirmDatabase, keyPrefixOf, mastersOf, type Client } from './client.js';
import { isCallError, isCrossSlot, isMigrating, isMissingDatabase, isOutOfMemory } from './errors.js';
import { EvictionWatch } from './eviction.js';

const BEAT_EVERY = SECOND;
const RETRY_EVERY = 250;
/** A connection that has not answered for this long is replaced. */
const HANG_UP_AFTER = 2 * SECOND;
/** A script that starts more than this long after the timeout does nothing. One that is less late is refunded. */
const LATENESS = SECOND;
/**
 * After an out-of-memory error, heartbeats carry this much padding, so that they succeed only once Redis has real room
 * again.
 */
const HEADROOM = 128 * KB;
const BEATS_BETWEEN_CHECKS = 5;

interface LinkEvents {
  change: [];
  reset: [announcement: string];
  /** Calls that have timed out may still be charged, and then refunded, for this long. 0 once none may. */
  late: [duration: number];
}

/**
 * The connection to Redis, and whether it can be relied on. A frozen Redis looks connected, so every call has its
 * own deadline. After one failure no call is tried until a heartbeat succeeds.
 */
export class Link extends EventEmitter<LinkEvents> {
  readonly owner = randomBytes(8).toString('hex');
  readonly keyPrefix: string;
  readonly eviction: EvictionWatch;
  /** Whether a call's keys must share one hash slot: in a Cluster, or after any endpoint has answered CROSSSLOT. */
  isSharded: boolean;
  isUp = false;
  calls = 0;
  failures = 0;
  /** Why it is down. */
  cause: string | undefined;
  /** The last few counts of processes. Just after Redis restarts, a count misses those that have not reconnected. */
  private counts: number[];
  private hasCounted = false;
  /** Redis's clock minus ours. */
  private clockOffset = 0;
  private connectionError = '';
  private answeredAt: number;
  private timer: Timer | undefined;
  private isClosed = false;
  private beats = 0;
  /** Settles when the last call that timed out has been answered, or can no longer run. */
  private lateCalls: Promise<unknown> | undefined;
  /** On Redis's clock. */
  private resetsHeardUntil = '0';
  private reportedAt = -Infinity;

  constructor(
    readonly client: Client,
    readonly config: RedisConfig,
    processesHere: number,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    super();
    this.keyPrefix = keyPrefixOf(config);
    this.eviction = new EvictionWatch(client, log);
    this.isSharded = client instanceof Cluster;
    this.counts = [config.expected_instances * processesHere];
    this.answeredAt = clock.now();
    client.on('error', (error: Error & { lastNodeError?: Error }) => {
      this.connectionError = messageOf(error.lastNodeError ?? error);
      if (this.isUp && isMissingDatabase(error)) this.goDown(error);
    });
    client.on('ready', () => (this.connectionError = ''));
  }

  /** How many processes share this Redis. */
  get processes(): number {
    return Math.max(...this.counts);
  }

  private get processesKey(): string {
    return `${this.keyPrefix}processes`;
  }

  /**
   * Waits a moment for Redis, so that the first requests are not decided without it.
   * @throws Failure if it lacks the database
   */
  async open(): Promise<void> {
    await once(this.client, 'ready', { signal: AbortSignal.timeout(2 * SECOND) }).catch(() => {});
    if (isMissingDatabase(this.connectionError)) {
      const cause = this.connectionError;
      await this.close();
      throw new Failure(`redis.url names a database that this Redis does not have (${cause})`);
    }
    await this.beat(Math.max(SECOND, this.config.timeout));
  }

  /** Tells every process of a reset. Resolves once all have heard, or have had two heartbeats in which to hear. */
  async announceReset(announcement: string): Promise<void> {
    const [, announcedAt] = await this.call(() => this.heartbeat(announcement));
    const yetToHear = (): Promise<number> => this.client.zcount(this.processesKey, '-inf', `(${announcedAt}`);
    for (let waited = 0; waited < 2 * BEAT_EVERY && (await this.call(yetToHear)) > 0; waited += 100) await sleep(100);
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.timer?.cancel();
    await this.lateCalls;
    if (this.isUp)
      await this.within(this.config.timeout, this.client.zrem(this.processesKey, this.owner)).catch(() => {});
    this.client.disconnect();
    this.isUp = false;
    this.cause = 'it has been closed';
    this.emit('change');
  }

  /**
   * Rejects unless the answer comes within the timeout. The call is never repeated.
   * @param send is given the time, on Redis's clock, after which the script must do nothing
   * @param onLate is given an answer that comes after all
   */
  async call<Result>(
    send: (deadline: number) => Promise<Result>,
    onLate?: (result: Result) => Promise<void>,
  ): Promise<Result> {
    if (!this.isUp) throw new Error(this.cause);
    const { timeout } = this.config;
    this.calls++;
    // The nodes of a Cluster each have their own clock.
    const answer = send(
      this.client instanceof Cluster ? 0 : Math.ceil(this.clock.now() + this.clockOffset + timeout + LATENESS),
    );
    try {
      return await this.within(timeout, answer);
    } catch (error) {
      const undone = answer.then(onLate, () => {});
      if (onLate) this.awaitLate(undone, LATENESS + timeout);
      if (isCrossSlot(error)) this.isSharded = true;
      else if (!isMigrating(error)) this.failed(error);
      throw error;
    }
  }

  /** Notes an error that concerns one call or one key. Redis stays in use for all others. */
  reportCallError(cause: string): void {
    this.failures++;
    if (this.clock.now() - this.reportedAt < MINUTE) return;
    this.reportedAt = this.clock.now();
    this.log.error({}, `A call to Redis failed (${cause}), so on_failure applies to the requests that need it`);
  }

  /** Sends even while the link is down, and ignores failure. It is for refunding what a late call has charged. */
  async tell(send: (deadline: number) => Promise<unknown>): Promise<void> {
    await send(0).catch(() => {});
  }

  private awaitLate(undone: Promise<unknown>, duration: number): void {
    const last = (this.lateCalls = Promise.race([undone, sleep(duration, undefined, { ref: false })]));
    this.emit('late', duration);
    void last.then(() => this.lateCalls === last && this.emit('late', 0));
  }

  private failed(error: unknown): void {
    if (isCallError(error)) return this.reportCallError(messageOf(error));
    this.failures++;
    this.goDown(error);
  }

  private within<Result>(timeout: number, answer: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      // If this process stalled, the answer may be in the socket already. setImmediate lets it be read first.
      const timer = this.clock.after(timeout, () =>
        setImmediate(() => reject(new Error(`no answer within ${formatDuration(timeout)}`))),
      );
      void answer.then(resolve, reject).then(() => timer.cancel());
    });
  }

  private async beat(timeout = this.config.timeout): Promise<void> {
    try {
      const [processes, now] = await this.within(timeout, this.checkAndBeat());
      this.answeredAt = this.clock.now();
      this.clockOffset = Number(now) - this.answeredAt;
      this.counts = [...(this.hasCounted ? this.counts.slice(-3) : []), processes];
      this.hasCounted = true;
      if (this.beats++ % BEATS_BETWEEN_CHECKS === 0) void this.eviction.check();
      this.goUp();
    } catch (error) {
      if (!this.isUp || !isMigrating(error)) this.goDown(error);
      if (!this.isUp) this.seekAnother();
    }
    this.beatIn(this.isUp ? BEAT_EVERY : RETRY_EVERY);
  }

  private beatIn(delay: number): void {
    this.timer?.cancel();
    if (!this.isClosed) this.timer = this.clock.idly(delay, () => void this.beat());
  }

  /** A write, so that a replica or a full Redis does not pass for a working one. */
  private async checkAndBeat(): ReturnType<Client['heartbeat']> {
    const { client } = this;
    if (client instanceof Cluster) await Promise.all(mastersOf(client).map((node) => node.ping()));
    if (!this.isUp) await confirmDatabase(client);
    return this.heartbeat();
  }

  private async heartbeat(announcement = ''): ReturnType<Client['heartbeat']> {
    const { processesKey, owner, resetsHeardUntil } = this;
    const padding = isOutOfMemory(this.cause) ? Buffer.alloc(HEADROOM) : '';
    // The tag puts both keys in one hash slot.
    const keys = [processesKey, `${this.keyPrefix}resets:{${processesKey}}`];
    const answer = await this.client.heartbeat(keys.length, ...keys, 0, owner, resetsHeardUntil, announcement, padding);
    this.resetsHeardUntil = answer[1];
    for (const reset of answer[2]) this.emit('reset', reset);
    return answer;
  }

  private seekAnother(): void {
    const { client } = this;
    if (client.status !== 'ready' && client.status !== 'connect') return;
    if (client instanceof Cluster) client.refreshSlotsCache();
    if (this.clock.now() - this.answeredAt < HANG_UP_AFTER + this.config.timeout) return;
    this.answeredAt = this.clock.now();
    client.disconnect(true);
  }

  private goUp(): void {
    if (this.isUp) return;
    if (this.cause) this.log.info({}, 'Redis is back, and limits are shared again');
    this.isUp = true;
    this.cause = undefined;
    this.emit('change');
  }

  private goDown(error: unknown): void {
    if (this.cause || this.isClosed) return;
    const isConnected = this.client.status === 'ready';
    this.cause = isConnected ? messageOf(error) : this.connectionError || 'the connection is closed';
    this.isUp = false;
    this.answeredAt = this.clock.now();
    const { on_failure } = this.config;
    this.log.error(
      { on_failure },
      `Redis is unavailable (${this.cause}); until it is back, on_failure: ${on_failure} applies`,
    );
    this.emit('change');
    this.beatIn(RETRY_EVERY);
  }
}
