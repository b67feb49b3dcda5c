import { andThen } from '../util/maybe-promise.js';
import type { Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';

const isOwn = ({ limit }: Charge): boolean => limit.scope === 'instance';

/** Sends each charge to the fleet's store or to this instance's, by its limit's `scope`. */
export class ScopedStore implements Store {
  constructor(
    private readonly fleet: Store,
    private readonly own: Store,
  ) {}

  take(charges: readonly Charge[]): boolean | Promise<boolean> {
    if (!charges.some(isOwn)) return this.fleet.take(charges);
    if (charges.every(isOwn)) return this.own.take(charges);
    return this.takeFromBoth(
      charges.filter(isOwn),
      charges.filter((charge) => !isOwn(charge)),
    );
  }

  peek(charges: readonly Charge[]): boolean | Promise<boolean> {
    const [own, shared] = [charges.filter(isOwn), charges.filter((charge) => !isOwn(charge))];
    return andThen(own.length === 0 || this.own.peek(own), (fitsOwn) =>
      andThen(shared.length === 0 || this.fleet.peek(shared), (fitsShared) => fitsOwn && fitsShared),
    );
  }

  giveBack(charge: Charge): void {
    (isOwn(charge) ? this.own : this.fleet).giveBack(charge);
  }

  inspect(charge: Charge, reset: boolean): Promise<void> {
    return (isOwn(charge) ? this.own : this.fleet).inspect(charge, reset);
  }

  /** This instance's limits go first, so that a request that they refuse never takes the fleet's tokens. */
  private async takeFromBoth(own: Charge[], shared: Charge[]): Promise<boolean> {
    if (!(await this.own.take(own))) {
      // Retry-After must cover the fleet's limits too.
      await this.fleet.peek(shared);
      return false;
    }
    if (await this.fleet.take(shared)) return true;
    for (const charge of own) this.own.giveBack(charge);
    return false;
  }
}
