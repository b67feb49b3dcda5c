import { detached } from '../text.js';

interface Entry {
  /** Counted since the key was last added, so it may be too low but is never too high. */
  count: number;
  weight: number;
}

/**
 * The most frequent keys of a stream, in bounded memory (Misra and Gries). Counts are exact until there are more
 * than `capacity` keys; after that, any key with more than 2/capacity of the stream is still certain to be here.
 */
export class TopKeys {
  private readonly entries = new Map<string, Entry>();

  constructor(private readonly capacity: number) {}

  add(key: string): void {
    const entry = this.entries.get(key);
    if (entry) return void (entry.count++, entry.weight++);
    if (this.entries.size >= this.capacity) this.prune();
    this.entries.set(detached(key), { count: 1, weight: 1 });
  }

  countOf(key: string): number {
    return this.entries.get(key)?.count ?? 0;
  }

  delete(key: string): void {
    this.entries.delete(key);
  }

  top(most: number): [key: string, count: number][] {
    return largest(
      Array.from(this.entries, ([key, { count }]) => [key, count]),
      most,
    );
  }

  private prune(): void {
    const median = Float64Array.from(this.entries.values(), ({ weight }) => weight).sort()[this.entries.size >> 1]!;
    for (const [key, entry] of this.entries) if ((entry.weight -= median) <= 0) this.entries.delete(key);
  }
}

export function largest(counts: [string, number][], most: number): [key: string, count: number][] {
  return counts.sort((a, b) => b[1] - a[1]).slice(0, most);
}
