import { randomInt } from 'node:crypto';

/** A key can be in any of this many rows, which are found by its hash. */
const WAYS = 8;
const FIRST_ROWS = 256;
const SEEDS = [randomInt(2 ** 31), randomInt(2 ** 31)] as const;

/**
 * A row of numbers for each key, off the JavaScript heap, so that a crowd of keys costs the collector nothing. Only a
 * key's 52-bit hash is kept. The table doubles up to `mostRows`; after that a new key takes the row that expires first.
 */
export class Table {
  cells: Float64Array;
  /** For each row, its key's hash and when it expires. */
  private heads = new Float64Array(2 * FIRST_ROWS);

  constructor(
    private readonly width: number,
    private readonly mostRows: number,
  ) {
    this.cells = new Float64Array(width * FIRST_ROWS);
  }

  /** Where the key's cells start, or -1. This is valid until the next `put`. */
  find(hash: number, now: number): number {
    const { heads } = this;
    for (let row = this.firstRowOf(hash), end = row + WAYS; row < end; row++) {
      if (heads[2 * row] === hash) return heads[2 * row + 1]! > now ? row * this.width : -1;
    }
    return -1;
  }

  /** Like `find`, but makes room for a new key, whose cells hold anything. */
  put(hash: number, expiresAt: number, now: number): number {
    const { heads } = this;
    const first = this.firstRowOf(hash);
    let chosen = first;
    for (let row = first; row < first + WAYS && heads[2 * chosen] !== hash; row++) {
      if (heads[2 * row] === hash || heads[2 * row + 1]! < heads[2 * chosen + 1]!) chosen = row;
    }
    const isTaken = heads[2 * chosen] !== hash && heads[2 * chosen + 1]! > now;
    if (isTaken && heads.length < 2 * this.mostRows) return this.grow(now).put(hash, expiresAt, now);
    heads[2 * chosen] = hash;
    heads[2 * chosen + 1] = expiresAt;
    return chosen * this.width;
  }

  /** Whether the key may have a row until after `time`, if only this share of the rows open to it may be taken so long. */
  mayOutlast(hash: number, time: number, share: number): boolean {
    const { heads } = this;
    if (heads.length < 2 * this.mostRows) return true;
    let taken = 0;
    for (let row = this.firstRowOf(hash), end = row + WAYS; row < end; row++) {
      if (heads[2 * row] !== hash && heads[2 * row + 1]! > time) taken++;
    }
    return taken < share * WAYS;
  }

  private firstRowOf(hash: number): number {
    return (hash >>> 0) & (this.heads.length / 2 - WAYS);
  }

  private grow(now: number): this {
    const { heads, cells, width } = this;
    this.heads = new Float64Array(2 * heads.length);
    this.cells = new Float64Array(2 * cells.length);
    for (let row = 0; row < heads.length / 2; row++) {
      if (heads[2 * row + 1]! <= now) continue;
      const start = this.put(heads[2 * row]!, heads[2 * row + 1]!, now);
      for (let cell = 0; cell < width; cell++) this.cells[start + cell] = cells[row * width + cell]!;
    }
    return this;
  }
}

/** Seeded, so that nobody can choose keys that share rows. It is never 0, which marks an empty row. */
export function hashOf(key: string, salt = 0): number {
  let low = SEEDS[0] ^ salt;
  let high = SEEDS[1];
  for (let i = 0; i < key.length; i++) {
    low = Math.imul(low ^ key.charCodeAt(i), 0x9e3779b1);
    low ^= low >>> 15;
    high = Math.imul(high ^ key.charCodeAt(i), 0x85ebca77);
    high ^= high >>> 13;
  }
  return ((high >>> 12) + 1) * 2 ** 32 + (low >>> 0);
}
