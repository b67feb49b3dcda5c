import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Clock } from '../../util/time/clock.js';
import type { Log } from '../../util/log.js';
import { digest } from '../../util/text.js';
import type { Debt, Debts } from '../debts.js';
import { Autosave, type Saved } from './autosave.js';
import { areRows, inBatches, listStateFiles, StateFile, type Format, type Line } from './state-file.js';

type Terms = Pick<Debt, 'limit' | 'rule'>;
type Row = [
  terms: number,
  id: string,
  version: number,
  key: string,
  cost: number,
  used: number,
  spentAt: number,
  until: number,
  receiptTime: number,
];

interface DebtBatch {
  terms: Terms[];
  debts: Row[];
}

const FORMAT: Format<DebtBatch> = {
  format: 'weir-debts',
  version: 1,
  ifDeleted: 'drop the counts that Redis has not been told of',
  isBatch: (line): line is Line & DebtBatch =>
    Array.isArray(line.terms) && areRows(line.debts, 'number,string,number,string,number,number,number,number,number'),
};

/**
 * Keeps debts in `state_dir` for as long as there are any. Each run has its own file, and takes over all others of its
 * fleet when it starts. Redis adds a debt once however many send it, so gateways can share the folder without a lock.
 */
export class DebtFile implements Saved {
  readonly subject = 'Counts that await Redis';
  readonly autosave: Autosave;
  private readonly stem: string;
  private readonly file: StateFile<DebtBatch>;
  /** Files of other runs. They are deleted once this run's file holds their debts. */
  private inherited: string[] = [];

  constructor(
    private readonly directory: string,
    keyPrefix: string,
    private readonly debts: Debts,
    clock: Clock,
    log: Log,
  ) {
    this.stem = `debts-${digest(keyPrefix).slice(1, 9)}-`;
    this.file = new StateFile(join(directory, `${this.stem}${randomBytes(6).toString('hex')}.jsonl`), FORMAT);
    this.autosave = new Autosave(this, clock, log);
  }

  get changes(): number {
    return this.debts.changes;
  }

  /** May be called again, for the files that have appeared since. @throws Failure if a file is damaged */
  async open(inherit: (debt: Debt) => void): Promise<void> {
    const others = (await listStateFiles(this.directory, this.stem)).filter((path) => path !== this.file.path);
    for (const path of others) {
      for (const { terms, debts } of (await new StateFile(path, FORMAT).read()) ?? []) {
        for (const [index, id, version, key, cost, used, spentAt, until, receiptTime] of debts) {
          inherit({ ...terms[index]!, id, version, key, cost, used, spentAt, until, receiptTime });
        }
      }
    }
    this.inherited = others;
    this.autosave.start();
  }

  async write(): Promise<void> {
    if (!this.debts.unexpired().next().done) await this.file.write(this.batches());
    else if (existsSync(this.file.path)) await rm(this.file.path, { force: true });
    await Promise.all(this.inherited.map((path) => rm(path, { force: true })));
    this.inherited = [];
  }

  private *batches(): Generator<DebtBatch> {
    for (const batch of inBatches(this.debts.unexpired(), (debt) => debt)) {
      const terms: Terms[] = [];
      const debts = batch.map(({ limit, rule, id, version, key, cost, used, spentAt, until, receiptTime }): Row => {
        const known = terms.findIndex((each) => each.limit === limit && each.rule === rule);
        return [
          known < 0 ? terms.push({ limit, rule }) - 1 : known,
          id,
          version,
          key,
          cost,
          used,
          spentAt,
          until,
          receiptTime,
        ];
      });
      yield { terms, debts };
    }
  }
}
