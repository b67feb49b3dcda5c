import { randomInt } from 'node:crypto';
import { doubled, KeyCells } from './key-cells.js';

export const NONE = -1;
const FREE = -2;

/** The fields of each key's row. */
const [HASH, CHAINED, OLDER, NEWER, WIDTH] = [0, 1, 2, 3, 4];

/** Random, so that clients cannot choose keys that collide. */
const SEED = randomInt(2 ** 30);

/**
 * Gives each key a small number, its index, and keeps the keys in the order they were last seen. It is a hash table in
 * typed arrays: under a flood of new clients, a Map of a million keys pauses to rehash, and its garbage doubles the
 * size of the process.
 */
export class KeyIndex {
  size = 0;
  oldest = NONE;
  /** One more than the highest index ever given. */
  extent = 0;
  private newest = NONE;
  private freeIndex = NONE;
  private readonly cells = new KeyCells();
  private rows = new Int32Array(8 * WIDTH);
  /** The first index of each chain, by the low bits of the hash. */
  private chains = new Int32Array(8).fill(NONE);
  private lastKey: string | undefined;
  private lastIndex = NONE;

  find(key: string): number {
    if (key === this.lastKey) return this.lastIndex;
    const { rows } = this;
    const hash = hashOf(key);
    let index = this.chains[hash & (this.chains.length - 1)]!;
    while (index !== NONE && !(rows[index * WIDTH + HASH] === hash && this.cells.holds(index, key))) {
      index = rows[index * WIDTH + CHAINED]!;
    }
    this.lastKey = key;
    return (this.lastIndex = index);
  }

  keyAt(index: number): string | undefined {
    return this.rows[index * WIDTH + OLDER] === FREE ? undefined : this.cells.get(index);
  }

  add(key: string): number {
    let index = this.freeIndex;
    if (index === NONE) {
      if (this.extent === this.chains.length) this.grow();
      index = this.extent++;
    } else {
      this.freeIndex = this.rows[index * WIDTH + CHAINED]!;
    }
    this.cells.set(index, key);
    this.rows[index * WIDTH + HASH] = hashOf(key);
    this.chain(index);
    this.append(index);
    this.size++;
    this.lastKey = undefined;
    return index;
  }

  touch(index: number): void {
    if (index === this.newest) return;
    this.unlink(index);
    this.append(index);
  }

  remove(index: number): void {
    this.unchain(index);
    this.unlink(index);
    this.cells.clear(index);
    this.rows[index * WIDTH + OLDER] = FREE;
    this.rows[index * WIDTH + CHAINED] = this.freeIndex;
    this.freeIndex = index;
    this.size--;
    this.lastKey = undefined;
  }

  /** Called only when no index is free, so every row can be rehashed without a check. */
  private grow(): void {
    this.rows = doubled(this.rows, Int32Array);
    this.chains = new Int32Array(this.chains.length * 2).fill(NONE);
    for (let index = 0; index < this.extent; index++) this.chain(index);
  }

  private chainOf(index: number): number {
    return this.rows[index * WIDTH + HASH]! & (this.chains.length - 1);
  }

  private chain(index: number): void {
    this.rows[index * WIDTH + CHAINED] = this.chains[this.chainOf(index)]!;
    this.chains[this.chainOf(index)] = index;
  }

  private unchain(index: number): void {
    const { rows, chains } = this;
    const next = rows[index * WIDTH + CHAINED]!;
    let before = chains[this.chainOf(index)]!;
    if (before === index) return void (chains[this.chainOf(index)] = next);
    while (rows[before * WIDTH + CHAINED] !== index) before = rows[before * WIDTH + CHAINED]!;
    rows[before * WIDTH + CHAINED] = next;
  }

  private append(index: number): void {
    this.rows[index * WIDTH + OLDER] = this.newest;
    this.rows[index * WIDTH + NEWER] = NONE;
    if (this.newest === NONE) this.oldest = index;
    else this.rows[this.newest * WIDTH + NEWER] = index;
    this.newest = index;
  }

  private unlink(index: number): void {
    const older = this.rows[index * WIDTH + OLDER]!;
    const newer = this.rows[index * WIDTH + NEWER]!;
    if (older === NONE) this.oldest = newer;
    else this.rows[older * WIDTH + NEWER] = newer;
    if (newer === NONE) this.newest = older;
    else this.rows[newer * WIDTH + OLDER] = older;
  }
}

function hashOf(key: string): number {
  let hash = SEED;
  for (let i = 0; i < key.length; i++) {
    hash = Math.imul(hash ^ key.charCodeAt(i), 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash;
}
