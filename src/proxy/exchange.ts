import type { ServerResponse } from 'node:http';
import { messageOf } from '../util/errors.js';
import type { RawHeaders } from '../http/headers.js';
import { PROBLEMS, type ProblemCode } from '../http/problems.js';
import { localReplyTo, type LocalReply, type Refusal } from '../engine/local-reply.js';
import type { Frontend } from '../engine/frontend.js';
import type { RequestContext } from '../engine/request-context.js';
import type { Routed } from '../keys/keys.js';
import { UpstreamRequest, type ReplySink } from '../upstream/upstream-request.js';
import type { ReplyHead } from '../upstream/reply-headers.js';
import { headersForUpstream } from '../upstream/request-headers.js';
import { mapLocations } from '../upstream/rewrite.js';
import type { Target } from '../upstream/targets/target.js';
import { ORDINARY_HEAD } from '../downstream/buffers.js';
import type { ClientConnection } from '../downstream/http1/client-connection.js';
import type { Incoming } from '../downstream/http1/incoming.js';
import { ReplyBuffer, type ReplyBufferHooks } from '../downstream/reply-buffer.js';
import { Reply, type ReplyHooks } from '../downstream/http1/reply.js';
import { RequestBody } from '../downstream/request-body.js';
import { requestId } from './request-id.js';
import type { Services } from './services.js';

export type Opening = 'plain' | 'expects continue' | 'expects other' | 'websocket';

export const MAX_HEADERS = 1000;

/** The client's side of one request: it drives the engine, then carries the reply back. */
export class Exchange implements Frontend, ReplySink, ReplyHooks, ReplyBufferHooks {
  private readonly context: RequestContext;
  private readonly id: string;
  private readonly startedAt: number;
  private requestBody: RequestBody | undefined;
  private call: UpstreamRequest | undefined;
  private upstreamHead: ReplyHead | undefined;
  private reply: Reply | undefined;
  private code: ProblemCode | undefined;
  private cause: string | undefined;
  private heldHeadBytes = 0;
  private isInputBroken = false;

  constructor(
    private readonly services: Services,
    private readonly connection: ClientConnection,
    private readonly req: Incoming,
    private readonly res: ServerResponse,
    private readonly opening: Opening,
  ) {
    this.startedAt = services.clock.now();
    this.id = requestId(req.headers['x-request-id']);
    const { peer, scheme } = connection;
    const head = { method: req.method!, url: req.url!, headers: req.rawHeaders, peer, scheme };
    this.context = services.engine.context(head, this);
  }

  get isStream(): boolean {
    return this.upstreamHead?.isStream ?? false;
  }

  /** @param headSize the memory that the request's head takes */
  start(headSize: number): void {
    const { req, context } = this;
    this.connection.begin(this);
    this.res.on('close', () => this.finish());
    const code = this.obstacle(headSize);
    if (code) context.refuse(refusalFor(code));
    else if (req.method === 'OPTIONS' && req.url === '*') context.respond({ status: 204, headers: [], body: '' });
    else context.start();
  }

  /** What stands against a request, whatever its route. */
  private obstacle(headSize: number): ProblemCode | undefined {
    const { req, services } = this;
    const { host, via, 'transfer-encoding': coding } = req.headers;
    if (req.rawHeaders.length > 2 * MAX_HEADERS) {
      // The headers that frame its body may be among those that were dropped.
      this.res.shouldKeepAlive = false;
      this.cause = `it has over ${MAX_HEADERS} headers`;
      return 'headers_too_large';
    }
    if (req.method === 'CONNECT') return 'method_not_allowed';
    if (host === undefined && req.httpVersion === '1.1') {
      this.res.shouldKeepAlive = false;
      this.cause = 'it has no Host';
      return 'bad_request';
    }
    if (coding !== undefined && coding.toLowerCase() !== 'chunked') return 'unsupported_encoding';
    if (this.opening === 'expects other') return 'expectation_failed';
    if (via?.includes(services.name)) return 'loop_detected';
    if (headSize <= ORDINARY_HEAD) return undefined;
    this.heldHeadBytes = headSize;
    return services.buffers.hold(this.context.ip, headSize) ? undefined : 'buffers_full';
  }

  gatherBody(bytes: number): boolean {
    const { req } = this;
    const length = req.bodyLength;
    if (length === 0) return true;
    this.requestBody = new RequestBody(req, length, this.context, this.services, (code) => this.reject(code));
    return this.requestBody.gather(bytes);
  }

  inviteBody(): void {
    if (this.opening === 'expects continue') this.res.writeContinue();
  }

  forward(): void {
    const { context, services, connection } = this;
    const headers = headersForUpstream(context, this.id, `${this.req.httpVersion} ${services.name}`);
    const order = {
      headers,
      body: this.requestBody,
      bound: connection.bound,
      tunnel: this.opening === 'websocket' ? connection.socket : undefined,
    };
    this.call = new UpstreamRequest(context, services.pools.of(context.route!.upstream), order, this, services.clock);
    this.call.start();
  }

