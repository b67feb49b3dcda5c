import type { Protection } from '../config/schema/upstreams.js';
import { firstHeader, type RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import type { Gate } from '../protect/gate.js';
import { LANES, Ticket, type Applicant, type TicketHolder, type WaitReason } from '../protect/queue/ticket.js';
import type { Service } from '../protect/service.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { PermitWaiter } from '../upstream/permit.js';
import type { Affinity } from '../upstream/targets/affinity.js';
import { guard } from '../util/guard.js';
import type { Engine } from './engine.js';
import type { Problem } from './local-reply.js';
import { OpenPermit, type PermitOwner } from './permits.js';
import type { Queueing } from './record.js';

/** No client's key has a space, so retries are a client of their own. */
const RETRIES = { client: 'all retries', network: '', visitor: undefined, lane: LANES.high };
/** A granted request may be held back this much beyond its `max_wait`, to keep its distance from the one before. */
const PACING_GRACE = 250;

/** A gRPC call that has been going for this long shows that its target's pause is over. */
const PROBE_TIME = 250;

interface Place {
  gate: Gate;
  ticket: Ticket;
}

/**
 * The permit for a protected upstream. Besides the upstream's gate, its route and its target may each have one:
 *
 *     route → upstream → target      the target is chosen last, from those that are free
 *     route → target → upstream      if it is sticky, so that waiting for its target holds up nobody else
 *
 * All requests to one upstream keep to one order, so no two can each hold what the other waits for.
 */
export class GatedPermit extends OpenPermit implements TicketHolder {
  /** At the upstream's gate; or until it gets there, at the gate that it has reached. */
  private place: Place;
  private atRoute: Place | undefined;
  private atTarget: Place | undefined;
  /** The one of those that it last entered. */
  private awaited: Place;
  /** Set while it waits again, after it has been forwarded. */
  private waiter: PermitWaiter | undefined;
  /** How much of the route's `max_wait` is left. */
  private waitLeft: number;
  private waitedFor: WaitReason | undefined;

  constructor(
    owner: PermitOwner,
    routed: ForwardedRequest,
    service: Service,
    affinity: Affinity | undefined,
    private readonly gate: Gate,
    private readonly protect: Protection,
    readonly applicant: Applicant,
    private readonly engine: Engine,
  ) {
    super(owner, routed, service, affinity);
    const { max_wait, max_slots } = routed.route;
    const routeGate = max_slots ? service.gateOfRoute.get(routed.route) : undefined;
    this.waitLeft = Math.min(max_wait, routed.request.timeout);
    this.atRoute = routeGate && this.placeAt(routeGate, { ...applicant, needsSlot: true });
    this.awaited = this.place = this.atRoute ?? this.placeAfterRoute();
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
    return (
      assessment && {
        standing: assessment.standing,
        waitedFor: waitedFor ?? this.waitedFor ?? this.awaited.ticket.waitedFor,
      }
    );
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
    // A call's kind tells how long it takes, which its messages do not.
    ticket.isTransfer = !isBodyWhole && !this.routed.isCall;
    ticket.maxWait = this.waitLeft = Math.max(
      0,
      Math.min(this.waitLeft, this.routed.request.timeout - this.owner.waited),
    );
    gate.enter(ticket);
  }

  override clientLeft(): void {
    const { gate, ticket } = this.place;
    const isAwaited = !ticket.isAnswered && (ticket.state === 'waiting' || ticket.state === 'holding');
    if (ticket.assessment && isAwaited) gate.assessor.left(ticket, ticket.assessment, this.engine.clock.now());
  }

  override awaitTarget(gate: Gate | undefined, waiter: PermitWaiter): void {
    if (gate === this.atTarget?.gate) return waiter.proceed();
    this.leaveTarget();
    if (!gate) return waiter.proceed();
    this.waiter = waiter;
    if (this.affinity) this.leave(this.place);
    this.enter((this.atTarget = this.placeAt(gate, this.applicant)));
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
    // The upstream's slot comes before the target's, unless it is sticky.
    if (!this.affinity) this.leaveTarget();
    this.waiter = waiter;
    this.enterUpstream();
  }

  override sending(now: number): void {
    this.gate.sendPacer.sentAt(this.applicant.cost, now);
    if (!this.applicant.needsSlot && !this.place.ticket.probes) this.leave(this.place);
  }

  override began(target: string): void {
    for (const place of [this.place, this.atRoute, this.atTarget]) place?.gate.streamStarted(place.ticket);
    // Its status may be hours away, and a pause cannot wait for that.
    if (this.place.ticket.probes) this.engine.clock.idly(PROBE_TIME, () => this.passProbe(target));
  }

  override replied(target: string, status: number, headers: RawHeaders, isStream = false): void {
    const retryAfter = status >= 400 ? firstHeader(headers, 'retry-after') : undefined;
    const reply = { target, status, retryAfter, isStream };
    const pause = this.gate.observe(this.place.ticket, reply);
    this.atRoute?.gate.observe(this.atRoute.ticket, reply);
    this.atTarget?.gate.observe(this.atTarget.ticket, reply);
    if (pause) this.engine.reportPause(this.routed, pause, status);
    super.replied(target, status, headers);
  }

  override failed(status: number, wasSent: boolean): void {
    if (wasSent)
      for (const place of [this.place, this.atRoute, this.atTarget]) place?.gate.observe(place.ticket, undefined);
    super.failed(status, wasSent);
  }

  override beginDownload(): void {
    for (const place of [this.place, this.atTarget]) place?.gate.assessor.running.markDoubtful(place.ticket);
  }

  /** A `stream` route has nothing but subscriptions, so its `max_slots` counts those. */
  override releaseSlot(): void {
    this.leaveTarget();
    this.leave(this.place);
    if (this.atRoute && !this.routed.route.stream) this.leave(this.atRoute);
  }

  override withdraw(): void {
    super.withdraw();
    if (this.atRoute) this.leave(this.atRoute);
  }

  granted(): void {
    const { awaited } = this;
    this.countWait(awaited.ticket.takeWait());
    guard(this.owner, () => {
      if (awaited === this.atRoute) return this.enter((this.place = this.placeAfterRoute()));
      if (awaited === this.atTarget && this.affinity) return this.enterUpstream();
      return this.waiter ? this.waiter.proceed() : this.owner.granted();
    });
  }

  refused(code: ProblemCode, retryIn: number): void {
    this.countWait(this.awaited.ticket.takeWait());
    if (this.awaited === this.atTarget) this.atTarget = undefined;
    guard(this.owner, () => {
      if (this.waiter) this.waiter.giveUp(code);
      else if (code === 'upstream_down') this.enter((this.place = this.placeAfterRoute()));
      else this.owner.refuse(this.problem(code, retryIn));
    });
  }

  private passProbe(target: string): void {
    const { ticket } = this.place;
    if (ticket.probes) this.gate.observe(ticket, { target, status: 200, retryAfter: undefined, isStream: true });
  }

  private placeAt(gate: Gate, applicant: Applicant): Place {
    const own = this.affinity ? { ...applicant, target: this.affinity.choose()?.settings.url } : applicant;
    return { gate, ticket: new Ticket(this, own, this.waitLeft) };
  }

  private placeAfterRoute(): Place {
    const targetGate = this.affinity?.choose()?.gate;
    return targetGate
      ? (this.atTarget = this.placeAt(targetGate, this.applicant))
      : this.placeAt(this.gate, this.applicant);
  }

  private enterUpstream(): void {
    const { applicant } = this;
    this.enter((this.place = this.placeAt(this.gate, this.waiter ? { ...applicant, ...RETRIES } : applicant)));
  }

  private enter(next: Place): void {
    const { isTransfer, waitedFor } = this.awaited.ticket;
    this.waitedFor ??= waitedFor;
    this.awaited = next;
    next.ticket.isTransfer = isTransfer;
    next.gate.enter(next.ticket);
  }

  private leaveTarget(): void {
    const { atTarget } = this;
    this.atTarget = undefined;
    if (atTarget) this.leave(atTarget);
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
