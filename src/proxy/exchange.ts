import { ORDINARY_HEAD } from '../downstream/buffers.js';
import type { Downstream, DownstreamListener } from '../downstream/downstream.js';
import { RequestBody } from '../downstream/request-body.js';
import { trailersFor, turnIntoGrpc } from '../engine/filters/grpc.js';
import type { BodyReader, Frontend } from '../engine/frontend.js';
import type { LocalReply, Problem } from '../engine/local-reply.js';
import { RequestContext } from '../engine/request-context.js';
import { grpcCodeFor, grpcCodeIn, type GrpcCode } from '../http/grpc.js';
import type { RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import { clientKey } from '../keys/sources.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit } from '../upstream/permit.js';
import { GB, MB } from '../util/units.js';
import type { ProxyEnvironment } from './environment.js';
import { Relay } from './relay.js';
import { requestId } from './request-id.js';

/** The status that the log shows for a client that left before its reply was complete, as in nginx. */
const CLIENT_LEFT = 499;

/** Takes one request from a client through the engine, and logs it at the end. A Relay carries it if it is forwarded. */
export class Exchange implements Frontend, BodyReader, DownstreamListener {
  readonly context: RequestContext;
  readonly id: string;
  /** Of the reply that the client is being sent, once there is one. */
  status: number | undefined;
  grpcCode: GrpcCode | undefined;
  bytes = 0;
  readonly startedAt: number;
  private requestBody: RequestBody | undefined;
  private relay: Relay | undefined;
  private resetCause: string | undefined;

  constructor(
    readonly environment: ProxyEnvironment,
    readonly downstream: Downstream,
  ) {
    this.startedAt = environment.clock.now();
    this.context = new RequestContext(environment.engine, downstream.head, this);
    this.id = requestId(this.context.request.header('x-request-id'));
  }

  get body(): BodyReader | undefined {
    return this.downstream.body && this;
  }

  private get heldHeadBytes(): number {
    return this.downstream.headSize > ORDINARY_HEAD ? this.downstream.headSize : 0;
  }

  start(): void {
    const { context, downstream, environment, heldHeadBytes } = this;
    downstream.listen(this);
    const hasRoom = heldHeadBytes === 0 || environment.memory.requests.hold(context.request.ip, heldHeadBytes);
    const isLoop = environment.via.isIn(downstream.head.headers);
    context.start(
      downstream.problem ?? (isLoop ? { code: 'loop_detected' } : hasRoom ? undefined : { code: 'buffers_full' }),
    );
  }

  read({ route, request, isCall }: ForwardedRequest, bytes: number, done: (isWhole: boolean) => void): void {
    const { body } = this.downstream;
    if (!body) return done(true);
    const { memory, clock } = this.environment;
    const stallTimeout = isCall ? Infinity : this.context.compiled.config.clients.body_timeout;
    const { protect, chunked } = route.upstream;
    const needsLength = !chunked && body.length === undefined && !isCall;
    const options = {
      client: clientKey(request),
      maxSize: route.max_body,
      stallTimeout,
      spoolSize: (protect?.concurrency && !isCall) || needsLength ? (protect?.spool ?? GB) : 0,
      needsLength,
      memory,
      clock,
      owner: this,
    };
    this.requestBody = new RequestBody(body, options, needsLength ? Math.max(bytes, MB) : bytes, done);
    this.requestBody.start();
  }

  forward(routed: ForwardedRequest, permit: Permit): void {
    this.requestBody?.stopReadingAhead();
    this.relay = new Relay(this, routed, permit, this.requestBody);
    this.relay.start();
  }

  reply({ status, headers, body }: LocalReply): void {
    const { context, downstream, relay } = this;
    if (this.status !== undefined && relay?.isGrpc) return relay.ended(trailersFor(status, context.outcome.problem));
    if (this.status !== undefined) return downstream.reset();
    this.requestBody?.release();
    this.completeHeaders(headers);
    this.status = status;
    if (context.request.isGrpc) {
      turnIntoGrpc(headers, status, context.outcome.problem);
      this.grpcCode = grpcCodeIn(headers);
      return void downstream.respondWhole(200, headers, '');
    }
    this.bytes = this.downstream.respondWhole(status, headers, body);
  }

  completeHeaders(headers: RawHeaders): void {
    headers.push('X-Request-Id', this.id);
    this.context.addReplyHeaders(headers);
  }

  cancel(): void {
    this.relay?.cancel();
  }

  reset(cause: string): void {
    this.resetCause = cause;
    this.downstream.reset();
  }

  /** Ends the request for something that its client did, wherever it has got to. */
  reject(code: ProblemCode): void {
    this.broken({ code });
  }

  broken(problem: Problem): void {
    // The rest of the request no longer matters once its whole reply is on the way.
    if (this.relay ? this.relay.isComplete : this.status !== undefined) return;
    this.cancel();
    this.context.refuse(problem);
  }

  evicted(cause: string): void {
    this.reset(cause);
  }

  drained(): void {
    this.relay?.drained();
  }

  crash(error: unknown): void {
    this.context.crash(error);
  }

  closed(isDelivered: boolean): void {
    const { context, relay, environment } = this;
    environment.memory.requests.release(context.request.ip, this.heldHeadBytes);
    context.clientFinished();
    if (relay) relay.clientLeft();
    else this.requestBody?.release();
    const { outcome } = context;
    const isAnswered = isDelivered || (relay !== undefined && outcome.problem !== undefined);
    environment.finished({
      outcome,
      id: this.id,
      status: isAnswered ? (this.status ?? CLIENT_LEFT) : CLIENT_LEFT,
      grpcCode: context.request.isGrpc
        ? isAnswered
          ? (this.grpcCode ?? grpcCodeFor(this.status ?? 0))
          : 'CANCELLED'
        : undefined,
      bytes: this.bytes,
      duration: environment.clock.now() - this.startedAt,
      target: relay?.target,
      upstreamTime: relay?.upstreamTime,
      resetCause: this.resetCause,
    });
  }
}
