import type { Charge } from './charge.js';

/** Where counters live. Every store passes the same contract tests. */
export interface Store {
  /**
   * Answers each charge and, unless one vetoes, pays all that fit. Returns whether the request is admitted.
   * An answer that needs no I/O is returned as it is; a promise never rejects.
   * No two charges may have the same limit.
   */
  take(charges: readonly Charge[]): boolean | Promise<boolean>;

  /** Answers as `take` would, and pays nothing. */
  peek(charges: readonly Charge[]): boolean | Promise<boolean>;

  /**
   * Refunds a paid charge, except for any part that has refilled or expired since. It also ends a concurrency charge.
   */
  giveBack(charge: Charge): void;

  /** Answers a charge without paying it, having first cleared its counter if `reset`. */
  inspect(charge: Charge, reset: boolean): Promise<void>;
}
