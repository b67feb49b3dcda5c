import { TimerQueue } from '../util/time/timer-queue.js';
import { systemClock, type Clock } from '../util/time/clock.js';
import type { Ranked } from '../util/collections/ranked-set.js';
import { digest } from '../util/text.js';
import { limitFromObject } from '../config/load/load.js';
import type { Limit } from '../config/model.js';
import type { Rule } from '../config/rules.js';
import { MAX_WAITING } from '../config/schema/upstreams.js';
import { Charge } from '../limits/charge.js';
import { MemoryStore } from '../stores/memory/store.js';

/** A limit's figures, written as in the config file. */
export interface LimiterSettings {
  algorithm?: 'token_bucket' | 'leaky_bucket' | 'sliding_window' | 'quota';
  /** Such as "10/s". */
  rate: string;
  burst?: number;
  /** For a bucket, how many tokens `wait` may be behind. By default there is no bound but 20,000 waiting in all. */
  queue?: number;
  /** For a bucket, the longest that `wait` accepts, such as "5s". By default there is no bound. */
  max_wait?: string;
  precision?: string;
  timezone?: string;
  max_keys?: number;
}

/** One limit, in this process's memory. */
export interface Limiter {
  /** Spends `cost` if it can be spent now, and says whether it was. */
  allow(key: string, cost?: number): boolean;
  /** Milliseconds until `allow` would say yes. It spends nothing. */
  retryAfter(key: string, cost?: number): number;
  /** Resolves once `cost` is spent, in the order of asking. Rejects with the signal's reason, or a RateLimitError. */
  wait(key: string, cost?: number, signal?: AbortSignal): Promise<void>;
}

/** `wait` was refused, because the queue is full or the wait would be longer than `max_wait`. */
export class RateLimitError extends Error {
  override name = 'RateLimitError';

  /** @param retryAfter in milliseconds */
  constructor(readonly retryAfter: number) {
    super('Too many requests are waiting');
  }
}

/** @throws ConfigError */
export function createLimiter(settings: LimiterSettings): Limiter {
  return new MemoryLimiter(limitFromObject(settings), systemClock);
}

const LONGEST_PLAIN_KEY = 64;

interface Waiter {
  charge: Charge;
  entry: Ranked<Waiter> | undefined;
  resolve: () => void;
}

export class MemoryLimiter implements Limiter {
  private readonly store: MemoryStore;
  private readonly timers: TimerQueue<Waiter>;
  /**
   * Waiters by key, for windows and quotas. Unlike a bucket, those cannot reserve a turn, so the first in each line
   * retries when its wait is over.
   */
  private readonly lines = new Map<string, Set<Waiter>>();
  private readonly atOnce: Rule;
  private readonly queueing: Rule;
  private waiting = 0;

  constructor(
    private readonly limit: Limit,
    private readonly clock: Clock,
  ) {
    const { rule, queue = Infinity, max_wait = Infinity } = limit;
    this.store = new MemoryStore(clock);
    this.timers = new TimerQueue(clock, (waiter) => this.wake(waiter));
    this.atOnce = rule.kind === 'bucket' ? { ...rule, queue: 0 } : rule;
    this.queueing = rule.kind === 'bucket' ? { ...rule, queue, maxWait: max_wait } : rule;
  }

  allow(key: string, cost = 1): boolean {
    const charge = this.charge(this.atOnce, key, cost);
    return (this.lines.size === 0 || !this.lines.has(charge.key)) && this.store.takeOne(charge);
  }

  retryAfter(key: string, cost = 1): number {
    const charge = this.charge(this.atOnce, key, cost);
    this.store.peek([charge]);
    const [first] = this.lines.get(charge.key) ?? [];
    // Those in line go first, so it is no use asking before their time.
    return Math.max(charge.wait, first?.entry ? Math.max(1, first.entry.rank - this.clock.now()) : 0);
  }

  async wait(key: string, cost = 1, signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    const charge = this.charge(this.queueing, key, cost);
    const line = this.lines.get(charge.key);
    if (!line && this.store.takeOne(charge) && charge.wait === 0) return;
    if (this.waiting >= MAX_WAITING || (charge.rule.kind === 'bucket' && !charge.fits)) {
      this.store.giveBack(charge);
      throw new RateLimitError(charge.wait);
    }

    const waiter: Waiter = { charge, entry: undefined, resolve: () => {} };
    if (!charge.paid) this.lines.set(charge.key, (line ?? new Set<Waiter>()).add(waiter));
    if (!line) this.schedule(waiter);
    const leave = (): void => this.leave(waiter);
    signal?.addEventListener('abort', leave);
    this.waiting++;
    await new Promise<void>((resolve) => (waiter.resolve = resolve));
    this.waiting--;
    signal?.removeEventListener('abort', leave);
    if (!charge.paid) throw signal!.reason;
  }

  private charge(rule: Rule, key: string, cost: number): Charge {
    if (typeof key !== 'string') throw new TypeError('key must be a string');
    if (!Number.isInteger(cost) || cost < 1) throw new RangeError('cost must be a whole number above zero');
    if (cost > rule.capacity && this.limit.algorithm !== 'leaky_bucket') {
      throw new RangeError(`a cost of ${cost} never fits a limit that holds ${rule.capacity}`);
    }
    return new Charge(this.limit, rule, key.length > LONGEST_PLAIN_KEY ? digest(key) : key, cost);
  }

  private schedule(waiter: Waiter): void {
    waiter.entry = this.timers.add(waiter, this.clock.now() + waiter.charge.wait);
  }

  private wake(waiter: Waiter): void {
    waiter.entry = undefined;
    if (waiter.charge.paid) waiter.resolve();
    else this.advance(waiter.charge.key);
  }

  private leave(waiter: Waiter): void {
    if (waiter.entry) this.timers.remove(waiter.entry);
    this.store.giveBack(waiter.charge);
    waiter.resolve();
    if (this.lines.get(waiter.charge.key)?.delete(waiter) && waiter.entry) this.advance(waiter.charge.key);
  }

  private advance(key: string): void {
    const line = this.lines.get(key)!;
    for (const waiter of line) {
      if (!this.store.takeOne(waiter.charge)) return this.schedule(waiter);
      line.delete(waiter);
      waiter.resolve();
    }
    this.lines.delete(key);
  }
}
