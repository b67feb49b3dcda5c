import type { MaybePromise } from '../../util/maybe-promise.js';
import type { Bulletin, Call } from '../../protect/sharing/coordinator.js';
import { LocalKeyArchive, type FetchedKeys } from '../../auth/jwks.js';
import type { Charge } from '../../limits/charge.js';
import type { Debt } from '../debts.js';
import type { MemoryStore } from '../memory/store.js';
import type { LocalStandby, Reset } from '../standby.js';
import { LedgerSession, type Ledgers } from './ledgers.js';
import { fromRow, toRow, type Row, type Terms } from './rows.js';

/** What the primary process keeps for all its workers. */
export class PrimaryStore {
  readonly keyArchive = new LocalKeyArchive();

  constructor(
    readonly store: MemoryStore,
    readonly standby: LocalStandby,
    readonly ledgers: Ledgers,
  ) {}
}

/** Serves one worker's calls from the PrimaryStore, and frees what the worker held when it dies. */
export class WorkerSession {
  private readonly terms: Terms[] = [];
  private readonly inProgress = new Map<number, Charge>();
  private readonly ledgers: LedgerSession;
  private numbered = 0;

  /** @param publish passes on the bulletin of another worker's call */
  constructor(
    private readonly primary: PrimaryStore,
    owner: string,
    publish: (upstream: string, bulletin: Bulletin) => void,
  ) {
    this.ledgers = new LedgerSession(primary.ledgers, (upstream, bulletin) => {
      if (bulletin.caller !== owner) publish(upstream, bulletin);
    });
  }

  define(terms: Terms): void {
    this.terms.push(terms);
  }

  decide(rows: Row[], drawsFrom: number): Row[] {
    const charges = rows.map((row) => this.read(row));
    this.primary.store.take(charges.slice(0, drawsFrom));
    for (const draw of charges.slice(drawsFrom)) this.primary.store.draw(draw);
    for (const charge of charges) {
      if (charge.paid && charge.rule.kind === 'concurrency')
        this.inProgress.set((charge.mark = ++this.numbered), charge);
    }
    return charges.map((charge, i) => toRow(rows[i]![0], charge));
  }

  refund(row: Row): void {
    const receipt = this.read(row);
    receipt.paid = true;
    if (receipt.rule.kind === 'concurrency') this.inProgress.delete(receipt.mark);
    this.primary.store.giveBack(receipt);
  }

  async inspect(row: Row, reset: boolean): Promise<Row> {
    const charge = this.read(row);
    await this.primary.store.inspect(charge, reset);
    return toRow(row[0], charge);
  }

  keepKeys(keys: FetchedKeys): void {
    this.primary.keyArchive.keep(keys);
  }

  latestKeys(): FetchedKeys | undefined {
    return this.primary.keyArchive.latest();
  }

  mirror(row: Row): void {
    this.primary.standby.mirror(this.read(row));
  }

  credit(row: Row): void {
    this.primary.standby.credit(this.read(row));
  }

  owe(row: Row, used: number): void {
    this.primary.standby.owe(this.read(row), used);
  }

  debts(most: number): Debt[] {
    return this.primary.standby.debts(most);
  }

  holdDebts(owner: string, duration: number): void {
    this.primary.standby.holdDebts(owner, duration);
  }

  settle(debts: Debt[]): void {
    this.primary.standby.settle(debts);
  }

  reset(reset: Reset): void {
    this.primary.standby.reset(reset);
  }

  allot(upstream: string, call: Call): MaybePromise<Bulletin> {
    return this.ledgers.allot(upstream, call);
  }

  close(): void {
    for (const charge of this.inProgress.values()) this.primary.store.giveBack(charge);
    this.ledgers.close();
  }

  private read(row: Row): Charge {
    return fromRow(row, this.terms[row[0]]!);
  }
}

export type SessionApi = Omit<WorkerSession, 'close'>;
