import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Debt } from '../debts.js';
import type { Standby } from '../standby.js';
import type { Link } from './link.js';
import { encodeDebt, type DebtPart } from './wire.js';

/** Keeps one script run to about a millisecond. */
const DEBTS_PER_CALL = 100;
const CHECK_EVERY = SECOND;

/** Adds to Redis what was spent without it. A debt stays owed until Redis has confirmed it, and is added only once. */
export class DebtCollector {
  private collecting: Promise<void> | undefined;
  private timer: Timer | undefined;
  private isClosed = false;

  constructor(
    private readonly link: Link,
    private readonly standby: Standby,
    private readonly clock: Clock,
  ) {}

  /** Resolves when nothing is owed, or when Redis fails; it then tries again by itself. */
  collect(): Promise<void> {
    return (this.collecting ??= this.sendAll()
      // The link has reported it, and the debts are still owed.
      .catch(() => {})
      .finally(() => {
        this.collecting = undefined;
        this.timer?.cancel();
        if (!this.isClosed) this.timer = this.clock.idly(CHECK_EVERY, () => void this.collect());
      }));
  }

  close(): Promise<void> {
    this.isClosed = true;
    return this.collect();
  }

  private async sendAll(): Promise<void> {
    while (this.link.isUp) {
      const debts = await this.standby.debts(DEBTS_PER_CALL);
      if (debts.length === 0) return;
      const wasSharded = this.link.isSharded;
      await this.send(debts).catch((error: Error) =>
        this.link.isSharded === wasSharded ? Promise.reject(error) : this.send(debts),
      );
      this.standby.settle(debts);
    }
  }

  private async send(debts: Debt[]): Promise<void> {
    const { link } = this;
    const parts = debts.flatMap((debt) => encodeDebt(link.keyPrefix, debt, this.clock.wall()));
    const call = (batch: DebtPart[]): Promise<unknown> => {
      const keys = batch.flatMap((part) => part.keys);
      const figures = JSON.stringify(batch.map((part) => part.figures));
      return link.call(() => link.client.debts(keys.length, ...keys, 0, figures));
    };
    await Promise.all(link.isSharded ? parts.map((part) => call([part])) : [call(parts)]);
  }
}
