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
import { Ledgers, OwnCoordinator } from './primary/ledgers.js';
import { LocalStandby } from './standby.js';

/** Counters in this process, and the files in `state_dir` that carry them from one run to the next. */
export class LocalBackend implements InstanceBackend {
  readonly store: MemoryStore;
  readonly standby: LocalStandby;
  readonly ledgers: Ledgers;
  /** The predecessor and the successor that it shares its upstreams with, during upgrades. */
  sharers = 0;
  private coordinator: OwnCoordinator | undefined;
  /** Whether a successor has the files in `state_dir`. */
  private isReleased = false;
  /** Of the quota file whose counts have become debts. */
  private origin: string | undefined;
  private readonly debts: Debts;
  /** The ids of limits whose saved counts have become debts in this run. */
  private readonly handedOver = new Set<string>();
  private quotaFile: QuotaFile | undefined;
  private debtFile: DebtFile | undefined;
  private counterFile: CounterFile | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.store = new MemoryStore(clock);
    this.ledgers = new Ledgers(clock);
    this.debts = new Debts(clock, log);
    this.standby = new LocalStandby(this.store, this.debts, clock);
  }

  coordinatorFor(): OwnCoordinator | undefined {
    return this.sharers > 0 ? (this.coordinator ??= new OwnCoordinator(this.ledgers)) : undefined;
  }

  async prepare(config: Config): Promise<void> {
    const { limits, redis, state_dir, isEmbedded } = config;
    const { store, clock, log } = this;
    if (redis && !this.debtFile) {
      this.debtFile = new DebtFile(state_dir, redis.prefix, this.debts, clock, log);
      await this.debtFile.open((debt) => this.standby.inherit(debt));
    }
    const quotas = limits.filter(({ algorithm }) => algorithm === 'quota');
    const shared = quotasInRedis(config);
    const own = quotas.filter((limit) => !shared.includes(limit));
    if (own.length > 0) this.quotaFile ??= await this.openQuotas(state_dir, own);
    if (this.quotaFile) this.handOver(this.quotaFile.origin, shared);
    else if (shared.length > 0 && QuotaFile.existsIn(state_dir)) await this.migrateQuotas(state_dir, shared);
    for (const { id } of own) this.handedOver.delete(id);

    if (isEmbedded || this.counterFile) return;
    this.counterFile = new CounterFile(config, store, clock);
    await this.counterFile
      .restore()
      .catch((error) => log.warn({}, `Buckets and windows start afresh: ${messageOf(error)}`));
  }

  state(): BackendState {
    return { tables: this.store.usage(), quotasAreSaved: this.quotaFile && !this.quotaFile.autosave.failure };
  }

  /** Leaves the files to a successor, which is sent the counters directly. */
  async releaseFiles(): Promise<void> {
    this.isReleased = true;
    await this.quotaFile?.close();
  }

  /** @throws Failure */
  async reclaimFiles(): Promise<void> {
    this.isReleased = false;
    await this.quotaFile?.reopen();
  }

  /** Takes on what the predecessor's last requests have left owing to Redis. */
  async predecessorEnded(config: Config): Promise<void> {
    this.handedOver.clear();
    if (this.origin) this.handOver(this.origin, quotasInRedis(config));
    await this.debtFile
      ?.open((debt) => this.standby.inherit(debt))
      .catch((error) => this.log.error({}, messageOf(error)));
  }

  async close(): Promise<void> {
    this.store.close();
    const [quotas, debts, counters] = await Promise.allSettled([
      this.isReleased || this.quotaFile?.close(),
      this.debtFile?.autosave.close(),
      this.isReleased || this.counterFile?.save(),
    ]);
    if (counters.status === 'rejected') {
      this.log.warn({}, `Buckets and windows cannot be saved, and will start afresh: ${messageOf(counters.reason)}`);
    }
    for (const result of [quotas, debts]) if (result.status === 'rejected') throw result.reason;
  }

  private async openQuotas(directory: string, own: Limit[]): Promise<QuotaFile> {
    const file = new QuotaFile(directory, this.store, this.clock, this.log);
    await file.open();
    const saved = new Set(this.store.tablesOf('quota').map(([id]) => id));
    const fresh = own.filter(({ id }) => !saved.has(id)).map(({ name }) => name);
    if (fresh.length > 0) {
      const names = fresh.length > 10 ? plural(fresh.length, 'quota') : listed(fresh, 'and');
      this.log.info({}, `${directory} has no saved counts for ${names}, so counting starts afresh`);
    }
    await file.startSaving();
    return file;
  }

  /** The folder is not needed otherwise, and may be another gateway's, so a failure does not stop the start. */
  private async migrateQuotas(directory: string, shared: Limit[]): Promise<void> {
    if (shared.every(({ id }) => this.handedOver.has(id))) return;
    const file = new QuotaFile(directory, this.store, this.clock, this.log);
    try {
      await file.open();
      // Debt ids are made from the file's `origin`, so that must be on disk before Redis sees them.
      await file.startSaving();
      this.handOver(file.origin, shared);
      await file.close();
    } catch (error) {
      this.log.warn({}, `Saved quotas cannot be added to Redis, where they start afresh: ${messageOf(error)}`);
    }
  }

  /**
   * Turns saved counts of quotas that are now in Redis into debts. The counts stay in the file, in case Redis is taken
   * away again. Each start makes the same debts, so Redis adds them only once.
   */
  private handOver(origin: string, shared: Limit[]): void {
    this.origin = origin;
    const tables = new Map(this.store.tablesOf('quota'));
    const wall = this.clock.wall();
    for (const { rule, ...settings } of shared.filter(({ id }) => !this.handedOver.has(id))) {
      const limit = accountOf(settings);
      const table = tables.get(limit.id);
      this.handedOver.add(limit.id);
      if (!table || rule.kind !== 'quota') continue;
      const until = periodAt(rule, wall).end;
      for (const [key] of table.entries()) {
        const used = this.store.usedAt(new Charge(limit, rule, key, 0));
        const id = digest(`${origin} ${limit.id} ${key} ${until}`);
        const times = { spentAt: 0, until, receiptTime: until - wall };
        if (used > 0) this.standby.inherit({ id, version: used, limit, rule, key, cost: used, used, ...times });
      }
      this.log.info({ limit: limit.name }, `The saved counts of ${limit.name} go to Redis, unless it has them already`);
    }
  }
}

function quotasInRedis({ limits, redis }: Config): Limit[] {
  return limits.filter(({ algorithm, scope }) => algorithm === 'quota' && redis && scope === 'fleet');
}
