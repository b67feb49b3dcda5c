import { SET_ASIDE } from './levels.js';
import type { Ticket } from './ticket.js';

/** How much waits in one part of the queue, level by level. */
export class Backlog {
  size = 0;
  /** The sum of the tickets' charges. */
  charge = 0;
  cost = 0;
  private readonly sizes = new Array<number>(SET_ASIDE + 1).fill(0);
  private readonly charges = new Array<number>(SET_ASIDE + 1).fill(0);

  count({ level, charge, applicant }: Ticket, sign: 1 | -1): void {
    this.size += sign;
    this.cost += sign * applicant.cost;
    this.sizes[level]! += sign;
    // Starting again from zero keeps rounding errors from adding up.
    this.charge = this.size > 0 ? this.charge + sign * charge : 0;
    this.charges[level] = this.sizes[level]! > 0 ? this.charges[level]! + sign * charge : 0;
  }

  sizeUpTo(level: number): number {
    return sumUpTo(this.sizes, level);
  }

  chargeUpTo(level: number): number {
    return sumUpTo(this.charges, level);
  }

  meanChargeAt(level: number): number {
    return this.charges[level]! / this.sizes[level]!;
  }
}

function sumUpTo(values: readonly number[], last: number): number {
  let sum = 0;
  for (let level = 0; level <= last; level++) sum += values[level]!;
  return sum;
}
