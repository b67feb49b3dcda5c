import { detached } from '../text.js';

/** A value for each key, forgotten one to two generations after it was set, or sooner under a flood of keys. */
export class Recent<Value = number> {
  private young = new Map<string, { value: Value }>();
  private old = new Map<string, { value: Value }>();
  private youngSince = -Infinity;

  /** @param generationSize a generation also ends when it has this many keys */
  constructor(
    private readonly generation: number,
    private readonly generationSize = 50_000,
  ) {}

  get(key: string, now: number): Value | undefined {
    const age = now - this.youngSince;
    if (age >= this.generation || this.young.size >= this.generationSize) {
      this.old = age < 2 * this.generation ? this.young : new Map<string, { value: Value }>();
      this.young = new Map();
      this.youngSince = now;
    }
    return (this.young.get(key) ?? this.old.get(key))?.value;
  }

  set(key: string, value: Value): void {
    const cell = this.young.get(key);
    if (cell) cell.value = value;
    else this.young.set(detached(key), { value });
  }
}
