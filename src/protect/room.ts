import { SECOND } from '../util/units.js';
import { DOUBTFUL, levelOf, SLOW_GAP, TIMED_LEVELS } from './queue/levels.js';
import { LANE_COUNT } from './queue/ticket.js';

const LEVELS = DOUBTFUL + 1;
/** Demand fades over this long, or over two requests of its level if that is longer. */
const MEMORY = 1.5 * SECOND;
/** Requests count as being about for this long after the last of them, or for two of their own times. */
const PRESENCE = 10 * SECOND;
/** The least load of requests that are about, in slots. */
const TRACE = 1e-3;
/** Quick work that fills less of the slots than this is left room only by work of over a second. */
const NOTABLE = 1 / 20;
const LONG_LEVEL = levelOf(SECOND) + 1;
const FIRST_ORDINARY = 10;

/** For each lane and level: the slots that requests ask for, and those that they hold. */
export class Usage {
  readonly load = new Float64Array(LANE_COUNT * LEVELS);
  readonly running = new Float64Array(LANE_COUNT * LEVELS);
}

export function cellOf(lane: number, level: number): number {
  return lane * LEVELS + level;
}

/** Keeps slots free for quick work and for higher priorities, in proportion to how many they have lately asked for. */
export class Room {
  readonly own = new Usage();
  /** Of the other processes that share the upstream. */
  others = new Usage();
  /** How long an ordinary request takes: the quickest that make up a real part of the load. */
  ordinary = FIRST_ORDINARY;
  private readonly askedAt = new Float64Array(LANE_COUNT * LEVELS).fill(-Infinity);
  /** For each level, over all lanes and flooders too: the load, and the requests a millisecond. */
  private readonly allLoad = new Float64Array(TIMED_LEVELS);
  private readonly allRate = new Float64Array(TIMED_LEVELS);
  private fadedAt = 0;

  /** @param isOwedRoom false for a flooder, who is owed no more than its fair share, and so one slot */
  asked(lane: number, duration: number, isOwedRoom: boolean, now: number): void {
    const level = levelOf(duration);
    const cell = cellOf(lane, level);
    const memory = memoryOf(level);
    this.own.load[cell] = Math.max(TRACE, this.own.load[cell]! + (isOwedRoom ? duration / memory : 0));
    this.askedAt[cell] = now;
    this.allLoad[level]! += duration / memory;
    this.allRate[level]! += 1 / memory;
  }

  count(lane: number, level: number, sign: 1 | -1): void {
    this.own.running[cellOf(lane, level)]! += sign;
  }

  fade(slots: number, now: number): void {
    const { load } = this.own;
    for (let level = 0; level < TIMED_LEVELS; level++) {
      const memory = memoryOf(level);
      const kept = Math.exp((this.fadedAt - now) / memory);
      this.allLoad[level]! *= kept;
      this.allRate[level]! *= kept;
      for (let cell = level; cell < load.length; cell += LEVELS) {
        const isAbout = now - this.askedAt[cell]! < Math.max(PRESENCE, memory);
        load[cell] = isAbout ? Math.max(TRACE, load[cell]! * kept) : 0;
      }
    }
    this.fadedAt = now;
    this.findOrdinary(slots);
  }

  /**
   * The highest level that may start in `lane` now, or -1.
   * @param mostSlow a further bound on the slots that slow work holds while it leaves room
   * @param extra how many more it may hold than that leaves
   */
  openLevel(lane: number, slots: number, mostSlow = Infinity, extra = 0): number {
    let open = DOUBTFUL;
    let load = 0;
    for (let level = 0; level < TIMED_LEVELS; level++) {
      const added = this.sum('load', 0, lane, level, level);
      if (added === 0) continue;
      load += added;
      const slowFrom = load < NOTABLE * slots ? Math.max(level + SLOW_GAP, LONG_LEVEL) : level + SLOW_GAP;
      const slow = this.sum('running', 0, LANE_COUNT - 1, slowFrom, DOUBTFUL);
      if (slow >= Math.min(mostSlow, slots - reserveFor(load, slots)) + extra) open = Math.min(open, slowFrom - 1);
    }
    for (let above = 0; above < lane; above++) open = Math.min(open, this.openLevelBelow(above, slots));
    return open;
  }

  /** The highest level in `lane` that has to leave room for nothing that is about, or -1. */
  unyieldingLevel(lane: number, slots: number): number {
    return this.sum('load', 0, lane - 1, 0, TIMED_LEVELS - 1) > 0 ? -1 : this.openLevel(lane, slots, 0);
  }

  /** The slots that work holds which is slow beside an ordinary request. */
  get slowRunning(): number {
    return this.sum('running', 0, LANE_COUNT - 1, levelOf(this.ordinary) + SLOW_GAP, DOUBTFUL);
  }

  /** Lower priorities leave room for `lane` and those above it, except for work that is much slower than their own. */
  private openLevelBelow(lane: number, slots: number): number {
    const lower = this.sum('running', lane + 1, LANE_COUNT - 1, 0, DOUBTFUL);
    for (let level = 0, load = 0; level < TIMED_LEVELS; level++) {
      load += this.sum('load', 0, lane, level, level);
      if (load > 0 && lower >= slots - reserveFor(load, slots)) return Math.max(-1, level - SLOW_GAP);
    }
    return DOUBTFUL;
  }

  private sum(figure: keyof Usage, firstLane: number, lastLane: number, firstLevel: number, lastLevel: number): number {
    const own = this.own[figure];
    const others = this.others[figure];
    let sum = 0;
    for (let lane = firstLane; lane <= lastLane; lane++) {
      for (let cell = cellOf(lane, firstLevel); cell <= cellOf(lane, lastLevel); cell++)
        sum += own[cell]! + others[cell]!;
    }
    return sum;
  }

  private findOrdinary(slots: number): void {
    const enough = Math.min(NOTABLE * slots, this.allLoad.reduce((sum, load) => sum + load) / 4);
    for (let level = 0, load = 0; level < TIMED_LEVELS && enough > 1e-9; level++) {
      if ((load += this.allLoad[level]!) < enough) continue;
      this.ordinary = this.allLoad[level]! / this.allRate[level]!;
      return;
    }
  }
}

/** Work that leaves room always has this many slots, so that it is never starved. */
export function leastRoom(slots: number): number {
  return Math.max(1, Math.floor(slots / 4));
}

/** Enough slots that a request seldom finds all of them taken, by the square-root rule for staffing a queue. */
function reserveFor(load: number, slots: number): number {
  return Math.min(Math.ceil(load + 1.5 * Math.sqrt(load)), slots - leastRoom(slots));
}

function memoryOf(level: number): number {
  return Math.max(MEMORY, 2 * 2 ** level);
}
