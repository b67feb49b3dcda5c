import { TopKeys } from '../util/collections/top-keys.js';
import { MINUTE } from '../util/units.js';
import type { Tally } from './snapshot.js';

const GENERATION = 5 * MINUTE;
const TRACKED = 400;
const SHOWN = 20;

/** Whom one limit or queue has refused most in the last five to ten minutes. */
export class RefusedKeys {
  private current: TopKeys | undefined;
  private former: TopKeys | undefined;
  private since = 0;

  add(key: string, now: number): void {
    this.age(now);
    (this.current ??= new TopKeys(TRACKED)).add(key);
  }

  forget(key: string): void {
    this.current?.delete(key);
    this.former?.delete(key);
  }

  tally(now: number): Tally {
    this.age(now);
    const generations = [this.current, this.former].flatMap((keys) => keys ?? []);
    const keys = generations.flatMap((generation) => generation.top(SHOWN).map(([key]) => key));
    return Object.fromEntries(keys.map((key) => [key, generations.reduce((sum, each) => sum + each.countOf(key), 0)]));
  }

  private age(now: number): void {
    if (now - this.since < GENERATION) return;
    this.former = now - this.since < 2 * GENERATION ? this.current : undefined;
    this.current = undefined;
    this.since = now;
  }
}
