import type { Priority } from '../config/schema/routes.js';
import type { Protection } from '../config/schema/upstreams.js';
import { firstHeader, type RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import { keyOf } from '../keys/keys.js';
import { clientKey } from '../keys/sources.js';
import type { Gate } from '../protect/gate.js';
import { LANES } from '../protect/queue/fair-queue.js';
import { Ticket, type TicketHolder } from '../protect/queue/ticket.js';
import type { Service } from '../protect/service.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import type { Permit, PermitWaiter } from '../upstream/permit.js';
import { guard, type Guarded } from '../util/guard.js';
import type { Problem } from './local-reply.js';

/** No client's key has a space, so retries are a flow of their own. */
const RETRY_FLOW = 'all retries';
/** A granted request may be held back this much beyond its `max_wait`, to keep its distance from the one before. */
const PACING_GRACE = 250;

/** The request that a permit is for. */
export interface PermitOwner extends Guarded {
  waited: number;
  granted(): void;
  refuse(problem: Problem): void;
  evicted(): void;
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
    readonly routed: RoutedRequest,
    private readonly service: Service,
  ) {}

  get probeTarget(): string | undefined {
    return undefined;
  }

  get holdsSlot(): boolean {
    return false;
  }

  /** Why `acquire` would be refused now, if it would. */
  obstacle(): Problem | undefined {
    return undefined;
  }

  /** Ends in the owner's `granted` or `refuse`. */
  acquire(_isBodyWhole: boolean): void {
    this.state = 'counted';
    this.service.countUnprotected(1);
    this.owner.granted();
  }

  /** Gives up its place in the queue, or its slot. */
  withdraw(): void {
    this.releaseSlot();
    this.state = 'released';
  }

  awaitPace(waiter: PermitWaiter): void {
    waiter.proceed();
  }

  awaitRetry(waiter: PermitWaiter): void {
    waiter.proceed();
  }

  sending(_now: number): void {}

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

/** The permit for a protected upstream, which waits at its gate. */
export class GatedPermit extends OpenPermit implements TicketHolder {
  ticket: Ticket;
  /** Set while it waits to be sent again. */
  private retry: PermitWaiter | undefined;
  /** How much of the route's `max_wait` is left. */
  private waitLeft: number;

  constructor(
    owner: PermitOwner,
    routed: RoutedRequest,
    service: Service,
    private readonly gate: Gate,
    private readonly protect: Protection,
    priority: Priority,
  ) {
    super(owner, routed, service);
    const { cost, max_wait } = routed.route;
    this.waitLeft = max_wait;
    this.ticket = new Ticket(
      this,
      clientKey(routed.request),
      keyOf(protect.fair_by, routed),
      LANES[priority],
      cost,
      max_wait,
    );
  }

  override get probeTarget(): string | undefined {
    return this.ticket.probes;
  }

  override get holdsSlot(): boolean {
    return this.protect.concurrency !== undefined && this.ticket.state === 'holding';
  }

  override obstacle(): Problem | undefined {
    const code = this.gate.obstacleTo(this.ticket);
    return code && this.problem(code, this.gate.longestWait);
  }

  override acquire(isBodyWhole: boolean): void {
    if (!isBodyWhole) this.ticket.transfer = 'upload';
    this.gate.enter(this.ticket);
  }

  override awaitPace(waiter: PermitWaiter): void {
    const { gate, ticket, owner } = this;
    if (gate.sendPacer.tryPass(ticket.cost)) return waiter.proceed();
    const isInLine = gate.sendPacer.join(ticket, this.waitLeft + PACING_GRACE, (waited) => {
      this.countWait(waited);
      guard(owner, () => waiter.proceed());
    });
    if (!isInLine) waiter.giveUp('wait_too_long');
  }

  /** Under a `rate`, a retry needs a turn of its own. It has queued once already, so it goes ahead of the rest. */
  override awaitRetry(waiter: PermitWaiter): void {
    if (!this.protect.rate) return waiter.proceed();
    const { client, cost } = this.ticket;
    this.releaseSlot();
    this.retry = waiter;
    this.ticket = new Ticket(this, client, RETRY_FLOW, LANES.high, cost, this.waitLeft);
    this.gate.enter(this.ticket);
  }

  override sending(now: number): void {
    this.gate.sendPacer.sentAt(this.ticket.cost, now);
  }

  override replied(target: string, status: number, headers: RawHeaders): void {
    this.gate.observe(this.ticket, target, status, status >= 400 ? firstHeader(headers, 'retry-after') : undefined);
    super.replied(target, status, headers);
  }

  override failed(status: number, wasSent: boolean): void {
    if (wasSent && this.ticket.state === 'holding') this.gate.observe(this.ticket, '', undefined);
    super.failed(status, wasSent);
  }

  override beginDownload(): void {
    this.gate.beginDownload(this.ticket);
  }

  override releaseSlot(): void {
    this.gate.leave(this.ticket);
    this.countWait(this.ticket.takeWait());
  }

  granted(): void {
    this.countWait(this.ticket.takeWait());
    guard(this.owner, () => (this.retry ? this.retry.proceed() : this.owner.granted()));
  }

  refused(code: ProblemCode, retryIn: number): void {
    this.countWait(this.ticket.takeWait());
    guard(this.owner, () => (this.retry ? this.retry.giveUp(code) : this.owner.refuse(this.problem(code, retryIn))));
  }

  evicted(): void {
    guard(this.owner, () => this.owner.evicted());
  }

  private countWait(waited: number): void {
    this.owner.waited += waited;
    this.waitLeft = Math.max(0, this.waitLeft - waited);
  }

  private problem(code: ProblemCode, retryIn: number): Problem {
    return { code, retryIn, custom: this.protect.refusal, isFromQueue: true };
  }
}
