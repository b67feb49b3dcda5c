import { rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Clock } from '../../util/time/clock.js';
import { digest } from '../../util/text.js';
import type { Config } from '../../config/model.js';
import type { MemoryStore } from '../memory/store.js';
import { isWorthKeeping } from '../standby.js';
import { areRows, inBatches, listStateFiles, StateFile, type Format, type Line } from './state-file.js';

const KINDS = ['bucket', 'window'] as const;

interface CounterBatch {
  kind: (typeof KINDS)[number];
  id: string;
  name: string;
  /** With their times on the wall clock. */
  counters: [key: string, state: unknown][];
}

const FORMAT: Format<CounterBatch> = {
  format: 'weir-counters',
  version: 1,
  ifDeleted: 'start every bucket and window afresh',
  isBatch: (line): line is Line & CounterBatch =>
    KINDS.some((kind) => kind === line.kind) && areRows(line.counters, 'string,object'),
};

/** Tells apart the files of different configs that share a `state_dir`. */
export function configTag({ source }: Config): string {
  return digest(basename(source)).slice(1, 9);
}

/** Carries the buckets and windows that take a while to refill from a shutdown to the next start. */
export class CounterFile {
  private readonly stem: string;
  private readonly file: StateFile<CounterBatch>;

  constructor(
    config: Config,
    private readonly store: MemoryStore,
    private readonly clock: Clock,
  ) {
    this.stem = `counters-${configTag(config)}-`;
    this.file = new StateFile(join(config.state_dir, `${this.stem}${config.listen[0]!.address.port}.jsonl`), FORMAT);
  }

  /** Deletes the file once it is read, so that a start after a crash cannot restore counters that were reset since. */
  async restore(): Promise<void> {
    const file = await this.find();
    const batches = await file.read();
    if (!batches) return;
    const offset = this.clock.now() - this.clock.wall();
    for (const batch of batches) {
      const table = this.store.tableFor(batch, batch.kind);
      for (const [key, state] of batch.counters) table.set(key, table.algorithm.shifted!(state, offset));
    }
    await rm(file.path);
  }

  async save(): Promise<void> {
    if (!this.batches().next().done) await this.file.write(this.batches());
  }

  /** Each port has its own file. If this config has only one, that is used even if the port has changed. */
  private async find(): Promise<StateFile<CounterBatch>> {
    const [only, more] = await listStateFiles(dirname(this.file.path), this.stem);
    return only && !more ? new StateFile(only, FORMAT) : this.file;
  }

  private *batches(): Generator<CounterBatch> {
    const now = this.clock.now();
    const offset = this.clock.wall() - now;
    for (const kind of KINDS) {
      for (const [id, table] of this.store.tablesOf(kind)) {
        const { algorithm, name } = table;
        const rowOf = ([key, state]: [string, unknown]): [string, unknown] | undefined =>
          isWorthKeeping(algorithm.freshAt(state) - now) ? [key, algorithm.shifted!(state, offset)] : undefined;
        for (const counters of inBatches(table.entries(), rowOf)) yield { kind, id, name, counters };
      }
    }
  }
}
