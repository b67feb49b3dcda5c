import type { Config } from '../config/model.js';
import type { Balance, Inquiry } from '../engine/balances.js';
import type { Snapshot } from '../telemetry/snapshot.js';

/** What serves traffic: one gateway, or a pool of workers that each run one. */
export interface Runner {
  /** Whether some process is taking requests. */
  readonly isServing: boolean;
  /** Resolves to the URLs that it listens on. */
  listen(): Promise<string[]>;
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
}
