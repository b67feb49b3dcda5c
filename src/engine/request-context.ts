import { firstHeader, type RawHeaders } from '../http/headers.js';
import { andThen } from '../util/maybe-promise.js';
import type { ProblemCode } from '../http/problems.js';
import type { Ranked } from '../util/collections/ranked-set.js';
import { MB } from '../util/units.js';
import type { Route } from '../config/model.js';
import { MAX_WAITING } from '../config/schema/upstreams.js';
import { LANES } from '../protect/queue/fair-queue.js';
import type { Gate } from '../protect/gate.js';
import { Ticket, type TicketHolder } from '../protect/queue/ticket.js';
import type { Candidate } from '../routing/candidates.js';
import { UNKNOWN_KEY, type AuthResult } from '../auth/authenticator.js';
import { clientKey, keyOf, type Routed } from '../keys/keys.js';
import { Request, type RequestHead } from '../routing/request.js';
import { AuthFailure } from '../auth/tokens.js';
import { localReplyTo, type LocalReply, type Refusal } from './local-reply.js';
import { failsAuth, refusalOf, turnIn, type Charges } from './limit-resolver.js';
import { forbidCaching, varyByCredential } from './filters/caching.js';
import { addCorsHeaders, answerPreflight } from './filters/cors.js';
import type { Frontend } from './frontend.js';
import type { Engine } from './engine.js';
import { applyEdits } from './filters/header-edits.js';
import { addLimitHeaders } from './filters/limit-headers.js';
import type { CompiledConfig } from './compiled-config.js';

export const DECISIONS = ['forwarded', 'delayed', 'limited', 'shed', 'rejected', 'answered', 'abandoned'] as const;
export type Decision = (typeof DECISIONS)[number];

/** A wait this short for a shared upstream was for asking, not for queueing. */
const ROUND_TRIP = 5;
const NO_CHARGES: Charges = [];

/**
 * One request's way through the engine: match, identify, admit, wait, forward, finish.
 * Its driver must call `clientFinished` exactly once, whatever happens.
 */
export class RequestContext implements TicketHolder {
  readonly compiled: CompiledConfig;
  readonly request: Request;
  readonly ip: string;
  readonly match: Candidate | undefined;
  /** Undefined until it is forwarded, refused or abandoned. */
  decision: Decision | undefined;
  refusal: Refusal | undefined;
  /** Why its credential proved nothing, if it had one. */
  authFailure: AuthFailure | undefined;
  charges = NO_CHARGES;
  gate: Gate | undefined;
  ticket: Ticket | undefined;
  /** The time spent waiting for a turn and for the upstream. */
  waited = 0;
  private waitingSince: number | undefined;
  private turn: Ranked<RequestContext> | undefined;
  private readonly isPreflight: boolean = false;
  private awaitsBody = false;
  private clientIsDone = false;
  private upstreamIsBusy = false;

  constructor(
    private readonly engine: Engine,
    head: RequestHead,
    private readonly frontend: Frontend,
  ) {
    const compiled = (this.compiled = engine.compiled);
    this.request = new Request(head, compiled.addresses.originOf(head));
    this.ip = this.request.address.key(compiled.config.ipv6_prefix);
    if (this.request.flaw) return;
    const preflighted = compiled.preflights?.match(head, this.request);
    this.isPreflight = preflighted !== undefined;
    this.match = preflighted ?? compiled.router.match(this.request);
  }

  get route(): Route | undefined {
    return this.match?.route;
  }

  get client(): string {
    return clientKey(this);
  }

  /** The dry runs that would have refused it. One that a real limit refuses anyway is no news. */
  get dryRunRefusals(): Charges {
    if (this.decision === 'limited') return NO_CHARGES;
    return this.charges.filter(({ limit, fits }) => limit.dry_run && !fits);
  }

