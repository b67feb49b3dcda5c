import { scaleRule, type Rule } from '../../config/rules.js';
import { periodAt } from '../../limits/algorithms/calendar.js';
import type { Charge } from '../../limits/charge.js';
import type { Debt } from '../debts.js';

/** What charges.lua is sent and what it answers: rows of little-endian doubles, which lose nothing on the way. */

export const OPS = { take: 1, takeLast: 2, draw: 3, refund: 4, assert: 5, peek: 6, reset: 7 } as const;
const KINDS: Record<Rule['kind'], number> = { bucket: 1, window: 2, quota: 3, concurrency: 4 };

export interface Operation {
  op: (typeof OPS)[keyof typeof OPS];
  charge: Charge;
}

/** One shard of one key's counter. */
interface Counter extends Pick<Debt, 'limit' | 'rule' | 'key'> {
  shard: number;
}

/** Keys with the same tag are in the same Cluster hash slot, so one client's limits are decided in one step. */
export function tagOf({ limit, key, shard }: Counter): string {
  return limit.shards > 1 ? `${key}~${shard}` : key;
}

export function keyOf(prefix: string, charge: Counter): string {
  return `${prefix}${charge.rule.kind}:${charge.limit.id}:{${tagOf(charge)}}`;
}

export function encode(operations: readonly Operation[], wall: number): Buffer {
  const bytes = Buffer.allocUnsafe(operations.length * 13 * 8);
  let offset = 0;
  for (const { op, charge } of operations) {
    const rule = ruleOf(charge);
    const { cost, mark, paidAt, wait, limit, hold, part } = charge;
    const [a, b, c] = figuresOf(rule, wall);
    for (const value of [
      op,
      KINDS[rule.kind],
      cost,
      rule.capacity,
      a,
      b,
      c,
      mark,
      paidAt,
      wait,
      +limit.dry_run,
      hold,
      part,
    ]) {
      offset = bytes.writeDoubleLE(value, offset);
    }
  }
  return bytes;
}

/** Writes the answer to the operation at `index` into `charge`. */
export function decode(answers: Buffer, index: number, charge: Charge): void {
  const start = index * 8 * 8;
  charge.fits = answers.readDoubleLE(start) === 1;
  charge.isUnknown = answers.readDoubleLE(start) === -1;
  charge.wait = answers.readDoubleLE(start + 8);
  charge.remaining = Math.min(answers.readDoubleLE(start + 16) * charge.limit.shards, charge.rule.capacity);
  charge.resetIn = answers.readDoubleLE(start + 24);
  charge.paid = answers.readDoubleLE(start + 32) === 1;
  charge.paidAt = answers.readDoubleLE(start + 40);
  charge.mark = answers.readDoubleLE(start + 48);
  charge.cost = answers.readDoubleLE(start + 56);
}

export interface DebtPart {
  tag: string;
  keys: [counter: string, receipt: string];
  figures: object;
}

/** A debt as debts.lua takes it, with a part for each shard. */
export function encodeDebt(prefix: string, debt: Debt, wall: number): DebtPart[] {
  const { id, version, limit, spentAt, until } = debt;
  return Array.from({ length: limit.shards }, (_, shard) => {
    const counter = { ...debt, shard };
    const [tag, rule] = [tagOf(counter), ruleOf(counter)];
    const [a, b, c] = figuresOf(rule, wall);
    const cost = Math.floor((debt.cost + shard) / limit.shards);
    const times = {
      age: Math.max(0, wall - spentAt),
      resetsAt: until,
      receiptTime: Math.min(until - wall, debt.receiptTime),
    };
    return {
      tag,
      keys: [keyOf(prefix, counter), `${prefix}added:${id}:{${tag}}`],
      figures: { kind: KINDS[rule.kind], capacity: rule.capacity, a, b, c, cost, version, ...times },
    };
  });
}

/** Shards hold whole numbers that add up to the capacity. */
function ruleOf({ rule, limit: { shards }, shard }: Counter): Rule {
  if (shards === 1) return rule;
  return scaleRule(rule, Math.floor((rule.capacity + shard) / shards) / rule.capacity);
}

function figuresOf(rule: Rule, wall: number): [number, number, number] {
  switch (rule.kind) {
    case 'bucket':
      return [rule.interval, rule.queue, rule.maxWait];
    case 'window':
      return [rule.rate.period, rule.precision, 0];
    case 'quota': {
      const { start, end, nextEnd } = periodAt(rule, wall);
      return [start, end, nextEnd];
    }
    case 'concurrency':
      return [0, 0, 0];
  }
}
