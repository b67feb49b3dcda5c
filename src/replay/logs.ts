import { fromWire } from '../http/paths.js';
import { detached } from '../util/text.js';
import type { Entry } from './entry.js';
import { linesOf, LONGEST_LINE } from './lines.js';
import { parseLine, type Unreadable } from './parse-line.js';
import { Sorter } from './sorter.js';

const EXAMPLES = 3;

export interface Skipped {
  reason: Unreadable;
  count: number;
  examples: { file: string; line: number; text: string }[];
}

/** One log, read a batch ahead. */
interface Source {
  batches: AsyncIterator<Entry[], undefined>;
  batch: Entry[];
  next: number;
}

/** Reads any number of logs as one, in order of time, and keeps account of what could not be read. */
export class Logs {
  readonly skipped = new Map<Unreadable, Skipped>();
  bytesRead = 0;
  late = 0;
  jumps = 0;

  constructor(private readonly names: readonly string[]) {}

  async forEach(visit: (entry: Entry) => void, onProgress: () => void): Promise<void> {
    let sources: Source[] = this.names.map((name) => ({ batches: this.batchesOf(name), batch: [], next: 0 }));
    for (;;) {
      for (const source of sources) {
        if (source.next === source.batch.length)
          Object.assign(source, { batch: (await source.batches.next()).value ?? [], next: 0 });
      }
      sources = sources.filter(({ batch }) => batch.length > 0);
      if (sources.length === 0) return;
      for (let first = earliest(sources); ; first = earliest(sources)) {
        visit(first.batch[first.next++]!);
        if (first.next === first.batch.length) break;
      }
      onProgress();
    }
  }

  /** None is empty. */
  private async *batchesOf(file: string): AsyncGenerator<Entry[], undefined> {
    const sorter = new Sorter();
    let number = 0;
    for await (const lines of linesOf(file, (bytes) => (this.bytesRead += bytes))) {
      for (const line of lines) {
        number++;
        const parsed = line.length > LONGEST_LINE ? 'longer than 64KB' : parseLine(line);
        if (typeof parsed !== 'string') sorter.add(parsed);
        else if (line.trim() !== '') this.skip(parsed, file, number, line);
      }
      if (sorter.ready.length > 0) yield sorter.ready.splice(0);
    }
    sorter.finish();
    this.late += sorter.late;
    this.jumps += sorter.jumps;
    if (sorter.ready.length > 0) yield sorter.ready;
  }

  private skip(reason: Unreadable, file: string, line: number, text: string): void {
    const skipped = this.skipped.get(reason) ?? { reason, count: 0, examples: [] };
    this.skipped.set(reason, skipped);
    // A query may hold secrets, and reports get passed around.
    if (skipped.count++ < EXAMPLES)
      skipped.examples.push({ file, line, text: detached(fromWire(text.slice(0, 200)).replace(/\?\S+/g, '?…')) });
  }
}

function earliest(sources: readonly Source[]): Source {
  return sources.reduce((best, source) =>
    source.batch[source.next]!.time < best.batch[best.next]!.time ? source : best,
  );
}
