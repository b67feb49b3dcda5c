import type { Clock } from '../../util/time/clock.js';
import { Recent } from '../../util/collections/recent.js';
import { SECOND } from '../../util/units.js';
import type { Charge } from '../../limits/charge.js';

/** A key that was left with more than this much is unlikely to be refused in the next moment. */
const AMPLE = 1 / 4;

interface Calls {
  decide(charges: readonly Charge[], draws: readonly Charge[]): Promise<boolean>;
  peek(part: Charge): Promise<void>;
}

export function partsOf(charge: Charge): Charge[] {
  return Array.from({ length: charge.limit.shards }, (_, shard) => Object.assign(charge.copy(), { shard }));
}

/**
 * Finds a shard that admits a request. A refusal stands only once every shard has refused, so a lone gateway gets the
 * whole limit. Near the limit, the other shards are looked at while one is tried, so a refusal takes one round trip.
 */
export class ShardSearch {
  private readonly ampleUntil = new Recent(SECOND);
  private next = 0;

  constructor(
    private readonly calls: Calls,
    private readonly timeout: number,
    private readonly clock: Clock,
  ) {}

  async decide(charges: readonly Charge[], draws: readonly Charge[]): Promise<boolean> {
    const startedAt = this.clock.now();
    const wanted = draws.map(({ cost }) => cost);
    const sharded = charges.filter(({ limit }) => limit.shards > 1);
    const turn = this.next++;
    for (const charge of sharded) charge.shard = turn % charge.limit.shards;
    let doubtful = sharded.filter((charge) => (this.ampleUntil.get(nameOf(charge), startedAt) ?? 0) <= startedAt);
    for (;;) {
      const unpaid = draws.filter((draw, i) => !draw.paid && (draw.cost = wanted[i]!));
      for (const draw of unpaid)
        draw.shard = charges.find(({ limit }) => limit === draw.limit)?.shard ?? turn % draw.limit.shards;
      const others = new Map(doubtful.map((charge) => [charge, partsOf(charge).toSpliced(charge.shard, 1)]));
      // A shard that cannot be looked at counts as one that refuses.
      const peek = (part: Charge): Promise<unknown> => this.calls.peek(part).catch(() => (part.fits = false));
      const [admitted] = await Promise.all([
        this.calls.decide(charges, unpaid),
        ...[...others.values()].flat().map(peek),
      ]);
      const now = this.clock.now();
      for (const charge of sharded)
        this.ampleUntil.set(nameOf(charge), charge.remaining > AMPLE * charge.rule.capacity ? now + SECOND / 10 : 0);
      if (admitted) return true;

      doubtful = charges.filter(({ vetoes }) => vetoes);
      const isOpen = doubtful.map((charge) => this.moveOn(charge, others.get(charge), turn));
      const isLookedAt = doubtful.every((charge) => others.has(charge) || charge.limit.shards === 1);
      if (isLookedAt && (isOpen.includes(false) || now - startedAt >= this.timeout)) return false;
    }
  }

  /** Moves a refused charge to a shard where it fits, and returns whether there may be one. */
  private moveOn(charge: Charge, others: Charge[] | undefined, turn: number): boolean {
    if (!others) return charge.limit.shards > 1;
    const fitting = others.filter(({ fits }) => fits);
    charge.wait = Math.min(charge.wait, ...others.map(({ fits, wait }) => (fits || wait === 0 ? Infinity : wait)));
    charge.shard = fitting[turn % fitting.length]?.shard ?? charge.shard;
    return fitting.length > 0;
  }
}

function nameOf({ limit, key }: Charge): string {
  return `${limit.id} ${key}`;
}
