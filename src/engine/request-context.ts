import { UNKNOWN_KEY, type AuthResult } from '../auth/authenticator.js';
import { AuthFailure } from '../auth/tokens.js';
import type { RawHeaders } from '../http/headers.js';
import { PROBLEMS } from '../http/problems.js';
import { waitOf } from '../limits/verdicts.js';
import { Request, type RequestHead } from '../routing/request.js';
import { RoutedRequest } from '../routing/routed-request.js';
import type { Ranked } from '../util/collections/ranked-set.js';
import { messageOf } from '../util/errors.js';
import { guard } from '../util/guard.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { MB } from '../util/units.js';
import { replyOf } from './answers.js';
import type { CompiledConfig } from './compiled-config.js';
import type { Engine } from './engine.js';
import { answerPreflight } from './filters/cors.js';
import { addReplyHeaders } from './filters/reply-headers.js';
import type { Frontend } from './frontend.js';
import { lateTurnOf, refusalOf, type Charges } from './limit-resolver.js';
import { localReplyTo, type LocalReply, type Problem } from './local-reply.js';
import { wantsPage } from './pages.js';
import type { OpenPermit, PermitOwner } from './permits.js';
import type { Decision, Outcome } from './record.js';
import { refund, releaseConcurrency, refundByStatus } from './settlement.js';

type State =
  /** It has no place in any queue. `due`: its turn at a bucket has come. */
  | { phase: 'new' | 'authenticating' | 'limiting' | 'reading' | 'due' }
  /** It waits for its turn at a bucket. */
  | { phase: 'delayed'; turn: Ranked<Turn>; since: number }
  | { phase: 'queued'; permit: OpenPermit }
  /** `draining`: the client has left, but the upstream is still at work. */
  | { phase: 'forwarded' | 'draining'; permit: OpenPermit }
  /** `replying`: the upstream is done or was never used, and the reply is still being written. */
  | { phase: 'replying' | 'finished' };

/** A place in the engine's queue of requests that wait at buckets. */
export interface Turn {
  context: RequestContext;
  proceed(): void;
}

const NEW: State = { phase: 'new' };
const REPLYING: State = { phase: 'replying' };
const FINISHED: State = { phase: 'finished' };
const NO_CHARGES: Charges = [];

/**
 * One request's life, in the order of its phases:
 *
 *     match → screen → authenticate → limit → read the body → delay → answer, or queue and forward → finish
 *
 * Each is a method below, and `State` has the places where a request can wait. Any phase before `forward` may end in a
 * reply of Weir's own instead. The client and the upstream then finish separately, in either order. The frontend must
 * call `clientFinished`, whatever happens.
 */
export class RequestContext implements PermitOwner {
  /** A request keeps the config that it arrived under. */
  readonly compiled: CompiledConfig;
  readonly request: Request;
  /** Undefined if no route matches. */
  routed: RoutedRequest | undefined;
  waited = 0;
  private state = NEW;
  private decision: Decision = 'abandoned';
  private problem: Problem | undefined;
  private authFailure: AuthFailure | undefined;
  private charges = NO_CHARGES;
  private permit: OpenPermit | undefined;

  constructor(
    private readonly engine: Engine,
    head: RequestHead,
    private readonly frontend: Frontend,
  ) {
    this.compiled = engine.compiled;
    this.request = new Request(head, this.compiled.addresses.originOf(head));
  }

  get phase(): State['phase'] {
    return this.state.phase;
  }

  get outcome(): Outcome {
    const { request, routed, problem, charges, waited } = this;
    const isDelayed =
      this.decision === 'forwarded' && waited > 0 && routed && this.engine.countsAsDelay(routed.route, waited);
    const decision = isDelayed ? 'delayed' : this.decision;
    const authFailure = this.authFailure?.reason;
    const queueing = this.permit?.queueing;
    if (queueing && decision === 'forwarded') queueing.waitedFor = undefined;
    return { request, route: routed?.route, decision, problem, authFailure, charges, waited, queueing };
  }

  get isCountedInProgress(): boolean {
    return this.charges.some(({ paid, rule }) => paid && rule.kind === 'concurrency');
  }

  /** @param problem what the frontend has found wrong with the request, whatever its route */
  start(problem?: Problem): void {
    guard(this, () => this.match(problem));
  }

