import { open, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, Failure } from '../../util/errors.js';
import { writeAtomically } from '../../util/files.js';

/** Few enough rows to turn into text in about a millisecond. */
const BATCH_SIZE = 2000;

export type Line = Record<string, unknown>;

export interface Format<Batch> {
  format: string;
  version: number;
  isBatch: (line: Line) => line is Line & Batch;
  /** What deleting a damaged file would do. */
  ifDeleted: string;
}

/**
 * A file in `state_dir`. It is JSON lines: a header with the format and its version, batches, and a last line with
 * their number, by which a file that was cut short is known.
 */
export class StateFile<Batch extends object> {
  constructor(
    readonly path: string,
    private readonly kind: Format<Batch>,
  ) {}

  /**
   * Undefined if there is no such file.
   * @throws Failure if it is damaged
   */
  async read(): Promise<Batch[] | undefined> {
    const { path, kind } = this;
    const file = await open(path).catch((error: Error) =>
      codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR' ? undefined : Promise.reject(error),
    );
    if (!file) return undefined;
    const damaged = (cause: string): Failure =>
      new Failure(`${path} is damaged: ${cause}. Restore it, or delete it to ${kind.ifDeleted}.`);
    const lines: Line[] = [];
    for await (const line of file.readLines()) {
      try {
        lines.push({ ...(JSON.parse(line) as object) });
      } catch {
        throw damaged(`line ${lines.length + 1} is not JSON`);
      }
    }
    const [header, ...batches] = lines;
    if (header?.format !== kind.format) throw damaged(`it does not start as a ${kind.format} file does`);
    if (header.version !== kind.version)
      throw new Failure(`${path} was written by a newer Weir. Upgrade, or delete it.`);
    if (batches.pop()?.batches !== batches.length) throw damaged('it is cut short');
    if (!batches.every(kind.isBatch)) throw damaged('it holds something other than counters');
    return batches;
  }

  /** Each batch is made only when the one before is written, so requests are served in between. */
  write(batches: Iterable<Batch>): Promise<void> {
    return writeAtomically(this.path, this.lines(batches));
  }

  private *lines(batches: Iterable<Batch>): Generator<string> {
    const { format, version } = this.kind;
    yield JSON.stringify({ format, version }) + '\n';
    let count = 0;
    for (const batch of batches) {
      count++;
      yield JSON.stringify(batch) + '\n';
    }
    yield JSON.stringify({ batches: count }) + '\n';
  }
}

/** The rows that `rowOf` makes of `items`, in batches. An item for which it makes none is left out. */
export function* inBatches<Item, Row>(items: Iterable<Item>, rowOf: (item: Item) => Row | undefined): Generator<Row[]> {
  let rows: Row[] = [];
  for (const item of items) {
    const row = rowOf(item);
    if (row === undefined || rows.push(row) < BATCH_SIZE) continue;
    yield rows;
    rows = [];
  }
  if (rows.length > 0) yield rows;
}

/** Whether `rows` is a list of lists whose cells have these types, as in "string,number". */
export function areRows(rows: unknown, types: string): boolean {
  return (
    Array.isArray(rows) && rows.every((row) => Array.isArray(row) && row.map((cell) => typeof cell).join() === types)
  );
}

/** The paths of the state files in `directory` whose names start with `stem`. A missing folder has none. */
export async function listStateFiles(directory: string, stem: string): Promise<string[]> {
  const names = await readdir(directory).catch(() => []);
  return names.filter((name) => name.startsWith(stem) && name.endsWith('.jsonl')).map((name) => join(directory, name));
}
