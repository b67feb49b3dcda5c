import { detached } from '../text.js';

/** A value for each key, forgotten one to two generations after it was set, or sooner under a flood of keys. */
export class Recent<Value = number> {
  private young = new Map<string, Value>();
  private old = new Map<string, Value>();
  private youngSince = -Infinity;

  /** @param generationSize a generation also ends when it has this many keys */
  constructor(
    private readonly generation: number,
    private readonly generationSize = 50_000,
  ) {}

  /** A key that has been renewed may count twice. */
  get size(): number {
    return this.young.size + this.old.size;
  }

  get(key: string, now: number): Value | undefined {
    this.age(now);
    return this.young.get(key) ?? this.old.get(key);
  }

  /** Like `get`, and counts as setting the key again. */
  renew(key: string, now: number): Value | undefined {
    this.age(now);
    const young = this.young.get(key);
    const old = young === undefined ? this.old.get(key) : undefined;
    if (old === undefined) return young;
    this.old.delete(key);
    this.young.set(detached(key), old);
    return old;
  }

  set(key: string, value: Value): void {
    this.young.set(this.young.has(key) ? key : detached(key), value);
  }

  private age(now: number): void {
    const age = now - this.youngSince;
    if (age < this.generation && this.young.size < this.generationSize) return;
    this.old = age < 2 * this.generation ? this.young : new Map<string, Value>();
    this.young = new Map();
    this.youngSince = now;
  }
}