  private match(problem: Problem | undefined): void {
    const { request, compiled } = this;
    if (request.flaw) {
      const isPing = request.method === 'OPTIONS' && request.wirePath === '*';
      return isPing && !problem
        ? this.answer({ status: 204, headers: [], body: '' })
        : this.refuse(problem ?? request.flaw);
    }
    const preflight = compiled.preflights?.match(request);
    const match = preflight?.match ?? compiled.router.match(request);
    const routed = (this.routed = match && new RoutedRequest(request, match));
    if (problem || !routed) return this.refuse(problem ?? { code: 'no_route' });
    if (!preflight) return this.screen(routed);
    const reply = answerPreflight(preflight.cors, request);
    return reply ? this.answer(reply) : this.refuse({ code: 'denied' });
  }

  private screen(routed: RoutedRequest): void {
    const problem = this.compiled.screen(routed);
    if (problem) return this.refuse(problem);
    if (routed.request.identity || !this.compiled.authenticator.isInUse) return this.limit(routed);
    this.authenticate(routed);
  }

  private authenticate(routed: RoutedRequest): void {
    const { authenticator, guesses } = this.compiled;
    const apiKey = authenticator.apiKeyOf(routed.request);
    const checkToken = (otherwise?: AuthFailure, exhausted?: Charges): void =>
      this.await('authenticating', authenticator.checkToken(routed.request), (result) =>
        this.afterAuth(routed, result ?? otherwise, exhausted),
      );
    if (!apiKey) return checkToken();
    const owner = authenticator.ownerOf(apiKey);
    this.await('authenticating', guesses.check(this.engine.store, routed, apiKey, owner !== undefined), (exhausted) =>
      owner && !exhausted ? this.afterAuth(routed, owner) : checkToken(UNKNOWN_KEY, exhausted),
    );
  }

  /** @param exhausted the limits on wrong keys that its address has used up, if it has */
  private afterAuth(routed: RoutedRequest, result: AuthResult, exhausted?: Charges): void {
    if (result instanceof AuthFailure) this.authFailure = result;
    else routed.request.identity = result;
    if (routed.failsAuth && this.authFailure?.isUndecidable) return this.refuse({ code: 'auth_unavailable' });
    if (routed.failsAuth && exhausted) return this.afterLimits(routed, exhausted, false);
    this.limit(routed);
  }

  private limit(routed: RoutedRequest): void {
    const { store } = this.engine;
    const charges = this.compiled.limitResolver.resolve(routed);
    if (!Array.isArray(charges)) return this.refuse({ code: 'key_missing', policies: [charges.name] });
    const admitted = charges.length === 0 || store.take(charges);
    if (typeof admitted === 'boolean') return this.afterLimits(routed, charges, admitted);
    // A shared upstream is asked for at the same time, so that the request waits for one round trip and not two.
    if (routed.isForwarded() && routed.route.upstream.protect && !routed.failsAuth)
      (this.permit = this.engine.permitFor(this, routed)).expect();
    // A request that ends while the store decides is refunded once the answer comes.
    this.await(
      'limiting',
      admitted,
      (admitted) => this.afterLimits(routed, charges, admitted),
      () => refund(store, charges),
    );
  }

  private afterLimits(routed: RoutedRequest, charges: Charges, admitted: boolean): void {
    this.charges = charges;
    const refusal = admitted ? undefined : refusalOf(charges);
    if (refusal) return this.refuse(refusal);
    if (routed.failsAuth) return this.refuse(this.compiled.authenticator.challenge);
    const wait = waitOf(charges);
    if (wait > 0 && wait >= routed.request.timeout) return this.refuse(lateTurnOf(charges, wait));
    const turnAt = wait > 0 ? this.engine.clock.now() + wait : 0;
    const { answer } = routed.route;
    if (routed.isForwarded()) this.readBody((this.permit ??= this.engine.permitFor(this, routed)), turnAt);
    else if (answer) this.delay(turnAt, () => this.answer(replyOf(answer, routed)));
  }

  /** Reads the body before queueing, so that a disconnect is noticed and a slow upload holds no slot. */
  private readBody(permit: OpenPermit, turnAt: number): void {
    const { routed } = permit;
    const { body } = this.frontend;
    if (!body) return turnAt === 0 ? this.queue(permit, true) : this.delay(turnAt, () => this.queue(permit, true));
    const obstacle = turnAt > 0 ? this.engine.obstacleToTurn(turnAt) : permit.obstacle();
    if (obstacle) return this.refuse(obstacle);
    const reading = (this.state = { phase: 'reading' });
    const { stream, upstream } = routed.route;
    body.read(
      routed,
      stream || routed.isCall ? 0 : (upstream.protect?.body_buffer ?? (turnAt > 0 ? MB : 0)),
      (isWhole) => {
        if (this.state === reading) this.delay(turnAt, () => this.queue(permit, isWhole));
      },
    );
  }

