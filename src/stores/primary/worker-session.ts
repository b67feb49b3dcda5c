import type { Clock } from '../../util/time/clock.js';
import { allot, freshLedger, type Allotment, type Claim, type Ledger } from '../../protect/capacity/coordinator.js';
import type { Charge } from '../../limits/charge.js';
import type { Debt } from '../debts.js';
import type { MemoryStore } from '../memory/store.js';
import type { LocalStandby, Reset } from '../standby.js';
import { fromRow, toRow, type Row, type Terms } from './rows.js';

/** What the primary process keeps for all its workers. */
export class Bank {
  readonly ledgers = new Map<string, Ledger>();
  /** By the owner's name. */
  readonly tellers = new Map<string, Teller>();

  constructor(
    readonly store: MemoryStore,
    readonly standby: LocalStandby,
    readonly clock: Clock,
  ) {}
}

/** Serves one worker from the bank, and frees what it held when it dies. */
export class Teller {
  private readonly terms: Terms[] = [];
  private readonly inProgress = new Map<number, Charge>();
  private numbered = 0;

  /** @param wake tells the worker that it has permits to collect */
  constructor(
    private readonly bank: Bank,
    private readonly owner: string,
    private readonly wake: (upstream: string) => void,
  ) {
    bank.tellers.set(owner, this);
  }

  define(terms: Terms): void {
    this.terms.push(terms);
  }

  decide(rows: Row[], drawsFrom: number): Row[] {
    const charges = rows.map((row) => this.read(row));
    this.bank.store.take(charges.slice(0, drawsFrom));
    for (const draw of charges.slice(drawsFrom)) this.bank.store.draw(draw);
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
    this.bank.store.giveBack(receipt);
  }

  async inspect(row: Row, reset: boolean): Promise<Row> {
    const charge = this.read(row);
    await this.bank.store.inspect(charge, reset);
    return toRow(row[0], charge);
  }

  mirror(row: Row): void {
    this.bank.standby.mirror(this.read(row));
  }

  credit(row: Row): void {
    this.bank.standby.credit(this.read(row));
  }

  owe(row: Row, used: number): void {
    this.bank.standby.owe(this.read(row), used);
  }

  debts(most: number): Debt[] {
    return this.bank.standby.debts(most);
  }

  settle(debts: Debt[]): void {
    this.bank.standby.settle(debts);
  }

  reset(reset: Reset): void {
    this.bank.standby.reset(reset);
  }

  allot(upstream: string, claim: Claim): Allotment {
    const { ledgers, tellers, clock } = this.bank;
    if (!ledgers.has(upstream)) ledgers.set(upstream, freshLedger());
    const allotment = allot(ledgers.get(upstream)!, claim, clock.now());
    for (const owner of allotment.wake) tellers.get(owner)?.wake(upstream);
    return allotment;
  }

  close(): void {
    const { store, ledgers, tellers } = this.bank;
    tellers.delete(this.owner);
    for (const charge of this.inProgress.values()) store.giveBack(charge);
    for (const ledger of ledgers.values()) ledger.members = ledger.members.filter(({ owner }) => owner !== this.owner);
  }

  private read(row: Row): Charge {
    return fromRow(row, this.terms[row[0]]!);
  }
}

export type TellerApi = Omit<Teller, 'close'>;
