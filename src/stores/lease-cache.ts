import { INSTANT } from '../util/time/deadline.js';
import { SECOND } from '../util/units.js';
import type { Rule } from '../config/rules.js';
import type { Charge } from '../limits/charge.js';
import type { Remote } from './remote.js';

/** A lease can be spent for this long. Allowing for the sweep, its unspent tokens are refunded within 250 ms. */
const LEASE_TIME = 200;
const REMEMBER_FOR = SECOND;
/** A key with this many requests within LEASE_TIME is busy, and gets a lease. Fewer will do if the remote is far away. */
const BUSY = { near: 8, far: 3 };

/** Tokens that have been paid for and not yet spent. */
export interface Lease {
  receipt: Charge;
  left: number;
  until: number;
}

/** This process's leases on one remote counter, and the remote's last refusal. */
export class LeaseCache {
  /** Requests that wait for the remote call in flight. Undefined if there is no such call. */
  followers: { cost: number; retry: () => void }[] | undefined;
  /** While the followers retry, the total cost of those that have not retried yet. */
  backlog = 0;
  private leases: Lease[] = [];
  private answer: Charge | undefined;
  private answeredAt = 0;
  private demand = 0;
  private formerDemand = 0;
  /** How long the last call took. */
  private roundTrip = 0;
  private renewed: Lease | undefined;

  constructor(
    private readonly rule: Rule,
    private readonly remote: Remote,
    private countedSince: number,
  ) {}

  note(charge: Charge): void {
    this.demand += charge.cost;
  }

  /** An unexpired lease with enough tokens left for `charge`, if there is one. */
  leaseFor({ cost }: Charge, now: number): Lease | undefined {
    for (const lease of this.leases) if (lease.left >= cost && now < lease.until) return lease;
    return undefined;
  }

  pay(charge: Charge, lease: Lease): void {
    lease.left -= charge.cost;
    this.answerFrom(lease, charge);
    charge.paid = true;
    charge.undo = () => {
      if (this.leases.includes(lease)) lease.left += charge.cost;
      else this.refund(charge);
    };
  }

  answerFrom(lease: Lease, charge: Charge): void {
    charge.adopt(lease.receipt);
    charge.paid = false;
    charge.remaining = Math.min(lease.receipt.remaining + lease.left, this.rule.capacity - charge.cost);
  }

  refund(receipt: Charge): void {
    this.answer = undefined;
    this.remote.refund(receipt);
  }

  /** Caches the answer to an unpaid charge, such as a refusal, for up to a second. A paid one clears the cache. */
  remember(charge: Charge, now: number): void {
    this.answer = charge.paid ? undefined : charge.copy();
    this.answeredAt = now;
  }

  /** Fills in `charge` from the cached answer. Returns false if there is none for this cost, or it has expired. */
  recall(charge: Charge, now: number): boolean {
    const { answer } = this;
    const age = now - this.answeredAt;
    if (answer?.cost !== charge.cost || age >= REMEMBER_FOR || (!answer.fits && age + INSTANT >= answer.wait))
      return false;
    charge.adopt(answer);
    if (!answer.fits) charge.wait -= age;
    return true;
  }

  /** The extra tokens to ask for with `charge`: enough for the followers, and a new lease if the key is busy. */
  drawsFor(charge: Charge): Charge[] {
    const draws: Charge[] = [];
    if (this.backlog > 0) draws.push(Object.assign(charge.copy(), { cost: this.backlog, part: 1 }));
    const lease = this.leaseDraw(charge, 0);
    if (!lease) return draws;
    this.release(Infinity);
    return [...draws, lease];
  }

  /** The next lease, if it should be asked for now so that it comes before the last one ends. */
  renewalFor(charge: Charge, now: number): Charge | undefined {
    const last = this.leases.at(-1);
    if (!last || last.until === Infinity || last === this.renewed || this.followers || this.backlog > 0)
      return undefined;
    const margin = 1.5 * this.roundTrip;
    if (last.until - now > margin && last.left > (this.recentDemand * margin) / LEASE_TIME) return undefined;
    this.renewed = last;
    this.release(now);
    return this.leaseDraw(
      charge,
      this.leases.reduce((sum, { left }) => sum + left, 0),
    );
  }

  /** Stores paid draws as leases. Each is timed from `askedAt`, so it expires here no later than at the remote. */
  receive(draws: readonly Charge[], askedAt: number, now: number): void {
    this.roundTrip = now - askedAt;
    for (const receipt of draws) {
      if (!receipt.paid) continue;
      const time = this.rule.kind === 'quota' ? Math.min(receipt.hold, receipt.resetIn) : receipt.hold;
      this.leases.push({ receipt, left: receipt.cost, until: receipt.hold === 0 ? Infinity : askedAt + time });
    }
  }

  /** Drops expired leases, and those drawn only for followers, and refunds their unspent tokens. */
  release(now: number): void {
    if (this.leases.length === 0) return;
    this.leases = this.leases.filter(({ receipt, left, until }) => {
      if (until > now && until < Infinity) return true;
      if (left > 0) this.refund(Object.assign(receipt.copy(), { cost: left }));
      return false;
    });
  }

  empty(): void {
    this.release(Infinity);
    this.answer = undefined;
  }

  /** Refunds expired leases. Returns whether this cache is idle and can be dropped. */
  sweep(now: number): boolean {
    this.release(now);
    if (now - this.countedSince < LEASE_TIME) return false;
    [this.formerDemand, this.demand, this.countedSince] = [this.demand, 0, now];
    return (
      this.formerDemand <= 1 &&
      this.leases.length === 0 &&
      !this.followers &&
      !(this.answer && now - this.answeredAt < REMEMBER_FOR)
    );
  }

  private get recentDemand(): number {
    return Math.max(this.demand, this.formerDemand);
  }

  /** All leases together come to at most a tenth of the capacity, and to half of what remains. */
  private leaseDraw(charge: Charge, inHand: number): Charge | undefined {
    const { recentDemand, remote, rule, roundTrip } = this;
    const cost = Math.min(2 * recentDemand, Math.floor(rule.capacity / 10 / remote.processes) - inHand);
    const busy = Math.max(BUSY.far, Math.min(BUSY.near, LEASE_TIME / 2 / roundTrip));
    if (recentDemand < busy * charge.cost || cost < charge.cost) return undefined;
    return Object.assign(charge.copy(), { cost, paid: false, part: 1 / (2 * remote.processes), hold: LEASE_TIME });
  }
}
