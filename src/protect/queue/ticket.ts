import type { Timer } from '../../util/time/clock.js';
import type { ProblemCode } from '../../http/problems.js';

/** Whoever presents a ticket. Exactly one of `granted` and `refused` is called, unless it leaves first. */
export interface TicketHolder {
  granted(): void;
  refused(code: ProblemCode, retryIn: number): void;
  /** Its transfer holds a slot that others are owed: abort it. */
  evicted(): void;
}

/** One request at a gate: its place in the queue, then its slot. */
export class Ticket {
  state: 'new' | 'waiting' | 'parked' | 'holding' | 'done' = 'new';
  /** Set while the client's speed, not the upstream's, decides how long the slot is held. */
  transfer: 'upload' | 'download' | undefined;
  /** The paused target that this request is to try. */
  probes: string | undefined;
  grantedAt = 0;
  /** Requests in progress at the upstream when this one was granted, itself included. */
  load = 0;
  expiry: Timer | undefined;
  graceUntil = 0;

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
}
