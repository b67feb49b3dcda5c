import type { Clock } from '../util/time/clock.js';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import { digest, listed, plural } from '../util/text.js';
import type { Config, Limit } from '../config/model.js';
import { periodAt } from '../limits/algorithms/calendar.js';
import { accountOf, Charge } from '../limits/charge.js';
import type { BackendState, InstanceBackend } from './backend.js';
import { Debts } from './debts.js';
import { CounterFile } from './disk/counter-file.js';
import { DebtFile } from './disk/debt-file.js';
import { QuotaFile } from './disk/quota-file.js';
import { MemoryStore } from './memory/store.js';
import { LocalStandby } from './standby.js';

/** Counters in this process, and the files in `state_dir` that carry them from one run to the next. */
export class LocalBackend implements InstanceBackend {
  readonly store: MemoryStore;
  readonly standby: LocalStandby;
  private readonly debts: Debts;
  private quotaFile: QuotaFile | undefined;
  private debtFile: DebtFile | undefined;
  private counterFile: CounterFile | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.store = new MemoryStore(clock);
    this.debts = new Debts(clock, log);
    this.standby = new LocalStandby(this.store, this.debts, clock);
  }

  coordinatorFor(): undefined {
    return undefined;
  }

  async prepare(config: Config): Promise<void> {
    const { limits, redis, state_dir, isEmbedded } = config;
    const { store, clock, log } = this;
    if (redis && !this.debtFile) {
      this.debtFile = new DebtFile(state_dir, redis.prefix, this.debts, clock, log);
      await this.debtFile.open((debt) => this.standby.inherit(debt));
    }
    const quotas = limits.filter(({ algorithm }) => algorithm === 'quota');
    const shared = quotas.filter(({ scope }) => redis && scope === 'fleet');
    const own = quotas.filter((limit) => !shared.includes(limit));
    if (this.quotaFile) await this.handOver(this.quotaFile, shared);
    else if (own.length > 0) this.quotaFile = await this.openQuotas(state_dir, own, shared);
    else if (shared.length > 0 && QuotaFile.existsIn(state_dir)) await this.migrateQuotas(state_dir, shared);

    if (isEmbedded || this.counterFile) return;
    this.counterFile = new CounterFile(config, store, clock);
    await this.counterFile
      .restore()
      .catch((error) => log.warn({}, `Buckets and windows start afresh: ${messageOf(error)}`));
  }

  state(): BackendState {
    return { tables: this.store.usage(), quotasAreSaved: this.quotaFile && !this.quotaFile.autosave.failure };
  }

  async close(): Promise<void> {
    this.store.close();
    const [quotas, debts, counters] = await Promise.allSettled([
      this.quotaFile?.close(),
      this.debtFile?.autosave.close(),
      this.counterFile?.save(),
    ]);
    if (counters.status === 'rejected') {
      this.log.warn({}, `Buckets and windows cannot be saved, and will start afresh: ${messageOf(counters.reason)}`);
    }
    for (const result of [quotas, debts]) if (result.status === 'rejected') throw result.reason;
  }

  private async openQuotas(directory: string, own: Limit[], shared: Limit[]): Promise<QuotaFile> {
    const file = new QuotaFile(directory, this.store, this.clock, this.log);
    await file.open();
    const saved = new Set(this.store.tablesOf('quota').map(([id]) => id));
    const fresh = own.filter(({ id }) => !saved.has(id)).map(({ name }) => name);
    if (fresh.length > 0) {
      const names = fresh.length > 10 ? plural(fresh.length, 'quota') : listed(fresh, 'and');
      this.log.info({}, `${directory} has no saved counts for ${names}, so counting starts afresh`);
    }
    await this.handOver(file, shared);
    await file.startSaving();
    return file;
  }

  /** The folder is not needed otherwise, and may be another gateway's, so a failure does not stop the start. */
  private async migrateQuotas(directory: string, shared: Limit[]): Promise<void> {
    const file = new QuotaFile(directory, this.store, this.clock, this.log);
    try {
      await file.open();
      await this.handOver(file, shared).finally(() => file.close());
    } catch (error) {
      this.log.warn({}, `Saved quotas cannot be added to Redis, where they start afresh: ${messageOf(error)}`);
    }
  }

  /**
   * Turns saved counts of quotas that are now in Redis into debts. These are on disk before the counts leave it, and
   * their ids follow from the file, so a crash in between neither loses nor doubles any.
   */
  private async handOver(file: QuotaFile, shared: Limit[]): Promise<void> {
    const tables = new Map(this.store.tablesOf('quota'));
    const moving = shared.filter(({ id }) => tables.has(id));
    if (moving.length === 0) return;
    const [stamp, wall] = [await file.stamp(), this.clock.wall()];
    for (const { rule, ...settings } of moving) {
      if (rule.kind !== 'quota') continue;
      const limit = accountOf(settings);
      const table = tables.get(limit.id)!;
      const unbounded = { ...rule, capacity: Number.MAX_SAFE_INTEGER };
      for (const [key] of table.entries()) {
        const balance = new Charge(limit, unbounded, key, 0);
        table.assess(balance, wall);
        const used = unbounded.capacity - balance.remaining;
        const [id, until] = [digest(`${stamp} ${limit.id} ${key}`), periodAt(rule, wall).end];
        if (used > 0)
          this.standby.inherit({ id, version: 1, limit, rule, key, cost: used, used, spentAt: wall, until });
      }
      this.log.info({ limit: limit.name }, `The saved counts of ${limit.name} are being added to Redis`);
    }
    await this.debtFile!.autosave.save();
    for (const { id } of moving) this.store.dropQuotas(id);
    await file.autosave.save();
  }
}
