import type { Timer } from '../../util/time/clock.js';
import type { ProblemCode } from '../../http/problems.js';

/**
 * Whoever presents a ticket. Exactly one of `granted` and `refused` is called, unless it leaves first. The gate has
 * finished its own update by then, so a holder may call back into it. None of these may throw.
 */
export interface TicketHolder {
  granted(): void;
  refused(code: ProblemCode, retryIn: number): void;
  /** Its client's transfers hold more than their share of the slots, so this request must be aborted. */
  evicted(): void;
}

/** One request at a gate: its place in the queue, then its slot. */
export class Ticket {
  state: 'new' | 'waiting' | 'parked' | 'holding' | 'done' = 'new';
  /** Set while the client's speed, not the upstream's, decides how long the slot is held. */
  transfer: 'upload' | 'download' | undefined;
  /** The paused target that this request is to try. */
  probes: string | undefined;
  /** The gate's decision, until it is delivered to the holder. */
  notice: 'granted' | 'evicted' | { code: ProblemCode; retryIn: number } | undefined;
  queuedAt = 0;
  /** The time that it spent in the queue, once it has left that. */
  waited = 0;
  grantedAt = 0;
  /** Requests in progress at the upstream when this one was granted, itself included. */
  load = 0;
  expiry: Timer | undefined;

  /** Kept by the queue. */
  arrival = 0;
  earlier: Ticket | undefined;
  later: Ticket | undefined;

  /**
   * @param flow whose share of the capacity it takes
   * @param lane its priority, 0 being the highest
   */
  constructor(
    readonly holder: TicketHolder,
    readonly client: string,
    readonly flow: string,
    readonly lane: number,
    readonly cost: number,
    readonly maxWait: number,
  ) {}

  /** Returns `waited` the first time, and then 0. */
  takeWait(): number {
    const { waited } = this;
    this.waited = 0;
    return waited;
  }
}
