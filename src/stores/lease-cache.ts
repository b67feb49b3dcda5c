import { INSTANT } from '../util/time/deadline.js';
import { SECOND } from '../util/units.js';
import type { Rule } from '../config/rules.js';
import type { Charge } from '../limits/charge.js';
import type { Remote } from './remote.js';

/** How long a lease may be spent. With a sweep's delay, what is left is back within 250 ms. */
const LEASE_TIME = 200;
const REMEMBER_FOR = SECOND;
/** Requests in one lease's time that make a key busy. */
const BUSY = 8;

/** Tokens that have been paid for and not yet spent. */
interface Lease {
  receipt: Charge;
  left: number;
  until: number;
}

/** What this process holds and knows of one remote counter. */
export class LeaseCache {
  /** Requests waiting for the answer to the call that is out, if one is. */
  followers: { cost: number; retry: () => void }[] | undefined;
  /** The cost of those that have yet to retry, while they do. */
  backlog = 0;
  private leases: Lease[] = [];
  private answer: Charge | undefined;
  private answeredAt = 0;
  private demand = 0;
  private formerDemand = 0;

  constructor(
    private readonly rule: Rule,
    private readonly remote: Remote,
    private countedSince: number,
  ) {}

  note(charge: Charge): void {
    this.demand += charge.cost;
  }

  /** The fund that can pay `charge`, if any. */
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

  /** Keeps an answer that paid nothing, for as long as only others could change it. */
  remember(charge: Charge, now: number): void {
    this.answer = charge.paid ? undefined : charge.copy();
    this.answeredAt = now;
  }

  /** Answers `charge` as the remote last did, if that still stands. */
  recall(charge: Charge, now: number): boolean {
    const { answer } = this;
    const age = now - this.answeredAt;
    if (answer?.cost !== charge.cost || age >= REMEMBER_FOR || (!answer.fits && age + INSTANT >= answer.wait))
      return false;
    charge.adopt(answer);
    if (!answer.fits) charge.wait -= age;
    return true;
  }

  /** What to ask for along with `charge`: enough for those behind it, and a lease if the key is busy. */
  drawsFor(charge: Charge): Charge[] {
    const { processes } = this.remote;
    const draws: Charge[] = [];
    if (this.backlog > 0) draws.push(Object.assign(charge.copy(), { cost: this.backlog, part: 1 }));
    const demand = Math.max(this.demand, this.formerDemand);
    // All leases together come to at most a tenth of the capacity, and to half of what remains.
    const cost = Math.min(2 * demand, Math.floor(this.rule.capacity / 10 / processes));
    if (demand >= BUSY * charge.cost && cost >= charge.cost) {
      this.release(Infinity);
      draws.push(Object.assign(charge.copy(), { cost, part: 1 / (2 * processes), hold: LEASE_TIME }));
    }
    return draws;
  }

  /** A lease's time runs from when it was asked for, which is before the remote began to count it. */
  receive(draws: readonly Charge[], askedAt: number): void {
    for (const receipt of draws) {
      if (!receipt.paid) continue;
      const time = this.rule.kind === 'quota' ? Math.min(receipt.hold, receipt.resetIn) : receipt.hold;
      this.leases.push({ receipt, left: receipt.cost, until: receipt.hold === 0 ? Infinity : askedAt + time });
    }
  }

  /** Returns the funds that have run out by `now`, and any that were drawn for followers, who have had their turn. */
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

  /** Returns whether there is nothing left worth keeping. */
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
}
