import type { Charge } from '../limits/charge.js';

/** Counters in another process: Redis, or the primary. */
export interface Remote {
  /** How many processes use it. */
  readonly processes: number;
  /**
   * Like a store's `take`, and then makes the `draws` whatever the outcome. A draw takes up to `cost` tokens, but no
   * more than the fraction `part` of what remains; its `cost` is set to what it got. If this rejects, nothing is paid.
   */
  decide(charges: readonly Charge[], draws: readonly Charge[]): Promise<boolean>;
  /** Refunds the receipt's `cost`, which may be less than was paid. */
  refund(receipt: Charge): void;
  inspect(charge: Charge, reset: boolean): Promise<void>;
}
