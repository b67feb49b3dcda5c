import type { RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import type { Gate } from '../protect/gate.js';
import type { Affinity } from './targets/affinity.js';

/** Waits for permission to send. Exactly one of these is called, at once or later, unless the permit is released first. */
export interface PermitWaiter {
  proceed(): void;
  giveUp(code: ProblemCode): void;
}

/** The engine's permission to send one request. Through it, the engine learns what became of that request. */
export interface Permit {
  /** The paused target that this request must go to, to see whether the pause is over. */
  readonly probeTarget: string | undefined;
  /** Set if its upstream is `sticky`. */
  readonly affinity: Affinity | undefined;
  /** What the request asks for, by which a target may be paused for it alone. */
  readonly words: readonly number[] | undefined;
  /** Whether it is counted against a bound, so that giving up while the upstream works on would let one too many in. */
  readonly holdsSlot: boolean;

  /** Gives up the slot that it has at another target, and waits for one at the target whose gate this is. */
  awaitTarget(gate: Gate | undefined, waiter: PermitWaiter): void;
  /** Waits until writing the request would keep to the upstream's pace. */
  awaitPace(waiter: PermitWaiter): void;
  /** Waits for permission to send the request a second time, within what is left of its `max_wait`. */
  awaitRetry(waiter: PermitWaiter): void;
  /** The request's first bytes are being written. */
  sending(now: number): void;
  /** The head of a gRPC reply has come. `replied` follows with its status, if it gets as far as that. */
  began(target: string): void;
  /** The head of the reply has come. */
  replied(target: string, status: number, headers: RawHeaders, isStream?: boolean): void;
  /** No reply will come, and the client is told `status` instead. */
  failed(status: number, wasSent: boolean): void;
  /** From now on, the client's speed decides how long the slot is held. */
  beginDownload(): void;
  /** The upstream no longer works for this request, though a stream may go on. */
  releaseSlot(): void;
  /**
   * The upstream is finished with the request. Calls after the first do nothing.
   * @param wasSent false if the upstream never saw it, in which case it costs its client nothing
   */
  release(wasSent: boolean): void;
}
