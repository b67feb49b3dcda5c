import { every, type Clock, type Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Charge } from '../../limits/charge.js';
import type { Remote } from '../remote.js';
import { Batcher } from './batcher.js';
import { isCrossSlot, isMigrating } from './errors.js';
import type { Link } from './link.js';
import { partsOf, ShardSearch } from './shards.js';
import { keyOf, OPS, tagOf, type Operation } from './wire.js';

const RENEW_EVERY = 2 * SECOND;
const MOST_UNSENT = 5000;

/** Follows what Redis says of each counter. */
export interface BalanceObserver {
  answered(charge: Charge): void;
  refunded(receipt: Charge): void;
}

/** Counters in Redis. */
export class RedisCounters implements Remote {
  private readonly batcher: Batcher;
  /** Concurrency charges in progress, by their number. They lapse in Redis unless renewed. */
  private readonly held = new Map<number, Charge>();
  private readonly renewal: Timer;
  /** Refunds that await Redis's return. */
  private readonly unsent: Charge[] = [];
  private numbered = 0;
  private readonly shards: ShardSearch;

  constructor(
    private readonly link: Link,
    clock: Clock,
    private readonly observer?: BalanceObserver,
  ) {
    this.batcher = new Batcher(link, clock);
    const calls = {
      decide: (charges: readonly Charge[], draws: readonly Charge[]) => this.decideOnce(charges, draws),
      peek: (charge: Charge) => this.run([{ op: OPS.peek, charge }]),
    };
    this.shards = new ShardSearch(calls, link.config.timeout, clock);
    link.on('change', () => link.isUp && this.unsent.splice(0).forEach((receipt) => this.sendRefund(receipt)));
    this.renewal = every(clock, RENEW_EVERY, () => this.held.forEach((charge) => this.tell(OPS.assert, charge)));
  }

  get processes(): number {
    return this.link.processes;
  }

  async decide(charges: readonly Charge[], draws: readonly Charge[]): Promise<boolean> {
    for (const charge of charges) if (charge.rule.kind === 'concurrency') charge.mark = ++this.numbered;
    const isSharded = [...charges, ...draws].some(({ limit }) => limit.shards > 1);
    const admitted = await (isSharded ? this.shards.decide(charges, draws) : this.decideOnce(charges, draws));
    for (const charge of charges)
      if (charge.paid && charge.rule.kind === 'concurrency') this.held.set(charge.mark, charge);
    for (const charge of charges) this.observer?.answered(charge);
    for (const draw of draws) if (draw.paid) this.observer?.answered(draw);
    return admitted;
  }

  refund(receipt: Charge): void {
    this.observer?.refunded(receipt);
    this.sendRefund(receipt);
  }

  private sendRefund(receipt: Charge): void {
    if (receipt.rule.kind === 'concurrency') this.held.delete(receipt.mark);
    const copy = receipt.copy();
    const keep = (): unknown => this.unsent.length < MOST_UNSENT && this.unsent.push(copy);
    if (!this.link.isUp) return void keep();
    // A failed refund may still have run. Only a concurrency refund is safe to repeat, so only that is kept.
    this.run([{ op: OPS.refund, charge: copy.copy() }]).catch(() => copy.rule.kind === 'concurrency' && keep());
  }

  async inspect(charge: Charge, reset: boolean): Promise<void> {
    const parts = partsOf(charge);
    await Promise.all(parts.map((part) => this.run([{ op: reset ? OPS.reset : OPS.peek, charge: part }])));
    this.expectReadable(parts);
    charge.adopt(parts.reduce((best, part) => (part.wait < best.wait ? part : best)));
    charge.remaining = Math.floor(parts.reduce((sum, part) => sum + part.remaining, 0) / parts.length);
  }

  close(): void {
    this.renewal.cancel();
    this.batcher.flush();
  }

  private async decideOnce(
    charges: readonly Charge[],
    draws: readonly Charge[],
    hasBeenSplit = false,
  ): Promise<boolean> {
    try {
      if (this.link.isSharded) await this.decideByTag(charges, draws);
      else await this.batcher.run('', operationsFor(charges, draws));
      this.expectReadable(charges);
    } catch (error) {
      if (isCrossSlot(error) && !hasBeenSplit) return this.decideOnce(charges, draws, true);
      this.takeBack([...charges, ...draws]);
      throw error;
    }
    const admitted = !charges.some(({ vetoes }) => vetoes);
    // A script cannot span hash slots, so in a Cluster a refused request's paid charges are refunded here.
    if (!admitted) this.takeBack(charges);
    return admitted;
  }

  private async decideByTag(charges: readonly Charge[], draws: readonly Charge[]): Promise<void> {
    const tags = [...new Set([...charges, ...draws].map(tagOf))];
    const having = (all: readonly Charge[], tag: string): Charge[] => all.filter((charge) => tagOf(charge) === tag);
    await allEnded(tags.map((tag) => this.run(operationsFor(having(charges, tag), having(draws, tag)))));
  }

  private takeBack(charges: readonly Charge[]): void {
    for (const charge of charges) {
      if (!charge.paid) continue;
      this.sendRefund(charge);
      charge.paid = false;
      charge.remaining += charge.cost;
    }
  }

  private expectReadable(charges: readonly Charge[]): void {
    const unreadable = charges.find(({ isUnknown }) => isUnknown);
    if (!unreadable) return;
    const cause = `the key ${keyOf(this.link.keyPrefix, unreadable)} cannot be read as a counter`;
    this.link.reportCallError(cause);
    throw new Error(cause);
  }

  /** The operations must all have one tag. */
  private run(operations: Operation[]): Promise<void> {
    const apart = (error: Error): Promise<void> =>
      isMigrating(error) ? this.runApart(operations) : Promise.reject(error);
    if (this.link.isSharded) return this.batcher.run(tagOf(operations[0]!.charge), operations).catch(apart);
    const again = (error: Error): Promise<void> => (isCrossSlot(error) ? this.run(operations) : Promise.reject(error));
    return this.batcher.run('', operations).catch(again);
  }

  /** While a Cluster moves a hash slot, a call may name only one of its keys. */
  private runApart(operations: Operation[]): Promise<void> {
    const run = ({ op, charge }: Operation): Promise<void> =>
      this.batcher.run(keyOf(this.link.keyPrefix, charge), [{ op: op === OPS.take ? OPS.takeLast : op, charge }]);
    return allEnded(operations.map(run));
  }

  /** Ignores failure: the link logs it, and an entry that is not renewed expires by itself. */
  private tell(op: Operation['op'], charge: Charge): void {
    this.run([{ op, charge: charge.copy() }]).catch(() => {});
  }
}

/** Like Promise.all, but rejects only once all have ended, so that it is known what each has paid. */
async function allEnded(calls: Promise<void>[]): Promise<void> {
  const failure = (await Promise.allSettled(calls)).find((result) => result.status === 'rejected');
  if (failure) throw failure.reason;
}

function operationsFor(charges: readonly Charge[], draws: readonly Charge[]): Operation[] {
  const operations: Operation[] = charges.map((charge, i) => ({
    op: i + 1 < charges.length ? OPS.take : OPS.takeLast,
    charge,
  }));
  for (const charge of draws) operations.push({ op: OPS.draw, charge });
  return operations;
}
