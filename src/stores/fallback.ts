import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { SECOND } from '../util/units.js';
import type { RedisConfig } from '../config/model.js';
import { scaleRule } from '../config/rules.js';
import { has } from '../keys/sources.js';
import { Charge, undo } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import type { InstanceBackend } from './backend.js';
import { isWorthKeeping, standInLimit } from './standby.js';

/** Traffic is never spread quite evenly, so each instance allows this much more than its share. */
const HEADROOM = 1.2;

/** What a FallbackStore needs to know of the shared store, and to tell it. */
export interface BackendStatus {
  isUp(): boolean;
  /** The fraction of the fleet's processes that are in this instance. */
  share(): number;
  /** Resolves once every instance has cleared its stand-in for the counter. */
  announceReset(charge: Charge): Promise<void>;
}

/**
 * Decides with a shared store while that works, and as `on_failure` says while it does not. The instance then counts
 * on stand-ins, which start from the last balances seen, and what they spend is owed to the shared store.
 */
export class FallbackStore implements Store {
  /** Requests decided without the shared store. */
  decisions = 0;

  constructor(
    private readonly shared: Store,
    private readonly own: Pick<InstanceBackend, 'store' | 'standby'>,
    private readonly onFailure: RedisConfig['on_failure'],
    private readonly status: BackendStatus,
  ) {}

  take(charges: readonly Charge[]): MaybePromise<boolean> {
    return this.decide('take', charges);
  }

  peek(charges: readonly Charge[]): MaybePromise<boolean> {
    return this.decide('peek', charges);
  }

  giveBack(charge: Charge): void {
    undo(charge);
  }

  async inspect(charge: Charge, reset: boolean): Promise<void> {
    await this.shared.inspect(charge, reset);
    if (reset) await this.status.announceReset(charge);
  }

  /** Copies the balance from the shared store's answer to the stand-in, so that an outage starts from it. */
  answered(charge: Charge): void {
    const { limit, rule, key, cost, remaining, resetIn } = charge;
    if (!this.isFollowed(charge) || (!isWorthKeeping(resetIn) && remaining >= rule.capacity / 2)) return;
    const standIn = new Charge(standInLimit(limit), rule, key, rule.capacity - remaining);
    standIn.resetIn = resetIn;
    // One shard's balance says little of the others', so there only this instance's own spending is followed.
    if (limit.shards === 1 || !charge.fits) this.own.standby.mirror(standIn);
    else if (charge.paid) this.own.standby.credit(Object.assign(standIn, { cost: -cost }));
  }

  /** Applies a refund at the shared store to the stand-in too. */
  refunded(receipt: Charge): void {
    const { limit, rule, key, cost, resetIn } = receipt;
    if (!this.isFollowed(receipt) || !isWorthKeeping(resetIn)) return;
    this.own.standby.credit(Object.assign(new Charge(standInLimit(limit), rule, key, cost), { resetIn }));
  }

  private isFollowed({ rule }: Charge): boolean {
    return this.onFailure === 'local' && rule.kind !== 'concurrency';
  }

  private decide(how: 'take' | 'peek', charges: readonly Charge[]): MaybePromise<boolean> {
    if (!this.status.isUp()) return this.decideAlone(how, charges);
    const admitted = this.shared[how](charges);
    return typeof admitted === 'boolean' ? admitted : admitted.catch(() => this.decideAlone(how, charges));
  }

  private decideAlone(how: 'take' | 'peek', charges: readonly Charge[]): MaybePromise<boolean> {
    if (how === 'take') this.decisions++;
    if (this.onFailure === 'refuse') {
      for (const charge of charges)
        Object.assign(charge, { fits: charge.limit.dry_run, isUnknown: true, wait: SECOND });
      return !charges.some(({ vetoes }) => vetoes);
    }
    const standIns = charges.map((charge) => this.standInFor(charge));
    return andThen(this.own.store[how](standIns), (admitted) => {
      charges.forEach((charge, i) => this.adopt(charge, standIns[i]!));
      return admitted;
    });
  }

  private standInFor({ limit, rule, key, cost }: Charge): Charge {
    const own = standInLimit(limit);
    // With `allow`, counting goes on against no bound, so that what is spent can still be added back.
    if (this.onFailure === 'allow') return new Charge(own, scaleRule(rule, 1e15 / rule.capacity), key, cost);
    const isCommon = limit.key.every((part) => has(part, 'common'));
    const factor = isCommon ? Math.min(1, this.status.share() * HEADROOM) : 1;
    if (rule.kind === 'concurrency') return new Charge(own, scaleRule(rule, factor), key, cost);
    // The counter stands for the whole fleet's, so each request here also pays for those at other instances.
    // A multiple of 1/1024 adds up without rounding.
    const weighted = Math.floor((1024 * cost) / factor) / 1024;
    return new Charge(own, rule, key, rule.kind === 'bucket' ? weighted : Math.min(weighted, rule.capacity));
  }

  private adopt(charge: Charge, standIn: Charge): void {
    const { store, standby } = this.own;
    charge.adopt(standIn);
    charge.remaining = Math.floor((standIn.remaining * charge.cost) / standIn.cost);
    charge.isUnknown = this.onFailure === 'allow';
    if (!standIn.paid) return;
    const { kind } = charge.rule;
    const isOwed = kind === 'quota' || (kind !== 'concurrency' && isWorthKeeping(standIn.resetIn));
    const used = standIn.rule.capacity - standIn.remaining;
    if (isOwed) standby.owe(charge, used);
    charge.undo = () => {
      store.giveBack(standIn);
      if (isOwed) standby.owe(Object.assign(charge.copy(), { cost: -charge.cost }), used - charge.cost);
    };
  }
}
