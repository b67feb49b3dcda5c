import type { Clock } from '../../util/time/clock.js';
import { leaving, type Bulletin, type Call } from '../../protect/sharing/coordinator.js';
import { allot, freshLedger, type Ledger } from '../../protect/sharing/ledger.js';
import { LocalKeyArchive, type FetchedKeys } from '../../auth/jwks.js';
import type { Charge } from '../../limits/charge.js';
import type { Debt } from '../debts.js';
import type { MemoryStore } from '../memory/store.js';
import type { LocalStandby, Reset } from '../standby.js';
import { fromRow, toRow, type Row, type Terms } from './rows.js';

/** What the primary process keeps for all its workers. */
export class PrimaryStore {
  readonly keyArchive = new LocalKeyArchive();
  readonly ledgers = new Map<string, Ledger>();
  /** By the owner's name. */
  readonly sessions = new Map<string, WorkerSession>();

  constructor(
    readonly store: MemoryStore,
    readonly standby: LocalStandby,
    readonly clock: Clock,
  ) {}
}

/** Serves one worker's calls from the PrimaryStore, and frees what the worker held when it dies. */
export class WorkerSession {
  private readonly terms: Terms[] = [];
  private readonly inProgress = new Map<number, Charge>();
  /** Its last call for each upstream that it shares. */
  private readonly calls = new Map<string, Call>();
  private numbered = 0;

  /** @param publish passes on the bulletin of another worker's call */
  constructor(
    private readonly primary: PrimaryStore,
    private readonly owner: string,
    private readonly publish: (upstream: string, bulletin: Bulletin) => void,
  ) {
    primary.sessions.set(owner, this);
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

  allot(upstream: string, call: Call): Bulletin {
    const { ledgers, sessions, clock } = this.primary;
    const ledger = ledgers.get(upstream) ?? freshLedger();
    const [answer, bulletin] = allot(ledger, call, clock.now());
    ledgers.set(upstream, ledger);
    if (call.manner === 'leaving') this.calls.delete(upstream);
    else this.calls.set(upstream, call);
    for (const session of sessions.values()) if (bulletin && session !== this) session.publish(upstream, bulletin);
    return answer;
  }

  close(): void {
    const { store, sessions } = this.primary;
    sessions.delete(this.owner);
    for (const charge of this.inProgress.values()) store.giveBack(charge);
    for (const [upstream, call] of this.calls) this.allot(upstream, leaving(call));
  }

  private read(row: Row): Charge {
    return fromRow(row, this.terms[row[0]]!);
  }
}

export type SessionApi = Omit<WorkerSession, 'close'>;