  answer(answer: LocalReply): void {
    this.requestBody?.release();
    // A client that was never asked for its body may or may not send it, so nothing can follow on this connection.
    if (this.opening.startsWith('expects') && this.req.bodyLength !== 0 && !this.req.complete)
      this.res.shouldKeepAlive = false;
    this.completeHeaders(answer.headers);
    this.reply = Reply.of(answer, this.res, this.connection, this);
  }

  head(head: ReplyHead, target: Target): void {
    const { status, reason, headers, length } = head;
    this.upstreamHead = head;
    if (head.hasLocation) this.mapLocations(headers, target);
    this.completeHeaders(headers);
    if (status === 101) return;
    const isVetted = !this.context.route!.upstream.lenient;
    this.reply = new Reply(this.res, this.connection, this, status, reason, headers, length, isVetted);
  }

  data(chunk: Buffer): boolean {
    return this.reply!.data(chunk);
  }

  ended(trailers: RawHeaders): void {
    if (this.reply) this.reply.end(trailers);
    else this.connection.socket.destroySoon();
  }

  failed(code: ProblemCode, cause: string | undefined): void {
    if (this.reply?.isComplete) return;
    this.code = code;
    this.cause = cause;
    if (this.upstreamHead) this.cut();
    else this.answer(localReplyTo(refusalFor(code)));
  }

  openBody(): ReplyBuffer {
    return new ReplyBuffer(this.res, this.context, this.services, this);
  }

  headRejected(error: unknown): void {
    this.call?.abort();
    this.reply = this.upstreamHead = undefined;
    this.failed('upstream_failed', `the reply cannot be passed on: ${messageOf(error)}`);
  }

  resumeUpstream(): void {
    this.call!.resume();
  }

  clientStalled(): void {
    this.abortBothWays('the client took its reply too slowly');
  }

  abort(): void {
    this.abortBothWays("the client's transfers held more than half of the upstream's slots");
  }

  evict(cause: string): void {
    this.cause = cause;
    this.cut();
  }

  private abortBothWays(cause: string): void {
    this.cause = cause;
    this.call!.abort();
    this.cut();
  }

  /** The client's bytes have stopped making sense, in this request's body or after it. */
  brokenByClient(code: ProblemCode, cause: string): void {
    if (this.isInputBroken) return;
    this.isInputBroken = true;
    this.res.shouldKeepAlive = false;
    if (this.req.complete || this.reply?.isComplete) return this.connection.report(code, cause);
    this.reject(code);
    this.cause = cause;
  }

  /** Ends the request for something that its client did, wherever it has got to. */
  private reject(code: ProblemCode): void {
    if (code === 'request_timeout') this.res.shouldKeepAlive = false;
    if (!this.context.decision) return this.context.refuse(refusalFor(code));
    this.call?.abort();
    this.failed(code, undefined);
  }

  private completeHeaders(headers: RawHeaders): void {
    const { context, req, res } = this;
    headers.push('X-Request-Id', this.id);
    context.addReplyHeaders(headers, (this.code ?? context.refusal) !== undefined);
    if (this.services.isClosing) res.shouldKeepAlive = false;
    if (req.complete || res.shouldKeepAlive) return;
    // Closing with a body unread would reset the connection, and the client might never see this reply.
    const { socket } = this.connection;
    socket.destroySoon = () => socket.end(() => req.complete && socket.destroy());
  }

  private mapLocations(headers: RawHeaders, target: Target): void {
    const { request } = this.context;
    const claimed = (name: string): string | undefined =>
      request.origin.isTrusted ? request.header(name)?.split(',')[0]!.trim() : undefined;
    mapLocations(headers, this.context as Routed, {
      target: target.address,
      host: target.hostFor(request.authority),
      scheme: claimed('x-forwarded-proto') ?? this.connection.scheme,
      authority: claimed('x-forwarded-host') ?? request.authority,
    });
  }

  /** Closes so that the client can tell: a plain close would pass for the end of a reply that has no length. */
  cut(): void {
    const { socket, scheme } = this.connection;
    this.reply?.flush();
    while (socket.writableCorked) socket.uncork();
    if (scheme === 'http' && this.req.httpVersion === '1.0') socket.resetAndDestroy();
    else socket.destroy();
  }

  private finish(): void {
    const { context, call, res, reply, upstreamHead } = this;
    context.clientFinished();
    call?.clientLeft();
    if (!call) this.requestBody?.release();
    reply?.release();
    this.services.buffers.release(context.ip, this.heldHeadBytes);
    const now = this.services.clock.now();
    this.connection.end(this, this.req, now);
    const wasAnswered = res.writableFinished || this.code !== undefined || upstreamHead?.status === 101;
    this.services.finished({
      context,
      id: this.id,
      status: wasAnswered ? (reply ?? upstreamHead)!.status : 499,
      bytes: reply?.bytes ?? 0,
      duration: now - this.startedAt,
      target: call?.target?.address.url,
      upstreamTime: call?.duration,
      code: this.code ?? context.refusal?.code,
      cause:
        this.cause ??
        context.refusal?.cause ??
        (context.route?.auth === 'required' ? context.authFailure?.reason : undefined),
    });
  }
}

function refusalFor(code: ProblemCode): Refusal {
  return { code, retryIn: PROBLEMS[code][0] === 503 ? 0 : undefined };
}
