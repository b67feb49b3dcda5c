import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, realpath } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';
import { join } from 'node:path';
import type { Clock } from '../../util/time/clock.js';
import { codeOf, Failure, messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { digest } from '../../util/text.js';
import type { QuotaState } from '../../limits/algorithms/quota.js';
import type { MemoryStore } from '../memory/store.js';
import { Autosave, type Saved } from './autosave.js';
import { areRows, inBatches, StateFile, type Format, type Line } from './state-file.js';

const NAME = 'quotas.jsonl';

interface QuotaBatch {
  id: string;
  name: string;
  /** A key has a row for each of its periods. The current one comes last, as 0.1.0 keeps only that row. */
  counters: [key: string, used: number, resetsAt: number][];
  /** For each row. 0.1.0 neither writes nor reads it. */
  spent_at?: number[];
  /** The same in every batch. */
  origin?: string;
}

const FORMAT: Format<QuotaBatch> = {
  format: 'weir-quotas',
  version: 1,
  ifDeleted: 'start every quota afresh',
  isBatch: (line): line is Line & QuotaBatch =>
    typeof line.id === 'string' && typeof line.name === 'string' && areRows(line.counters, 'string,number,number'),
};

/** Keeps a memory store's quotas in `state_dir`. */
export class QuotaFile implements Saved {
  readonly subject = 'Quotas';
  readonly autosave: Autosave;
  /** A random id that is saved in the file, and tells its counts from other gateways'. */
  origin: string = randomUUID();
  private readonly file: StateFile<QuotaBatch>;
  private lock: Server | undefined;

  constructor(
    private readonly directory: string,
    private readonly store: MemoryStore,
    private readonly clock: Clock,
    log: Log,
  ) {
    this.file = new StateFile(join(directory, NAME), FORMAT);
    this.autosave = new Autosave(this, clock, log);
  }

  static existsIn(directory: string): boolean {
    return existsSync(join(directory, NAME));
  }

  get changes(): number {
    return this.store.quotaChanges;
  }

  /**
   * Takes the folder for this process, and reads the file into the store.
   * @throws Failure
   */
  open(): Promise<void> {
    return this.orFail(async () => {
      await mkdir(this.directory, { recursive: true });
      await this.claim();
      for (const batch of (await this.file.read()) ?? []) this.restore(batch);
    });
  }

  /** @throws Failure unless the file can be written */
  async startSaving(): Promise<void> {
    await this.orFail(() => this.write());
    this.autosave.start();
  }

  /** Takes the folder again after `close`, and goes on from what is in the store. @throws Failure */
  async reopen(): Promise<void> {
    await this.orFail(() => this.claim());
    await this.startSaving();
  }

  write(): Promise<void> {
    return this.file.write(this.batches());
  }

  /** @throws Failure if something is left unsaved */
  close(): Promise<void> {
    return this.autosave.close().finally(() => this.lock?.close());
  }

  private async orFail<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      return await work();
    } catch (error) {
      this.lock?.close();
      if (error instanceof Failure) throw error;
      throw new Failure(
        `quotas cannot be kept in ${this.directory}: ${messageOf(error)}. Set state_dir to a writable folder.`,
      );
    }
  }

  /** Two gateways would overwrite each other's counts. An abstract socket is a lock that dies with its process. */
  private async claim(): Promise<void> {
    if (process.platform !== 'linux') return;
    this.lock = createServer((socket) => socket.destroy()).unref();
    try {
      const path = `\0weir-${digest(await realpath(this.directory))}`;
      await once(this.lock.listen({ path, exclusive: true }), 'listening');
    } catch (error) {
      if (codeOf(error) !== 'EADDRINUSE') throw error;
      throw new Failure(`another running Weir keeps its quotas in ${this.directory}. Give each its own state_dir.`);
    }
  }

  /** Expired counts are read too, in case the date is wrong. The store drops them in time. */
  private restore({ id, name, counters, spent_at, origin }: QuotaBatch): void {
    this.origin = origin ?? this.origin;
    const table = this.store.tableFor({ id, name }, 'quota');
    counters.forEach(([key, used, resetsAt], i) => {
      const others = ((table.get(key) ?? []) as QuotaState).filter((count) => count.resetsAt !== resetsAt);
      table.set(key, [{ used, resetsAt, spentAt: spent_at?.[i] ?? this.clock.wall() }, ...others]);
    });
  }

  private *batches(): Generator<QuotaBatch> {
    for (const [id, table] of this.store.tablesOf('quota')) {
      const countsOf = ([key, counts]: [string, unknown]): (QuotaState[number] & { key: string })[] =>
        (counts as QuotaState).map((count) => ({ key, ...count })).reverse();
      for (const batch of inBatches(table.entries(), countsOf)) {
        const counts = batch.flat();
        const counters = counts.map(({ key, used, resetsAt }): QuotaBatch['counters'][number] => [key, used, resetsAt]);
        yield { id, name: table.name, counters, spent_at: counts.map(({ spentAt }) => spentAt), origin: this.origin };
      }
    }
  }
}
