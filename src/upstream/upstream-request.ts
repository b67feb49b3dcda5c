import type { Duplex } from 'node:stream';
import { grpcCodeIn, retryAfterIn, statusLike } from '../http/grpc.js';
import type { RawHeaders } from '../http/headers.js';
import { PROBLEMS, type ProblemCode } from '../http/problems.js';
import { messageOf } from '../util/errors.js';
import { guard } from '../util/guard.js';
import { formatDuration, MB } from '../util/units.js';
import type { PermitWaiter } from './permit.js';
import { firstTarget, isIdempotent, Retries } from './retries.js';
import { signsInConnection } from './targets/bound-connections.js';
import type { Target } from './targets/target.js';
import { MalformedReply, Unprocessed, type Connection, type Receiver } from './transport/connection.js';
import { ConnectTimeout, isOwnShortage } from './transport/dialer.js';
import { NameResolved } from './transport/named-transports.js';
import type { ReplyListener, UpstreamOptions } from './upstream-options.js';
import { UpstreamReply } from './upstream-reply.js';

/** An upstream that has written this much for nobody will notice at its next write that the connection is closed. */
const MOST_DRAINED = MB;

/** One try, on one connection. */
interface Attempt {
  target: Target;
  connection: Connection;
  isReused: boolean;
}

type State =
  | { phase: 'new' | 'finished' }
  /** It waits for one of its target's own slots. `way` is a connection that it must use, or whether an idle one will do. */
  | { phase: 'queued'; target: Target; way: Connection | boolean }
  | { phase: 'connecting'; target: Target; cancel: () => void }
  /** It waits for permission to be sent again, after failing for this cause. */
  | { phase: 'retrying'; cause: string }
  /** `pacing`: it waits for the upstream's pace. `writing`: it is with the transport, which has written nothing yet. */
  | { phase: 'pacing' | 'writing' | 'sent'; attempt: Attempt }
  | { phase: 'receiving' | 'paused'; attempt: Attempt; reply: UpstreamReply }
  /** Nobody waits for the reply, because the client has left or has had a 504. It keeps its slot while the upstream works. */
  | { phase: 'abandoned' | 'expired'; attempt: Attempt }
  /** The reply is whole, and the connection is about to be free. */
  | { phase: 'ended'; attempt: Attempt };

/**
 * The upstream's side of one request, from the first connect until the upstream is finished with it.
 * That may be well after the client is: a server does not stop working because nobody waits for the result.
 *
 *     new → queued → connecting → pacing → writing → sent → receiving ⇄ paused → ended → finished
 *             ↑                                        │         │
 *             └────────────── retrying ←───────────────┴─────────┴→ abandoned, expired → ended
 *
 * A target with no cap skips `queued`, and a kept-alive connection `connecting`. Only a request with no reply yet is retried. Any phase may go straight to
 * `finished`.
 */
export class UpstreamRequest implements Receiver, PermitWaiter {
  /** The one being tried, or last tried. */
  target: Target | undefined;
  /** The time that upstreams have had it while its client waited, over all tries; undefined if it was never sent. */
  duration: number | undefined;
  private state: State = { phase: 'new' };
  private retries: Retries | undefined;
  /** When this try's first bytes were written, while its time still counts towards `duration`. */
  private sentAt: number | undefined;
  /** When bytes last moved, either way. */
  private progressedAt = 0;
  private drained = 0;

  constructor(
    private readonly options: UpstreamOptions,
    private readonly listener: ReplyListener,
  ) {}

  /** Whether any try has reached an upstream. */
  private get wasSent(): boolean {
    return this.duration !== undefined;
  }

  start(): void {
    const { pool, purpose, bound, session, routed } = this.options;
    const binding = bound.take(session, pool, routed.request.address.text);
    if (binding && (purpose === 'request' || purpose === 'sign-in'))
      return this.approach(binding.target, binding.connection);
    binding?.connection.close();
    pool.retryBudget.earn();
    this.choose();
  }

  /** The client can take more. */
  resume(): void {
    const { state } = this;
    if (state.phase !== 'paused') return;
    state.phase = 'receiving';
    this.expectData(state.attempt, state.reply);
    state.attempt.connection.resume();
  }

  /** The client will take no more of the reply. */
  clientLeft(): void {
    const { phase } = this.state;
    if (phase !== 'ended' && phase !== 'abandoned' && phase !== 'expired') this.drainOrFinish('abandoned');
  }

  /** Stops at once, whatever the upstream is doing. */
  cancel(): void {
    this.stopTiming();
    this.finish();
  }

