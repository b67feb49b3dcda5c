import type { Duplex, Readable } from 'node:stream';
import type { Clock } from '../util/time/clock.js';
import { messageOf } from '../util/errors.js';
import type { RawHeaders } from '../http/headers.js';
import { PROBLEMS, type ProblemCode } from '../http/problems.js';
import { formatDuration } from '../util/units.js';
import type { Route } from '../config/model.js';
import type { RequestContext } from '../engine/request-context.js';
import type { Routed } from '../keys/keys.js';
import { Attempts, type AttemptHooks } from './retries.js';
import { signsInConnection, type BoundConnections } from './targets/bound-connections.js';
import { MalformedReply, type Connection, type Receiver } from './transport/connection.js';
import type { Pool } from './targets/pool.js';
import { ReplyHead } from './reply-headers.js';
import { pathForUpstream } from './rewrite.js';
import type { Target } from './targets/target.js';

/** A request's body, as the server offers it. */
export interface BodySource {
  /** Whether it is all in memory, and so can be sent more than once. */
  readonly isWhole: boolean;
  /** Whether the upstream has been given all that the client has sent so far, with more to come. */
  readonly awaitsClient: boolean;
  /** Whether the client has yet to send some of it. */
  readonly isIncomplete: boolean;
  open(): Buffer | Readable | null;
  release(): void;
}

/** Where the reply goes. After `failed` or `ended`, or once the client has left, it hears nothing more. */
export interface ReplySink {
  head(head: ReplyHead, target: Target): void;
  /** Returning false pauses the reply until the call's `resume`. */
  data(chunk: Buffer): boolean;
  ended(trailers: RawHeaders): void;
  failed(code: ProblemCode, cause: string): void;
}

export interface UpstreamOptions {
  headers: RawHeaders;
  body: BodySource | undefined;
  /** Those of the client's connection. */
  bound: BoundConnections;
  tunnel: Duplex | undefined;
}

/**
 * The upstream's side of one request, from the first connect until the upstream is finished with it.
 * That may be well after the client is: a server does not stop working because nobody waits for the result.
 */
export class UpstreamRequest implements Receiver, AttemptHooks {
  /** From sending to the end of the reply; undefined if nothing was sent. */
  duration: number | undefined;
  private readonly attempts: Attempts;
  private readonly route: Route;
  private connection: Connection | undefined;
  private reply: ReplyHead | undefined;
  private isSent = false;
  private firstSentAt: number | undefined;
  private lastSentAt = 0;
  private isPaused = false;
  private isFinished = false;
  private hasTimedOut = false;

  constructor(
    private readonly context: RequestContext,
    private readonly pool: Pool,
    private readonly order: UpstreamOptions,
    private sink: ReplySink | undefined,
    private readonly clock: Clock,
  ) {
    this.route = context.route!;
    this.attempts = new Attempts(context, pool, order.tunnel !== undefined, this);
  }

  get target(): Target | undefined {
    return this.attempts.target;
  }

  /** Whether a slot is kept for this request, so that giving up on it early would let one too many in. */
  private get holdsSlot(): boolean {
    return this.route.upstream.protect?.concurrency !== undefined;
  }

  private get isStream(): boolean {
    return this.reply?.isStream ?? false;
  }

  start(): void {
    const { order, pool, context } = this;
    this.attempts.start(order.bound.take(pool, context.request.address.text));
  }

  connected(connection: Connection, target: Target): void {
    const { headers, body, tunnel } = this.order;
    this.connection = connection;
    this.isSent = false;
    connection.isBound ||= signsInConnection(headers);
    headers[1] = target.hostFor(this.context.request.authority);
    const path = pathForUpstream(this.context as Routed, target.address);
    connection.send({ method: this.context.request.method, path, headers, body: body?.open() ?? null, tunnel }, this);
  }

  sending(): void {
    this.isSent = true;
    this.progressed();
    this.firstSentAt ??= this.lastSentAt;
    this.context.gate?.sendPacer.pacer.sentLate(this.route.cost, this.lastSentAt);
  }

  progressed(): void {
    if (this.isStream || this.isPaused || !this.sink) return;
    this.lastSentAt = this.clock.now();
    this.connection!.deadline.set(this.lastSentAt + this.route.timeout[this.reply ? 'read' : 'response']);
  }

