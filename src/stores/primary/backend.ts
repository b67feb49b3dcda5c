import type { Channel } from '../../util/channel.js';
import type { Clock } from '../../util/time/clock.js';
import type { KeyArchive } from '../../auth/jwks.js';
import type { Rule } from '../../config/rules.js';
import {
  Listeners,
  type Bulletin,
  type Call,
  type Coordinator,
  type Listener,
} from '../../protect/sharing/coordinator.js';
import { accountOf, type Charge } from '../../limits/charge.js';
import type { BackendState, InstanceBackend } from '../backend.js';
import { LeasingStore } from '../leases.js';
import type { Remote } from '../remote.js';
import { isStandIn, type Standby } from '../standby.js';
import { readRow, toRow, type Row, type Terms } from './rows.js';
import type { SessionApi } from './worker-session.js';

/** A worker's counters and capacity, kept in the primary. It is always up, since workers exit with the primary. */
export class PrimaryBackend implements InstanceBackend, Remote, Coordinator {
  readonly isUp = true;
  readonly isListening = true;
  /** A call to the primary costs little. */
  readonly requestsPerCall = 1;
  readonly listeners = new Listeners();
  readonly store: LeasingStore;
  readonly keyArchive: KeyArchive = {
    keep: (keys) => this.channel.tell('keepKeys', keys),
    latest: () => this.channel.ask('latestKeys'),
  };
  readonly standby: Standby = {
    mirror: (standIn) => this.channel.tell('mirror', this.rowOf(standIn)),
    credit: (standIn) => this.channel.tell('credit', this.rowOf(standIn)),
    owe: (charge, used) => this.channel.tell('owe', this.rowOf(charge), used),
    debts: (most) => this.channel.ask('debts', most),
    holdDebts: (owner, duration) => this.channel.tell('holdDebts', owner, duration),
    settle: (debts) => this.channel.tell('settle', debts),
    reset: (reset) => this.channel.tell('reset', reset),
  };
  private readonly numberOfRule = new WeakMap<Rule, number>();
  /** Kept apart, because a stand-in may share its Rule object with the limit that it stands in for. */
  private readonly numberOfStandInRule = new WeakMap<Rule, number>();
  private readonly numberOfTerms = new Map<string, number>();

  constructor(
    private readonly channel: Pick<Channel<SessionApi>, 'ask' | 'tell'>,
    readonly owner: string,
    readonly processes: number,
    clock: Clock,
  ) {
    this.store = new LeasingStore(this, clock);
  }

  async decide(charges: readonly Charge[], draws: readonly Charge[]): Promise<boolean> {
    const all = [...charges, ...draws];
    const answers = await this.channel.ask(
      'decide',
      all.map((charge) => this.rowOf(charge)),
      charges.length,
    );
    all.forEach((charge, i) => readRow(answers[i]!, charge));
    return !charges.some(({ vetoes }) => vetoes);
  }

  refund(receipt: Charge): void {
    this.channel.tell('refund', this.rowOf(receipt));
  }

  async inspect(charge: Charge, reset: boolean): Promise<void> {
    readRow(await this.channel.ask('inspect', this.rowOf(charge), reset), charge);
  }

  call(upstream: string, call: Call): Promise<Bulletin> {
    return this.channel.ask('allot', upstream, call);
  }

  watch(upstream: string, listener: Listener): () => void {
    return this.listeners.add(upstream, listener);
  }

  coordinatorFor(): Coordinator {
    return this;
  }

  /** Nothing to do: the primary prepares for a config before it passes it to the workers. */
  prepare(): Promise<void> {
    return Promise.resolve();
  }

  state(): BackendState {
    return { tables: {} };
  }

  close(): Promise<void> {
    return Promise.resolve(this.store.close());
  }

  private rowOf(charge: Charge): Row {
    const numbers = isStandIn(charge.limit.id) ? this.numberOfStandInRule : this.numberOfRule;
    let number = numbers.get(charge.rule);
    if (number === undefined) {
      const terms: Terms = [accountOf(charge.limit), charge.rule];
      // By content too, so that reloads that change nothing add nothing.
      const content = JSON.stringify(terms);
      if (!this.numberOfTerms.has(content)) {
        this.numberOfTerms.set(content, this.numberOfTerms.size);
        this.channel.tell('define', terms);
      }
      numbers.set(charge.rule, (number = this.numberOfTerms.get(content)!));
    }
    return toRow(number, charge);
  }
}