  crash(error: unknown): void {
    this.listener.crash(error);
  }

  private choose(): void {
    const { pool, permit, purpose } = this.options;
    const target = firstTarget(pool, permit);
    if (target) this.approach(target, purpose === 'request');
    else this.fail('upstream_down', 'no target is up');
  }

  private approach(target: Target, way: Connection | boolean): void {
    if (!this.options.pool.isCapped) return this.try(target, way);
    this.state = { phase: 'queued', target, way };
    this.options.permit.awaitTarget(target.gate, this);
  }

  private try(target: Target, way: Connection | boolean): void {
    const { routed, purpose } = this.options;
    const idle = way === true ? target.takeIdle() : way;
    this.target = target;
    target.inProgress++;
    if (idle) return this.pace({ target, connection: idle, isReused: true });
    const cancel = target.connect(purpose, routed.route.timeout.connect, (result) =>
      guard(this, () =>
        result instanceof Error
          ? this.connectFailed(target, result)
          : this.pace({ target, connection: result, isReused: false }),
      ),
    );
    this.state = { phase: 'connecting', target, cancel };
  }

  private connectFailed(target: Target, error: Error): void {
    if (error instanceof NameResolved) return this.chooseAgain();
    const cause = `cannot connect to ${target.label}: ${messageOf(error)}`;
    if (isOwnShortage(error)) return this.fail('too_many_connections', cause);
    target.health.failed(cause, false);
    if (this.mayRetry(target, false)) this.tryNext(cause);
    else this.fail(error instanceof ConnectTimeout ? 'upstream_timeout' : 'upstream_unreachable', cause);
  }

  /** Its target has gone before it got there, or has declined it, which costs it no retry. */
  private chooseAgain(): void {
    this.leaveTarget({ phase: 'new' });
    this.choose();
  }

  private pace(attempt: Attempt): void {
    this.state = { phase: 'pacing', attempt };
    this.options.permit.awaitPace(this);
  }

  /** The permit allows what it was asked for: a retry, its target, or the write. */
  proceed(): void {
    const { state } = this;
    if (state.phase === 'retrying') return this.tryNext(state.cause);
    if (state.phase === 'queued') return state.target.isLost ? this.chooseAgain() : this.try(state.target, state.way);
    if (state.phase !== 'pacing') return;
    const { connection, target } = state.attempt;
    state.phase = 'writing';
    const outgoing = this.listener.requestFor(target);
    connection.isBound ||= signsInConnection(outgoing.headers);
    connection.send(outgoing, this);
  }

  giveUp(code: ProblemCode): void {
    if (this.state.phase === 'queued')
      return code === 'upstream_down' ? this.chooseAgain() : this.fail(code, 'its target had no slot for it in time');
    if (this.state.phase === 'retrying')
      this.fail('upstream_failed', `${this.state.cause}, and a retry could not start in time`);
    else this.fail(code, "the upstream's pace left no room for it in time");
  }

  sending(): void {
    const { state } = this;
    if (state.phase !== 'writing') return;
    state.phase = 'sent';
    this.duration ??= 0;
    this.progressed();
    this.sentAt = this.progressedAt;
    this.options.permit.sending(this.sentAt);
  }

  /** `timeout.response` covers all tries together. */
  progressed(): void {
    const { state, duration = 0 } = this;
    if (state.phase === 'receiving') return this.expectData(state.attempt, state.reply);
    if (state.phase !== 'sent') return;
    this.progressedAt = this.options.clock.now();
    state.attempt.connection.deadline.set(this.progressedAt + this.options.routed.route.timeout.response - duration);
  }

  head(status: number, reason: string, headers: RawHeaders): void {
    const { routed } = this.options;
    const reply = new UpstreamReply(status, reason, headers, routed.route.stream, routed.isCall);
    const target = this.accept(reply);
    if (target) this.listener.head(reply, target);
  }

  upgraded(headers: RawHeaders): Duplex | undefined {
    const reply = new UpstreamReply(101, 'Switching Protocols', headers, false);
    const target = this.accept(reply);
    return target && this.listener.upgraded(reply, target);
  }

  /** While a tunnel is blocked, either end could leave unseen, so that may last only as long as `timeout.read`. */
  tunnelBlocked(isBlocked: boolean): void {
    if (this.state.phase !== 'receiving') return;
    const { deadline } = this.state.attempt.connection;
    if (isBlocked) deadline.set(this.options.clock.now() + this.options.routed.route.timeout.read);
    else deadline.suspend();
  }

