import type { Protection } from '../config/schema/upstreams.js';
import { firstHeader, type RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import type { Gate } from '../protect/gate.js';
import { LANES, Ticket, type Applicant, type TicketHolder, type WaitReason } from '../protect/queue/ticket.js';
import type { Service } from '../protect/service.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import type { PermitWaiter } from '../upstream/permit.js';
import { guard } from '../util/guard.js';
import type { Engine } from './engine.js';
import type { Problem } from './local-reply.js';
import { OpenPermit, type PermitOwner } from './permits.js';
import type { Queueing } from './record.js';

/** No client's key has a space, so retries are a client of their own. */
const RETRIES = { client: 'all retries', network: '', visitor: undefined, lane: LANES.high };
/** A granted request may be held back this much beyond its `max_wait`, to keep its distance from the one before. */
const PACING_GRACE = 250;

interface Place {
  gate: Gate;
  ticket: Ticket;
}

/** The permit for a protected upstream. It waits at its route's gate, if it has one, and then at the upstream's. */
export class GatedPermit extends OpenPermit implements TicketHolder {
  /** At the gate that it has reached. */
  private place: Place;
  /** At its route's gate, once it is through that. */
  private passed: Place | undefined;
  /** Set while it waits to be sent again. */
  private retry: PermitWaiter | undefined;
  /** How much of the route's `max_wait` is left. */
  private waitLeft: number;
  private waitedFor: WaitReason | undefined;

  constructor(
    owner: PermitOwner,
    routed: RoutedRequest,
    service: Service,
    private readonly gate: Gate,
    private readonly protect: Protection,
    readonly applicant: Applicant,
    private readonly engine: Engine,
  ) {
    super(owner, routed, service);
    const { max_wait, max_slots } = routed.route;
    const routeGate = max_slots ? service.gateOfRoute.get(routed.route) : undefined;
    this.waitLeft = max_wait;
    const ticket = new Ticket(this, routeGate ? { ...applicant, needsSlot: true } : applicant, max_wait);
    this.place = { gate: routeGate ?? gate, ticket };
  }

  override get probeTarget(): string | undefined {
    return this.place.ticket.probes?.target;
  }

  override get words(): readonly number[] {
    return this.applicant.words;
  }

  override get holdsSlot(): boolean {
    return (this.protect.concurrency !== undefined && this.place.ticket.state === 'holding') || super.holdsSlot;
  }

  override get queueing(): Queueing | undefined {
    const { assessment, waitedFor } = this.place.ticket;
    return assessment && { standing: assessment.standing, waitedFor: waitedFor ?? this.waitedFor };
  }

  override expect(): void {
    const { gate, ticket } = this.place;
    gate.expect(ticket);
  }

  override obstacle(): Problem | undefined {
    const { gate, ticket } = this.place;
    const code = gate.obstacleTo(ticket);
    return code && this.problem(code, gate.admission.retryInFor(ticket, this.engine.clock.now()));
  }

  override acquire(isBodyWhole: boolean): void {
    const { gate, ticket } = this.place;
    ticket.isTransfer = !isBodyWhole;
    gate.enter(ticket);
  }

  override clientLeft(): void {
    const { gate, ticket } = this.place;
    const isAwaited = !ticket.isAnswered && (ticket.state === 'waiting' || ticket.state === 'holding');
    if (ticket.assessment && isAwaited) gate.assessor.left(ticket, ticket.assessment, this.engine.clock.now());
  }

  override awaitPace(waiter: PermitWaiter): void {
    const { gate, owner } = this;
    if (gate.sendPacer.tryPass(this.applicant.cost)) return waiter.proceed();
    const isInLine = gate.sendPacer.join(this.place.ticket, this.waitLeft + PACING_GRACE, (waited) => {
      this.countWait(waited);
      this.waitedFor ??= 'rate';
      guard(owner, () => waiter.proceed());
    });
    if (!isInLine) waiter.giveUp('wait_too_long');
  }

  /** Under a `rate`, a retry needs a turn of its own. It has queued once already, so it goes ahead of the rest. */
  override awaitRetry(waiter: PermitWaiter): void {
    if (!this.protect.rate) return waiter.proceed();
    this.leave(this.place);
    this.retry = waiter;
    this.enterUpstream({ ...this.applicant, ...RETRIES });
  }

  override sending(now: number): void {
    this.gate.sendPacer.sentAt(this.applicant.cost, now);
    if (!this.applicant.needsSlot && !this.place.ticket.probes) this.leave(this.place);
  }

  override replied(target: string, status: number, headers: RawHeaders, isStream = false): void {
    const retryAfter = status >= 400 ? firstHeader(headers, 'retry-after') : undefined;
    const reply = { target, status, retryAfter, isStream };
    const pause = this.gate.observe(this.place.ticket, reply);
    this.passed?.gate.observe(this.passed.ticket, reply);
    if (pause) this.engine.reportPause(this.routed, pause, status);
    super.replied(target, status, headers);
  }

  override failed(status: number, wasSent: boolean): void {
    if (wasSent) for (const place of [this.place, this.passed]) place?.gate.observe(place.ticket, undefined);
    super.failed(status, wasSent);
  }

  override beginDownload(): void {
    this.gate.assessor.running.markDoubtful(this.place.ticket);
  }

  /** A `stream` route has nothing but subscriptions, so its `max_slots` counts those. */
  override releaseSlot(): void {
    this.leave(this.place);
    if (this.passed && !this.routed.route.stream) this.leave(this.passed);
  }

  override withdraw(): void {
    super.withdraw();
    if (this.passed) this.leave(this.passed);
  }

  granted(): void {
    const { place } = this;
    this.countWait(place.ticket.takeWait());
    guard(this.owner, () => {
      if (place.gate === this.gate) return this.retry ? this.retry.proceed() : this.owner.granted();
      this.passed = place;
      this.enterUpstream(this.applicant);
    });
  }

  refused(code: ProblemCode, retryIn: number): void {
    this.countWait(this.place.ticket.takeWait());
    guard(this.owner, () => (this.retry ? this.retry.giveUp(code) : this.owner.refuse(this.problem(code, retryIn))));
  }

  private enterUpstream(applicant: Applicant): void {
    const { isTransfer, waitedFor } = this.place.ticket;
    const ticket = new Ticket(this, applicant, this.waitLeft);
    ticket.isTransfer = isTransfer;
    this.waitedFor ??= waitedFor;
    this.place = { gate: this.gate, ticket };
    this.gate.enter(ticket);
  }

  private leave({ gate, ticket }: Place): void {
    gate.leave(ticket);
    this.countWait(ticket.takeWait());
  }

  private countWait(waited: number): void {
    this.owner.waited += waited;
    this.waitLeft = Math.max(0, this.waitLeft - waited);
  }

  private problem(code: ProblemCode, retryIn: number): Problem {
    const { route, request } = this.routed;
    const { waiting_room } = route.upstream;
    const { network, visitor } = this.applicant;
    const problem: Problem = { code, retryIn, custom: this.protect.refusal, isFromQueue: true };
    const isBusy = code === 'queue_full' || code === 'wait_too_long';
    if (!waiting_room || !isBusy || network === '' || (this.queueing?.standing === 'regular' && !visitor))
      return problem;
    return this.engine.waitingRoom?.receive(request, problem, waiting_room.page, visitor !== undefined) ?? problem;
  }
}