  head(status: number, reason: string, headers: RawHeaders): void {
    const target = this.target!;
    const reply = (this.reply = new ReplyHead(status, reason, headers));
    if (reply.bindsConnection) this.connection!.isBound = true;
    target.health.replied(status);
    if (!this.hasTimedOut) this.context.upstreamReplied(target.address.url, status, reply.headers);
    if (!this.sink) return this.drainOrClose();
    if (reply.unknownCoding) return this.failed(new Error(`unsupported transfer coding "${reply.unknownCoding}"`));

    this.expectData();
    this.sink.head(reply, target);
    if (status === 101) headers.splice(0, Infinity, ...reply.headers);
    if (this.isStream && !this.route.upstream.protect?.hold_streams) this.context.releaseSlot();
  }

  data(chunk: Buffer): boolean {
    if (!this.sink) return true;
    const wantsMore = this.sink.data(chunk);
    this.isPaused = !wantsMore;
    if (!wantsMore) this.connection?.deadline.suspend();
    else if (chunk.length !== this.reply!.length) this.expectData();
    return wantsMore;
  }

  resume(): void {
    this.isPaused = false;
    this.expectData();
    this.connection?.resume();
  }

  ended(trailers: RawHeaders): void {
    const connection = this.connection!;
    this.connection = undefined;
    this.detach()?.ended(trailers);
    // The next in the queue needs this connection, but whether it stays open is known only once the parser returns.
    if (this.context.gate?.waiting) process.nextTick(() => this.complete(connection));
    else this.complete(connection);
  }

  failed(error: Error): void {
    const hint = error instanceof MalformedReply ? '; lenient: true on the upstream accepts some such replies' : '';
    const cause = messageOf(error) + hint;
    const canRepeat = !this.reply && this.sink !== undefined && !hint;
    this.connection?.close();
    this.connection = undefined;
    if (canRepeat) this.attempts.retry(cause, this.isSent, this.order.body?.isWhole ?? true);
    else this.gaveUp('upstream_failed', cause);
  }

  gaveUp(code: ProblemCode, cause: string): void {
    this.reportFailure(code, cause);
    this.finish();
  }

  timedOut(): void {
    const { body } = this.order;
    const { response, read } = this.route.timeout;
    if (!this.sink) return this.finish();
    if (body?.awaitsClient) return this.progressed();
    if (this.reply) return this.gaveUp('upstream_failed', `no data within ${formatDuration(read)} (timeout.read)`);

    const cause = `no reply within ${formatDuration(response)} (timeout.response)`;
    this.attempts.blame(cause);
    this.reportFailure('upstream_timeout', cause);
    this.hasTimedOut = true;
    this.drainOrClose();
  }

  /** The client will take no more of the reply. */
  clientLeft(): void {
    if (this.detach()) this.drainOrClose();
  }

  /** Stops at once, whatever the upstream is doing. */
  abort(): void {
    if (this.detach() || this.connection) this.finish();
  }

  private expectData(): void {
    if (!this.sink) return;
    if (this.isStream) this.connection?.deadline.suspend();
    else this.connection?.deadline.set(this.clock.now() + this.route.timeout.read);
  }

  /** With nobody waiting, keeps the slot while the upstream may be working towards an end, and otherwise hangs up. */
  private drainOrClose(): void {
    const { reply, connection } = this;
    const { protect } = this.route.upstream;
    const hasEnd = reply ? (reply.length ?? Infinity) <= (protect?.body_buffer ?? 0) : !this.order.body?.isIncomplete;
    if (!connection || !this.isSent || !this.holdsSlot || !hasEnd) return this.finish();
    connection.deadline.set(this.lastSentAt + 2 * this.route.timeout.response);
    if (reply) process.nextTick(() => this.connection?.resume());
  }

  private reportFailure(code: ProblemCode, cause: string): void {
    if (!this.reply && !this.hasTimedOut)
      this.context.upstreamFailed(PROBLEMS[code][0], this.firstSentAt !== undefined);
    this.detach()?.failed(code, cause);
  }

  private detach(): ReplySink | undefined {
    const { sink } = this;
    this.sink = undefined;
    if (sink && this.firstSentAt !== undefined) this.duration = this.clock.now() - this.firstSentAt;
    return sink;
  }

  private complete(connection: Connection): void {
    const { order, pool, context } = this;
    const target = this.target!;
    if (connection.isBound) order.bound.keep(pool, { target, connection, client: context.request.address.text });
    else target.putBack(connection);
    this.finish();
  }

  private finish(): void {
    if (this.isFinished) return;
    this.isFinished = true;
    this.connection?.close();
    this.connection = undefined;
    this.attempts.stop();
    this.order.body?.release();
    this.context.upstreamFinished(this.firstSentAt !== undefined);
  }
}
