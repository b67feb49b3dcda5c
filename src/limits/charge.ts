import type { Limit } from '../config/model.js';
import type { Rule } from '../config/rules.js';

/** What a store needs to know of a limit. */
export type Account = Pick<Limit, 'id' | 'name' | 'key' | 'dry_run' | 'max_keys' | 'scope' | 'lease' | 'shards'>;

/** Without the rest of the limit, for another process or a file. */
export function accountOf({ id, name, key, dry_run, max_keys, scope, lease, shards }: Account): Account {
  return { id, name, key, dry_run, max_keys, scope, lease, shards };
}

/** One request's cost at one limit. A store writes its answer into it, and it is then the receipt for a refund. */
export class Charge<A extends Account = Account> {
  /** Whether this limit, taken alone, admits the request. */
  fits = false;
  /** If it fits, the time until its turn. If not, the time until it would. */
  wait = 0;
  /** What the key can still spend at once. */
  remaining = 0;
  /** The time until the key's counter has fully refilled. */
  resetIn = 0;
  /** The counter could not be reached, so the figures above mean nothing. */
  isUnknown = false;

  paid = false;
  /** When it was paid, on the store's clock. */
  paidAt = 0;
  /** Whatever else the algorithm needs to undo the payment. */
  mark = 0;
  /** The counter that paid, which is a shared one when the table had no room for `key`. */
  counter: string;
  shard = 0;
  /** Refunds it. Set by a store that wraps others, and so knows which of them was paid. */
  undo: (() => void) | undefined;

  /**
   * For a draw (tokens taken in advance): the largest fraction of what remains that it may take, and how long its
   * tokens may be spent for.
   */
  part = 0;
  hold = 0;

  constructor(
    readonly limit: A,
    readonly rule: Rule,
    readonly key: string,
    public cost: number,
  ) {
    this.counter = key;
  }

  get vetoes(): boolean {
    return !this.fits && !this.limit.dry_run;
  }

  /** Takes over the answer and the receipt of a charge that stood in for this one. */
  adopt(other: Charge): this {
    ({ fits: this.fits, wait: this.wait, remaining: this.remaining, resetIn: this.resetIn } = other);
    ({ paid: this.paid, paidAt: this.paidAt, mark: this.mark, counter: this.counter, shard: this.shard } = other);
    return this;
  }

  copy(): Charge<A> {
    return new Charge(this.limit, this.rule, this.key, this.cost).adopt(this);
  }
}

export function undo(charge: Charge): void {
  if (!charge.paid) return;
  charge.undo!();
  charge.paid = false;
}
