import { SECOND } from '../util/units.js';
import { DOUBTFUL, levelOf, lowestOf, SLOW_GAP, TIMED_LEVELS } from './queue/levels.js';
import { LANE_COUNT } from './queue/ticket.js';
import { cellOf, CELLS, Usage } from './usage.js';

const [LAST_LANE, ALL_LEVELS] = [LANE_COUNT - 1, -1];
/** Demand fades over this long, or over two requests of its level if that is longer. */
const MEMORY = 1.5 * SECOND;
/** Requests count as being about for this long after the last of them, or for two of their own times. */
const PRESENCE = 10 * SECOND;
/** The least load of requests that are about, in slots. */
const TRACE = 1e-3;
/** Quick work that fills less of the slots than this is left room only by long work. So is a higher priority. */
const NOTABLE = 1 / 20;
const NOTABLE_PRIORITY = 1 / 100;
/** Work of over two seconds, or that may be, is long. Behind anything shorter, a request is delayed but not refused. */
const LONG_LEVEL = levelOf(2 * SECOND) + 1;
const FIRST_ORDINARY = 10;

/** Keeps slots free for quick work and for higher priorities, in proportion to how many they have lately asked for. */
export class Room {
  /** The slots that requests ask for, and those that they hold. */
  readonly load = new Usage();
  readonly running = new Usage();
  /** How long an ordinary request takes: the quickest that make up a real part of the load. */
  ordinary = FIRST_ORDINARY;
  private readonly askedAt = new Float64Array(CELLS).fill(-Infinity);
  /** For each level, over all lanes and flooders too: the load, and the requests a millisecond. */
  private readonly allLoad = new Float64Array(TIMED_LEVELS);
  private readonly allRate = new Float64Array(TIMED_LEVELS);
  private fadedAt = 0;

  /** @param isOwedRoom false for a flooder, who is owed no more than its fair share, and so one slot */
  asked(lane: number, duration: number, isOwedRoom: boolean, now: number): void {
    const level = levelOf(duration);
    const memory = memoryOf(level);
    this.load.set(lane, level, Math.max(TRACE, this.load.get(lane, level) + (isOwedRoom ? duration / memory : 0)));
    this.askedAt[cellOf(lane, level)] = now;
    this.allLoad[level]! += duration / memory;
    this.allRate[level]! += 1 / memory;
  }

  count(lane: number, level: number, sign: 1 | -1): void {
    this.running.set(lane, level, this.running.get(lane, level) + sign);
  }

  forgetOthers(): void {
    this.load.setOthers([]);
    this.running.setOthers([]);
  }

  /** @param slots this process's equal share of them, since it sees only its own requests */
  fade(slots: number, now: number): void {
    const { load } = this;
    for (let level = 0; level < TIMED_LEVELS; level++) {
      const memory = memoryOf(level);
      const kept = Math.exp((this.fadedAt - now) / memory);
      this.allLoad[level]! *= kept;
      this.allRate[level]! *= kept;
      for (let lane = 0; lane <= LAST_LANE; lane++) {
        const isAbout = now - this.askedAt[cellOf(lane, level)]! < Math.max(PRESENCE, memory);
        load.set(lane, level, isAbout ? Math.max(TRACE, load.get(lane, level) * kept) : 0);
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
    // Usually nothing runs that has to leave room.
    const slowFrom = lowestOf(this.load.levelsIn(0, lane)) + SLOW_GAP;
    const hasSlow = (this.running.levelsIn(0, LAST_LANE) & (ALL_LEVELS << slowFrom)) !== 0;
    if (!hasSlow && mostSlow > 0 && this.load.levelsIn(0, lane - 1) === 0) return DOUBTFUL;
    let open = DOUBTFUL;
    let load = 0;
    for (let left = this.load.levelsIn(0, lane); left !== 0; left &= left - 1) {
      const level = lowestOf(left);
      load += this.load.sum(0, lane, 1 << level);
      open = Math.min(open, this.openBeside(load, 0, level + SLOW_GAP, slots, mostSlow, extra));
    }
    // Work in doubt may never end, so it gets under half of the slots, however few the rest need now.
    // Only trials go beyond that.
    const mostDoubtful = Math.max(1 + extra, extra > 0 ? slots - leastRoom(slots) : Math.floor((slots - 1) / 2));
    if (load > 0 && this.doubtfulRunning >= mostDoubtful) open = Math.min(open, DOUBTFUL - 1);
    for (let above = 0; above < lane; above++) {
      load = 0;
      // A lower priority leaves room for all that is not much slower than itself.
      for (let left = this.load.levelsIn(0, above); left !== 0; left &= left - 1) {
        const level = lowestOf(left);
        load += this.load.sum(0, above, 1 << level);
        open = Math.min(open, Math.max(level - SLOW_GAP, this.openBeside(load, above + 1, 0, slots, Infinity, extra)));
      }
    }
    return open;
  }

  /** The highest level in `lane` that has to leave room for nothing that is about, or -1. */
  unyieldingLevel(lane: number, slots: number): number {
    return this.load.levelsIn(0, lane - 1) !== 0 ? -1 : this.openLevel(lane, slots, 0);
  }

  get doubtfulRunning(): number {
    return this.running.sum(0, LAST_LANE, 1 << DOUBTFUL);
  }

  /** Work from this level on is slow beside an ordinary request. */
  get slowLevel(): number {
    return levelOf(this.ordinary) + SLOW_GAP;
  }

  /** The slots that slow work holds: in all processes, and in this one. */
  get slowRunning(): number {
    return this.running.sum(0, LAST_LANE, ALL_LEVELS << this.slowLevel);
  }

  get ownSlowRunning(): number {
    return this.running.ownSum(ALL_LEVELS << this.slowLevel);
  }

  /** As `openLevel`, for one `load` that the work from `firstLane` and `firstLevel` on must leave room for. */
  private openBeside(
    load: number,
    firstLane: number,
    firstLevel: number,
    slots: number,
    mostSlow: number,
    extra: number,
  ): number {
    const running = this.running.sum(firstLane, LAST_LANE, ALL_LEVELS << firstLevel);
    if (running === 0 && mostSlow > 0) return DOUBTFUL;
    const room = Math.min(mostSlow, slots - reserveFor(load, slots)) + extra;
    if (running < room) return DOUBTFUL;
    if (load >= (firstLane > 0 ? NOTABLE_PRIORITY : NOTABLE) * slots) {
      // While the upstream could do all that is asked of it, the margin shrinks rather than make slow work queue.
      const asked = this.load.sum(firstLane, LAST_LANE, ALL_LEVELS << firstLevel);
      const needed = Math.min(Math.ceil(asked + Math.sqrt(asked)), slots - Math.round(load + Math.sqrt(load) / 2));
      if (asked + load > slots || running >= needed || mostSlow === 0) return firstLevel - 1;
    }
    const firstLong = Math.max(firstLevel, LONG_LEVEL);
    return this.running.sum(firstLane, LAST_LANE, ALL_LEVELS << firstLong) < room ? DOUBTFUL : firstLong - 1;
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