  start(): void {
    const { route, request } = this;
    if (!route) return this.refuse(request.flaw ?? { code: 'no_route' });
    if (this.isPreflight) {
      const answer = answerPreflight(route.cors!, request);
      return answer ? this.respond(answer) : this.refuse({ code: 'denied' });
    }
    if (this.compiled.isAmbiguous(route, request)) return this.refuse({ code: 'bad_path' });
    if (this.compiled.denies(route, request)) return this.refuse({ code: 'denied' });
    if (route.max_body < Infinity && Number(request.header('content-length')) > route.max_body) {
      return this.refuse({ code: 'body_too_large' });
    }
    if (request.identity) return this.admit(route, request.identity, undefined);
    const { authenticator, guesses } = this.compiled;
    const apiKey = authenticator.apiKeyOf(request);
    if (!apiKey) return void andThen(authenticator.checkToken(request), (proof) => this.admit(route, proof, undefined));
    const owner = authenticator.ownerOf(apiKey);
    void andThen(guesses.bar(this.engine.store, this as Routed, apiKey, owner !== undefined), (bar) => {
      if (owner && !bar) return this.admit(route, owner, undefined);
      return andThen(authenticator.checkToken(request), (proof) => this.admit(route, proof ?? UNKNOWN_KEY, bar));
    });
  }

  /** @param bar the limits on wrong keys that its address has used up, if it has */
  private admit(route: Route, proof: AuthResult, bar: Charges | undefined): void {
    if (this.decision) return;
    if (proof instanceof AuthFailure) this.authFailure = proof;
    else this.request.identity = proof;
    if (this.authFailure?.isUndecidable && route.auth === 'required')
      return this.refuse({ code: 'auth_unavailable', retryIn: 0 });
    if (bar && failsAuth(this as Routed)) return this.billed(route, bar, false);
    const charges = this.compiled.limitResolver.charges(route, this as Routed);
    if (!Array.isArray(charges)) return this.refuse({ code: 'key_missing', policies: [charges.name] });
    const admitted = charges.length === 0 || this.engine.store.take(charges);
    if (typeof admitted === 'boolean') this.billed(route, charges, admitted);
    else void admitted.then((admitted) => this.billed(route, charges, admitted));
  }

  private billed(route: Route, charges: Charges, admitted: boolean): void {
    this.charges = charges;
    if (this.decision) return this.refund();
    if (!admitted) return this.refuse(refusalOf(charges));
    if (failsAuth(this as Routed)) return this.challenge();

    const { protect } = route.upstream;
    const wait = turnIn(charges);
    if (wait > 0) this.awaitTurn(wait);
    if (protect) this.takeTicket(route);
    if (this.decision) return;

    this.awaitsBody = true;
    if (this.frontend.gatherBody(protect?.body_buffer ?? (wait > 0 ? MB : 0))) this.awaitsBody = false;
    else if (wait === 0) this.gate?.screen(this.ticket!);
    if (!this.decision) this.frontend.inviteBody();
    this.proceed();
  }

  /** Unlike other refusals, this one is paid for, so that guessing keys is limited too. */
  private challenge(): void {
    this.decision = 'rejected';
    this.refusal = { code: 'unauthorized' };
    const answer = localReplyTo(this.refusal);
    answer.headers.push('WWW-Authenticate', this.compiled.config.auth.jwt ? 'Bearer' : 'ApiKey');
    this.settle(answer.status);
    this.frontend.answer(answer);
  }

  private awaitTurn(wait: number): void {
    const { clock, crowd, turns, closesAt } = this.engine;
    const now = clock.now();
    if (now + wait > closesAt) return this.refuse({ code: 'shutting_down', retryIn: 0 });
    if (crowd.waiting >= MAX_WAITING) return this.refuse({ code: 'queue_full', retryIn: wait });
    crowd.waiting++;
    this.waitingSince = now;
    this.turn = turns.add(this, now + wait);
  }

  private takeTicket({ upstream, priority, cost, max_wait }: Route): void {
    this.gate = this.engine.gates.get(upstream.name);
    const flow = keyOf(upstream.protect!.fair_by, this as Routed, true)!;
    const tier = this.compiled.config.tiers.get(this.request.identity?.tier ?? '');
    const lane = LANES[priority ?? tier?.priority ?? 'normal'];
    this.ticket = this.gate && new Ticket(this, this.client, flow, lane, cost, max_wait);
  }

  turnCame(): void {
    this.stopWaiting();
    this.proceed();
  }

  /** @param whole false if more of the body is still to come from the client */
  bodyGathered(whole: boolean): void {
    if (this.ticket && !whole) this.ticket.transfer = 'upload';
    this.awaitsBody = false;
    this.proceed();
  }