  /** Takes note of a reply's head. Returns its target if the reply is to be passed on. */
  private accept(reply: UpstreamReply): Target | undefined {
    const { state } = this;
    if (!('attempt' in state)) return undefined;
    const { attempt } = state;
    const { target, connection } = attempt;
    const { permit, routed } = this.options;
    if (reply.bindsConnection) connection.isBound = true;
    if (!reply.isGrpc) target.health.replied(reply.status);
    if (reply.isGrpc) permit.began(target.settings.url);
    else if (state.phase !== 'expired')
      permit.replied(target.settings.url, reply.status, reply.headers, reply.isStream);
    if (state.phase !== 'sent') return void (hasEnd(reply) || this.finish());

    this.state = { phase: 'receiving', attempt, reply };
    if (reply.isStream) target.streams++;
    if (reply.unknownCoding)
      return void this.fail('upstream_failed', `unsupported transfer coding "${reply.unknownCoding}"`);
    this.expectData(attempt, reply);
    if (reply.isSubscriptionFor(routed.request.method) && !routed.route.upstream.protect?.hold_streams)
      permit.releaseSlot();
    return target;
  }

  data(chunk: Buffer): boolean {
    const { state } = this;
    if (state.phase !== 'receiving' && state.phase !== 'paused') {
      if ((this.drained += chunk.length) > MOST_DRAINED) this.finish();
      return true;
    }
    if (this.listener.data(chunk)) {
      if (chunk.length !== state.reply.length && this.state === state) this.expectData(state.attempt, state.reply);
      return true;
    }
    state.phase = 'paused';
    state.attempt.connection.deadline.suspend();
    return false;
  }

  ended(trailers: RawHeaders): void {
    const { state } = this;
    if (!('attempt' in state)) return;
    const isAwaited = 'reply' in state;
    this.stopTiming();
    if (isAwaited && state.reply.isGrpc) this.callEnded(state.attempt.target, [...trailers, ...state.reply.headers]);
    if (isAwaited && state.reply.isStream) state.attempt.target.streams--;
    this.state = { phase: 'ended', attempt: state.attempt };
    if (isAwaited) this.listener.ended(trailers);
  }

  /** A call's status counts as the HTTP status that means the same. UNAVAILABLE is how a gRPC server says that it is down. */
  private callEnded({ health, settings }: Target, trailers: RawHeaders): void {
    const code = grpcCodeIn(trailers) ?? 'UNKNOWN';
    if (code === 'UNAVAILABLE') health.failed('its calls end with UNAVAILABLE', true);
    else health.replied(statusLike(code));
    this.options.permit.replied(settings.url, statusLike(code), retryAfterIn(trailers));
  }

  released(): void {
    if (this.state.phase !== 'ended') return;
    const { target, connection } = this.state.attempt;
    const { bound, session, pool, routed } = this.options;
    target.inProgress--;
    this.state = { phase: 'finished' };
    if (connection.isBound) bound.keep(session, pool, { target, connection, client: routed.request.address.text });
    // Only a slot's connection is closed when the slot goes to another process.
    else if (routed.route.stream && routed.route.upstream.protect?.concurrency) connection.close();
    else target.putBack(connection, this.progressedAt);
    this.releaseAll();
  }

  failed(error: Error): void {
    const { state } = this;
    if (state.phase === 'abandoned') this.options.permit.failed(502, true);
    if (state.phase === 'abandoned' || state.phase === 'expired') return this.finish();
    if (error instanceof MalformedReply) {
      return this.fail('upstream_failed', `${error.message}; lenient: true on the upstream accepts some such replies`);
    }
    if (error instanceof Unprocessed && this.mayResend()) return this.chooseAgain();
    if (state.phase === 'writing' || state.phase === 'sent')
      this.retry(state.attempt, state.phase === 'sent', messageOf(error));
    else this.fail('upstream_failed', messageOf(error));
  }

  timedOut(): void {
    const { state } = this;
    const { body, routed, permit } = this.options;
    const { response, read } = routed.route.timeout;
    if (state.phase === 'abandoned' || state.phase === 'expired') return this.finish();
    if (body?.awaitsClient) {
      // A call has no `body_timeout`, but may not keep a slot for ever with neither side having anything to say.
      if (!routed.isCall || !permit.holdsSlot) return this.progressed();
      this.cancel();
      return this.listener.failed(
        'request_timeout',
        `its call was silent for ${formatDuration(response)} (timeout.response)`,
      );
    }
    if (state.phase !== 'sent')
      return this.fail('upstream_failed', `no data moved within ${formatDuration(read)} (timeout.read)`);

    const cause = `no reply within ${formatDuration(response)} (timeout.response)`;
    state.attempt.target.health.failed(cause, true);
    permit.failed(504, true);
    this.drainOrFinish('expired');
    this.listener.failed('upstream_timeout', cause);
  }

