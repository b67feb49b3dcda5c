import type { Config } from '../config/model.js';
import type { Inherited, OpenSocket } from '../downstream/bind.js';
import type { Balance, Inquiry } from '../engine/balances.js';
import type { Snapshot } from '../telemetry/snapshot.js';
import type { Answers } from '../upstream/targets/names.js';

/** What serves traffic: one gateway, or a pool of workers that each run one. */
export interface Runner {
  /** Whether some process is taking requests. */
  readonly isServing: boolean;
  /**
   * Resolves to the URLs that it listens on.
   * @param inherited for each listener, a socket to use in place of a new one
   */
  listen(inherited: readonly (Inherited | undefined)[]): Promise<string[]>;
  /** Calls `use` with its listeners' sockets, whose descriptors are valid only during that call. */
  lendSockets<Result>(use: (sockets: OpenSocket[]) => Result): Promise<Result>;
  /** What the targets' names were last found to stand for. */
  answers(): Promise<Answers>;
  /** Whom it shares its upstreams with has changed. */
  reshare(): void;
  /** If this rejects, the old config is still in force, whole. */
  configure(config: Config): Promise<void>;
  reopenLogs(): void;
  snapshot(): Promise<Snapshot>;
  /** Reads counters, after clearing them if `reset`. */
  inquire(inquiries: Inquiry[], reset: boolean): Promise<Balance[]>;
  /**
   * Stops listening and lets requests in progress finish within `timeout`. Waiters that cannot start early enough
   * for that are refused and refunded. Resolves to the number of requests that had to be cut.
   * @throws Failure if counts are left unsaved
   */
  drain(timeout: number): Promise<number>;
  /** Like `drain` once a successor serves: it refuses nobody, and waits for streams too. `drain` may follow. */
  retire(timeout: number): Promise<number>;
}
