import { detached } from '../text.js';

const GENERATION_SIZE = 50_000;

/** A number for each key, forgotten one to two generations after it was set, or sooner under a flood of keys. */
export class Recent {
  private young = new Map<string, { value: number }>();
  private old = new Map<string, { value: number }>();
  private youngSince = -Infinity;

  constructor(private readonly generation: number) {}

  get(key: string, now: number): number | undefined {
    const age = now - this.youngSince;
    if (age >= this.generation || this.young.size >= GENERATION_SIZE) {
      this.old = age < 2 * this.generation ? this.young : new Map<string, { value: number }>();
      this.young = new Map();
      this.youngSince = now;
    }
    return (this.young.get(key) ?? this.old.get(key))?.value;
  }

  set(key: string, value: number): void {
    const cell = this.young.get(key);
    if (cell) cell.value = value;
    else this.young.set(detached(key), { value });
  }
}
