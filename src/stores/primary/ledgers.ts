import {
  leaving,
  Listeners,
  type Bulletin,
  type Call,
  type Coordinator,
  type Listener,
} from '../../protect/sharing/coordinator.js';
import { allot, freshLedger, type Ledger } from '../../protect/sharing/ledger.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/time/clock.js';

type Publish = (upstream: string, bulletin: Bulletin) => void;

export interface LedgersState {
  ledgers: [upstream: string, ledger: Ledger][];
  /** Their time less that of the process that keeps them. */
  offset: number;
}

/** The ledgers of one gateway's processes: of its workers, and during an upgrade, of the old gateway and the new. */
export class Ledgers {
  /** Set once a successor keeps them. */
  keeper: ((upstream: string, call: Call) => Promise<Bulletin>) | undefined;
  readonly subscribers = new Set<Publish>();
  private byUpstream = new Map<string, Ledger>();
  private offset = 0;

  constructor(private readonly clock: Clock) {}

  get state(): LedgersState {
    return { ledgers: [...this.byUpstream], offset: this.offset };
  }

  /**
   * Goes on from a predecessor's ledgers, and on their clock.
   * @param shift what turns a time of the predecessor's into one of this process's
   */
  adopt({ ledgers, offset }: LedgersState, shift: number): void {
    this.byUpstream = new Map(ledgers);
    this.offset = offset - shift;
  }

  allot(upstream: string, call: Call): MaybePromise<Bulletin> {
    if (this.keeper) return this.keeper(upstream, call);
    const ledger = this.byUpstream.get(upstream) ?? freshLedger();
    const [answer, bulletin] = allot(ledger, call, this.clock.now() + this.offset);
    this.byUpstream.set(upstream, ledger);
    if (bulletin) this.publish(upstream, bulletin);
    return answer;
  }

  publish(upstream: string, bulletin: Bulletin): void {
    for (const subscriber of this.subscribers) subscriber(upstream, bulletin);
  }
}

/** Another process's use of the ledgers. What it holds is given up when it ends. */
export class LedgerSession {
  /** The last call of each member for which it speaks. */
  private readonly calls = new Map<string, [upstream: string, call: Call]>();

  constructor(
    private readonly ledgers: Ledgers,
    private readonly publish: Publish,
  ) {
    ledgers.subscribers.add(publish);
  }

  allot(upstream: string, call: Call): MaybePromise<Bulletin> {
    const member = `${call.owner} ${upstream}`;
    if (call.manner === 'leaving') this.calls.delete(member);
    else this.calls.set(member, [upstream, call]);
    return this.ledgers.allot(upstream, call);
  }

  close(): void {
    this.ledgers.subscribers.delete(this.publish);
    for (const [upstream, call] of this.calls.values())
      Promise.resolve(this.allot(upstream, leaving(call))).catch(() => {});
  }
}

/** Lets a gateway with no workers share its upstreams through its own ledgers. It hears from them only asynchronously. */
export class OwnCoordinator implements Coordinator {
  readonly owner = `process-${process.pid}`;
  readonly isUp = true;
  readonly isListening = true;
  readonly processes = 2;
  readonly requestsPerCall = 1;
  private readonly listeners = new Listeners();

  constructor(private readonly ledgers: Ledgers) {
    ledgers.subscribers.add((upstream, bulletin) => {
      if (bulletin.caller !== this.owner) setImmediate(() => this.listeners.tell(upstream, bulletin));
    });
  }

  async call(upstream: string, call: Call): Promise<Bulletin> {
    const answer = await this.ledgers.allot(upstream, call);
    return new Promise((resolve) => setImmediate(resolve, answer));
  }

  watch(upstream: string, listener: Listener): () => void {
    return this.listeners.add(upstream, listener);
  }
}