  /** After a connection broke before any reply. */
  private retry({ target, isReused }: Attempt, wasSent: boolean, cause: string): void {
    const { routed, body, permit } = this.options;
    this.stopTiming();
    this.leaveTarget({ phase: 'retrying', cause });
    // A kept-alive connection that had closed unnoticed is nobody's failure.
    if (isReused && !wasSent) return this.try(target, false);
    if (!isReused) target.health.failed(cause, true);
    const isSafe = !wasSent || ((body?.isWhole ?? true) && isIdempotent(routed.request.method));
    if (!isSafe || !this.mayRetry(target, wasSent)) this.fail('upstream_failed', cause);
    else if (wasSent) permit.awaitRetry(this);
    else this.tryNext(cause);
  }

  private mayResend(): boolean {
    const { pool, permit, body } = this.options;
    this.stopTiming();
    return (body?.isRepeatable ?? true) && (this.retries ??= new Retries(pool, permit)).allowAfterRefusal();
  }

  private mayRetry(target: Target, wasSent: boolean): boolean {
    return (this.retries ??= new Retries(this.options.pool, this.options.permit)).allow(target, wasSent);
  }

  private tryNext(cause: string): void {
    this.leaveTarget({ phase: 'retrying', cause });
    const target = this.retries?.pick();
    if (target) this.approach(target, false);
    else this.fail('upstream_failed', cause);
  }

  private expectData({ connection }: Attempt, reply: UpstreamReply): void {
    // A stream may be silent for ever. But while its upload is unfinished, its client could leave unseen.
    if (reply.isGrpc || (reply.isStream && !this.options.body?.isIncomplete)) return connection.deadline.suspend();
    this.progressedAt = this.options.clock.now();
    connection.deadline.set(this.progressedAt + this.options.routed.route.timeout.read);
  }

  /** With nobody waiting, keeps the slot until the upstream finishes, if its reply has a foreseeable end. Otherwise closes. */
  private drainOrFinish(phase: 'abandoned' | 'expired'): void {
    const { state } = this;
    const { permit, body, routed } = this.options;
    this.stopTiming();
    const isAtWork = 'reply' in state ? hasEnd(state.reply) : state.phase === 'sent' && !body?.isIncomplete;
    // A gRPC server is told of a cancellation, and stops.
    if (!isAtWork || !permit.holdsSlot || routed.route.stream || routed.isCall || !('attempt' in state))
      return this.finish();
    const { connection } = state.attempt;
    this.state = { phase, attempt: state.attempt };
    connection.deadline.set(this.progressedAt + 2 * routed.route.timeout.response);
    if (state.phase === 'paused') connection.resume();
  }

  private fail(code: ProblemCode, cause: string): void {
    if (!('reply' in this.state) || this.state.reply.isGrpc)
      this.options.permit.failed(PROBLEMS[code][0], this.wasSent);
    this.cancel();
    this.listener.failed(code, cause);
  }

  private stopTiming(): void {
    if (this.sentAt === undefined) return;
    this.duration = (this.duration ?? 0) + this.options.clock.now() - this.sentAt;
    this.sentAt = undefined;
  }

  /** Gives up whatever it has at its target, and moves to `next`. */
  private leaveTarget(next: State): void {
    const { state } = this;
    this.state = next;
    if (state.phase === 'queued') {
      if (typeof state.way === 'object') state.way.close();
    } else if (state.phase === 'connecting') {
      state.target.inProgress--;
      state.cancel();
    } else if ('attempt' in state) {
      state.attempt.target.inProgress--;
      if ('reply' in state && state.reply.isStream) state.attempt.target.streams--;
      state.attempt.connection.close();
    }
  }

  private finish(): void {
    if (this.state.phase === 'finished') return;
    this.leaveTarget({ phase: 'finished' });
    this.releaseAll();
  }

  private releaseAll(): void {
    this.options.body?.release();
    this.options.permit.release(this.wasSent);
  }
}

/** Whether a reply that nobody waits for is worth reading on. */
function hasEnd({ isStream, isOpenEnded }: UpstreamReply): boolean {
  return !isStream && !isOpenEnded;
}
