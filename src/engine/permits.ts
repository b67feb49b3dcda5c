import type { RawHeaders } from '../http/headers.js';
import type { Gate } from '../protect/gate.js';
import type { Service } from '../protect/service.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit, PermitWaiter } from '../upstream/permit.js';
import type { Affinity } from '../upstream/targets/affinity.js';
import type { Guarded } from '../util/guard.js';
import type { Problem } from './local-reply.js';
import type { Queueing } from './record.js';

/** The request that a permit is for. */
export interface PermitOwner extends Guarded {
  waited: number;
  granted(): void;
  refuse(problem: Problem): void;
  /** Whether a `concurrency` limit counts it. */
  readonly isCountedInProgress: boolean;
  /** Tells the limits that count only some statuses. */
  countStatus(status: number): void;
  /** It was never sent. */
  refund(): void;
  upstreamFinished(): void;
}

/** The permit for an upstream with no `protect`, which is granted at once. */
export class OpenPermit implements Permit {
  /** While it is `counted`, it would take a slot if `protect` were turned on. */
  private state: 'uncounted' | 'counted' | 'released' = 'uncounted';

  constructor(
    protected readonly owner: PermitOwner,
    readonly routed: ForwardedRequest,
    private readonly service: Service,
    readonly affinity: Affinity | undefined,
  ) {}

  get probeTarget(): string | undefined {
    return undefined;
  }

  get words(): readonly number[] | undefined {
    return undefined;
  }

  get holdsSlot(): boolean {
    return this.owner.isCountedInProgress;
  }

  get queueing(): Queueing | undefined {
    return undefined;
  }

  /** `acquire` may follow soon. If it does not, `withdraw` must. */
  expect(): void {}

  /** Why `acquire` would be refused now, if it would. */
  obstacle(): Problem | undefined {
    return undefined;
  }

  /** Ends in the owner's `granted` or `refuse`. */
  acquire(_isBodyWhole: boolean): void {
    if (!this.routed.route.stream) {
      this.state = 'counted';
      this.service.countUnprotected(1);
    }
    this.owner.granted();
  }

  clientLeft(): void {}

  /** Gives up its place in the queue, or its slot. */
  withdraw(): void {
    this.releaseSlot();
    this.state = 'released';
  }

  awaitTarget(_gate: Gate | undefined, waiter: PermitWaiter): void {
    waiter.proceed();
  }

  awaitPace(waiter: PermitWaiter): void {
    waiter.proceed();
  }

  awaitRetry(waiter: PermitWaiter): void {
    waiter.proceed();
  }

  sending(_now: number): void {}

  began(_target: string): void {}

  replied(_target: string, status: number, _headers: RawHeaders): void {
    this.owner.countStatus(status);
  }

  failed(status: number, wasSent: boolean): void {
    if (wasSent) this.owner.countStatus(status);
    else this.owner.refund();
  }

  beginDownload(): void {}

  releaseSlot(): void {
    if (this.state !== 'counted') return;
    this.state = 'uncounted';
    this.service.countUnprotected(-1);
  }

  release(wasSent: boolean): void {
    if (this.state === 'released') return;
    this.withdraw();
    if (!wasSent) this.owner.refund();
    this.owner.upstreamFinished();
  }
}
