import { DOUBTFUL, lowestOf } from './queue/levels.js';
import { LANE_COUNT } from './queue/ticket.js';

const LEVELS = DOUBTFUL + 1;
export const CELLS = LANE_COUNT * LEVELS;

export type Cells = [cell: number, value: number][];

export function cellOf(lane: number, level: number): number {
  return lane * LEVELS + level;
}

/** A number of slots for each lane and level: this process's, and that of the others who share the upstream. */
export class Usage {
  private readonly own = new Float64Array(CELLS);
  private readonly others = new Float64Array(CELLS);
  /** For each lane, a bit for each level that is above zero. Few are, and sums skip the rest. */
  private readonly levels = new Int32Array(LANE_COUNT);

  get(lane: number, level: number): number {
    return this.own[cellOf(lane, level)]!;
  }

  set(lane: number, level: number, value: number): void {
    const cell = cellOf(lane, level);
    this.own[cell] = value;
    if (value + this.others[cell]! > 0) this.levels[lane]! |= 1 << level;
    else this.levels[lane]! &= ~(1 << level);
  }

  /** This process's, for the others. */
  report(): Cells {
    const cells: Cells = [];
    this.own.forEach((value, cell) => value > 0 && cells.push([cell, Math.ceil(value * 1000) / 1000]));
    return cells;
  }

  setOthers(cells: Cells): void {
    this.others.fill(0);
    for (const [cell, value] of cells) this.others[cell]! += value;
    this.own.forEach((value, cell) => this.set(Math.floor(cell / LEVELS), cell % LEVELS, value));
  }

  get ownHighestLevel(): number {
    return this.own.reduce((highest, value, cell) => (value > 0 ? Math.max(highest, cell % LEVELS) : highest), 0);
  }

  /** This process's, over all lanes. @param levels as bits */
  ownSum(levels: number): number {
    let sum = 0;
    for (let lane = 0; lane < LANE_COUNT; lane++)
      for (let left = levels & this.levels[lane]!; left !== 0; left &= left - 1) sum += this.get(lane, lowestOf(left));
    return sum;
  }

  /** As bits. */
  levelsIn(firstLane: number, lastLane: number): number {
    let levels = 0;
    for (let lane = firstLane; lane <= lastLane; lane++) levels |= this.levels[lane]!;
    return levels;
  }

  /** @param levels as bits */
  sum(firstLane: number, lastLane: number, levels: number): number {
    let sum = 0;
    for (let lane = firstLane; lane <= lastLane; lane++) {
      for (let left = levels & this.levels[lane]!; left !== 0; left &= left - 1) {
        const cell = cellOf(lane, lowestOf(left));
        sum += this.own[cell]! + this.others[cell]!;
      }
    }
    return sum;
  }
}