  private proceed(): void {
    if (this.decision || this.turn || this.awaitsBody) return;
    if (!this.gate) return this.granted();
    this.gate.enter(this.ticket!);
    if (!this.decision) this.waitingSince = this.engine.clock.now();
  }

  granted(): void {
    this.stopWaiting();
    this.decision = this.waited > (this.gate?.coordinator ? ROUND_TRIP : 0) ? 'delayed' : 'forwarded';
    this.upstreamIsBusy = true;
    this.frontend.forward();
  }

  refused(code: ProblemCode, retryIn: number): void {
    this.refuse({ code, retryIn, custom: this.route!.upstream.protect?.refusal });
  }

  evicted(): void {
    this.frontend.abort();
  }

  /** Ends a request that has not been forwarded, at no cost to its client. */
  refuse(refusal: Refusal): void {
    if (this.decision) return;
    this.refusal = refusal;
    const isTemporary = refusal.retryIn !== undefined;
    this.respond(
      localReplyTo(refusal),
      refusal.code === 'rate_limited' ? 'limited' : isTemporary ? 'shed' : 'rejected',
    );
  }

  respond(answer: LocalReply, decision: Decision = 'answered'): void {
    this.decision = decision;
    this.withdraw();
    this.frontend.answer(answer);
  }

  /** Adds what the engine has to tell the client, to the upstream's reply or to Weir's own. */
  addReplyHeaders(headers: RawHeaders, isProblem = this.refusal !== undefined): void {
    if (this.charges.length > 0)
      addLimitHeaders(headers, this.charges, this.compiled.config.rate_limit_headers, this.waited);
    const { route } = this;
    if (route?.cors) addCorsHeaders(headers, route.cors, this.request);
    if (route) applyEdits(headers, route.response_headers, this as Routed);
    if (isProblem) forbidCaching(headers);
    else if (route?.isPersonal) varyByCredential(headers, this.compiled.config);
  }

  /** The head of the upstream's reply has come. */
  upstreamReplied(target: string, status: number, headers: RawHeaders): void {
    this.gate?.observe(this.ticket!, target, status, status >= 400 ? firstHeader(headers, 'retry-after') : undefined);
    this.settle(status);
  }

  /** No reply will come, and the client is told `status` instead. */
  upstreamFailed(status: number, wasSent: boolean): void {
    if (!wasSent) return this.refund();
    this.gate?.observe(this.ticket!, '', undefined);
    this.settle(status);
  }

  /** The upstream no longer works for this request, though a stream may go on. */
  releaseSlot(): void {
    this.gate?.leave(this.ticket!);
  }

  /** @param wasSent false if the upstream never saw the request, which then costs nothing */
  upstreamFinished(wasSent = true): void {
    this.upstreamIsBusy = false;
    if (!wasSent) this.refund();
    this.releaseSlot();
    if (this.clientIsDone) this.finish();
  }

  clientFinished(): void {
    this.clientIsDone = true;
    if (!this.decision) {
      this.decision = 'abandoned';
      this.withdraw();
    }
    if (!this.upstreamIsBusy) this.finish();
  }

  private finish(): void {
    for (const charge of this.charges) if (charge.rule.kind === 'concurrency') this.engine.store.giveBack(charge);
  }

  /** Refunds the limits that count only other statuses. */
  private settle(status: number): void {
    for (const charge of this.charges) {
      if (charge.limit.count_status && !charge.limit.count_status.includes(status)) this.giveBack(charge);
    }
  }

  private withdraw(): void {
    if (this.turn) this.engine.turns.remove(this.turn);
    this.stopWaiting();
    this.releaseSlot();
    this.refund();
  }

  private stopWaiting(): void {
    if (this.turn) this.engine.crowd.waiting--;
    this.turn = undefined;
    if (this.waitingSince !== undefined) this.waited += this.engine.clock.now() - this.waitingSince;
    this.waitingSince = undefined;
  }

  private refund(): void {
    for (const charge of this.charges) this.giveBack(charge);
  }

  private giveBack(charge: Charges[number]): void {
    if (!charge.paid) return;
    this.engine.store.giveBack(charge);
    if (charge.wait === 0) charge.remaining = Math.min(charge.remaining + charge.cost, charge.rule.capacity);
  }
}
