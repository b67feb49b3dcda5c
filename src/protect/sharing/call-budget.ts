import { SECOND } from '../../util/units.js';

/** An upstream that is sent fewer requests than this in a millisecond is not busy, and its calls are not rationed. */
const BUSY = 100 / SECOND;
/** Calls that are not for this upstream, such as heartbeats, take some of the budget. */
const OTHER_CALLS = 1.25 / SECOND;
const USABLE = 0.9;
const BURST = SECOND / 2;

/** Rations the calls that only save time. Every process hears every call, so all of them keep the same count. */
export class CallBudget {
  /** When the calls so far will have been paid for. */
  private paidAt = 0;

  constructor(private readonly requestsPerCall: number) {}

  get isRationed(): boolean {
    return this.paidAt > 0;
  }

  /** @param served the requests that all processes are granted in a millisecond */
  count(served: number, processes: number, now: number): void {
    const rate = Math.max(1 / SECOND, (USABLE * served) / this.requestsPerCall - processes * OTHER_CALLS);
    this.paidAt = served < BUSY ? 0 : Math.min(Math.max(this.paidAt, now) + 1 / rate, now + 2 * BURST);
  }

  allows(now: number): boolean {
    return this.paidAt - now <= BURST;
  }
}