  /** @param turnAt 0 if its limits ask for no wait */
  private delay(turnAt: number, next: () => void): void {
    const { engine } = this;
    const since = turnAt === 0 ? 0 : engine.clock.now();
    if (turnAt <= since) return next();
    const obstacle = engine.obstacleToTurn(turnAt);
    if (obstacle) return this.refuse(obstacle);
    const proceed = (): void => {
      this.state = { phase: 'due' };
      this.waited += engine.clock.now() - since;
      next();
    };
    this.state = { phase: 'delayed', since, turn: engine.awaitTurn({ context: this, proceed }, turnAt) };
  }

  /** `acquire` ends in a call of `granted` or `refuse`, at once or later. */
  private queue(permit: OpenPermit, isBodyWhole: boolean): void {
    this.state = { phase: 'queued', permit };
    permit.acquire(isBodyWhole);
  }

  granted(): void {
    if (this.state.phase === 'queued') this.forward(this.state.permit);
  }

  private forward(permit: OpenPermit): void {
    this.state = { phase: 'forwarded', permit };
    this.decision = 'forwarded';
    this.frontend.forward(permit.routed, permit);
  }

  /** Adds what the engine has to tell the client, to the upstream's reply or to Weir's own. */
  addReplyHeaders(headers: RawHeaders): void {
    addReplyHeaders(headers, this.compiled.config, this.routed, this.charges, this.waited, this.problem);
  }

  countStatus(status: number): void {
    refundByStatus(this.engine.store, this.charges, status);
  }

  refund(): void {
    refund(this.engine.store, this.charges);
  }

  upstreamFinished(): void {
    if (this.state.phase === 'draining') this.finish();
    else if (this.state.phase === 'forwarded') this.state = REPLYING;
  }

  clientFinished(): void {
    const { state } = this;
    if (state.phase === 'queued' || state.phase === 'forwarded') state.permit.clientLeft();
    if (state.phase === 'forwarded') this.state = { phase: 'draining', permit: state.permit };
    else if (state.phase === 'replying') this.finish();
    else if (this.withdraw(FINISHED)) this.refund();
  }

  private finish(): void {
    this.state = FINISHED;
    releaseConcurrency(this.engine.store, this.charges);
  }

  // The ways to end early.

  /** Answers with `problem`. A request that is refused before it is forwarded is refunded, unless it gets 401. */
  refuse(problem: Problem): void {
    if (this.state.phase === 'draining' || this.state.phase === 'finished') return;
    const { error_pages } = this.routed?.route ?? this.compiled.config;
    const reply = localReplyTo(problem, wantsPage(this.request) ? error_pages : undefined);
    this.problem = problem;
    if (this.withdraw(REPLYING)) {
      const status = PROBLEMS[problem.code][0];
      this.decision = status === 429 ? 'limited' : status === 503 ? 'shed' : 'rejected';
      if (status === 401) this.countStatus(status);
      else this.refund();
    }
    this.frontend.reply(reply);
  }

  private answer(reply: LocalReply): void {
    this.state = REPLYING;
    this.decision = 'answered';
    this.countStatus(reply.status);
    this.frontend.reply(reply);
  }

  /** Each step is tried even if the one before throws, so that nothing stays held. */
  crash(error: unknown): void {
    const { frontend, state, engine } = this;
    const cause = messageOf(error);
    engine.reportCrash(error);
    attempt(() => frontend.cancel?.());
    if (state.phase === 'forwarded' || state.phase === 'draining') attempt(() => state.permit.release(true));
    if (!attempt(() => this.refuse({ code: 'internal_error', cause }))) attempt(() => frontend.reset?.(cause));
  }

  /** Gives up any place in a queue, and moves to `next`. Returns false if the request has been decided already. */
  private withdraw(next: State): boolean {
    const { state, engine } = this;
    if (['forwarded', 'draining', 'replying', 'finished'].includes(state.phase)) return false;
    this.state = next;
    this.permit?.withdraw();
    if (state.phase === 'delayed') {
      engine.cancelTurn(state.turn);
      this.waited += engine.clock.now() - state.since;
    }
    return true;
  }

  /** Goes on with `next`: at once if `result` is no promise, and otherwise only if the request has not ended by then. */
  private await<T>(
    phase: 'authenticating' | 'limiting',
    result: MaybePromise<T>,
    next: (value: T) => void,
    ifEnded?: () => void,
  ): void {
    if (!(result instanceof Promise)) return next(result);
    const waiting = (this.state = { phase });
    result.then((value) => (this.state === waiting ? next(value) : ifEnded?.())).catch((error) => this.crash(error));
  }
}

function attempt(step: () => void): boolean {
  try {
    step();
    return true;
  } catch {
    return false;
  }
}
