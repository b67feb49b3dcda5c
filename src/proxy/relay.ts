import type { Duplex } from 'node:stream';
import { ReplyBuffer } from '../downstream/reply-buffer.js';
import { applyEdits, isEditedBy } from '../engine/filters/header-edits.js';
import { formatGrpcTimeout, grpcCodeIn } from '../http/grpc.js';
import type { RawHeaders } from '../http/headers.js';
import type { ProblemCode } from '../http/problems.js';
import { clientKey } from '../keys/sources.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit } from '../upstream/permit.js';
import { headersForUpstream } from '../upstream/request-headers.js';
import { pathForUpstream } from '../upstream/rewrite.js';
import { signsInConnection } from '../upstream/targets/bound-connections.js';
import type { Target } from '../upstream/targets/target.js';
import type { Outgoing } from '../upstream/transport/connection.js';
import type { Purpose } from '../upstream/transport/transport.js';
import { UrlMapping } from '../upstream/url-mapping.js';
import type { BodySource, ReplyListener } from '../upstream/upstream-options.js';
import type { UpstreamReply } from '../upstream/upstream-reply.js';
import { UpstreamRequest } from '../upstream/upstream-request.js';
import { KB } from '../util/units.js';
import type { Exchange } from './exchange.js';

/** The server is told of a deadline in whole milliseconds, and its timers may be as far out again. */
const DEADLINE_ROUNDING = 3;

/** With no slot to free, only enough is read ahead to keep the client's socket busy. */
const READ_AHEAD = 128 * KB;

/** Carries a forwarded request to its upstream, and the reply back at the client's speed. */
export class Relay implements ReplyListener {
  /** Whether the upstream has sent its whole reply. */
  isComplete = false;
  /** Whether its reply is a gRPC call's, which can end in a status of Weir's own. */
  isGrpc = false;
  private readonly upstream: UpstreamRequest;
  /** The first is Host, whose value is filled in for each target. */
  private readonly headers: RawHeaders;
  /** The protocol that it asks to upgrade to, if its route allows that. */
  private readonly upgrade: string | undefined;
  private length: number | undefined;
  /** Made only if the client falls behind. */
  private buffer: ReplyBuffer | undefined;

  constructor(
    private readonly exchange: Exchange,
    private readonly routed: ForwardedRequest,
    private readonly permit: Permit,
    private readonly body: BodySource | undefined,
  ) {
    const { pools, bound, clock, via } = exchange.environment;
    const { session, version, upgradesTo: upgrade } = exchange.downstream;
    const { route, request } = routed;
    this.headers = headersForUpstream(request, exchange.id, via.entryFor(version));
    applyEdits(this.headers, route.request_headers, routed);
    if (body?.foundLength !== undefined && !routed.isCall)
      this.headers.push('Content-Length', String(body.foundLength));
    if (route.upstream.http2 && /trailers/i.test(request.header('te') ?? '')) this.headers.push('TE', 'trailers');
    const purpose = purposeOf(routed, upgrade, this.headers);
    this.upgrade = purpose === 'tunnel' ? upgrade : undefined;
    const pool = pools.of(route.upstream);
    this.upstream = new UpstreamRequest({ routed, permit, pool, purpose, body, session, bound, clock }, this);
  }

  get target(): string | undefined {
    return this.upstream.target?.label;
  }

  get upstreamTime(): number | undefined {
    return this.upstream.duration;
  }

  start(): void {
    this.upstream.start();
  }

  requestFor(target: Target): Outgoing {
    const { routed, upgrade } = this;
    const { method, authority } = routed.request;
    let { headers } = this;
    const host = (headers[1] = target.hostFor(authority));
    if (routed.isCall) this.shortenTimeout();
    if (UrlMapping.isNeeded(routed, target, host))
      headers = new UrlMapping(routed, target).toUpstream(headers, (name) =>
        isEditedBy(routed.route.request_headers, name),
      );
    return {
      method,
      path: pathForUpstream(routed, target.settings),
      headers,
      body: this.body?.open() ?? null,
      upgrade,
    };
  }

  head(reply: UpstreamReply, target: Target): void {
    this.prepare(reply, target);
    this.exchange.downstream.respond(reply);
  }

  upgraded(reply: UpstreamReply, target: Target): Duplex {
    this.prepare(reply, target);
    return this.exchange.downstream.upgrade(reply);
  }

  data(chunk: Buffer): boolean {
    const { exchange, buffer, permit } = this;
    exchange.bytes += chunk.length;
    if (!buffer) {
      if (!exchange.downstream.write(chunk)) this.buffer = this.newBuffer();
      return true;
    }
    if (buffer.write(chunk, exchange.bytes === this.length)) return true;
    if (buffer.isFull) permit.beginDownload();
    return false;
  }

  ended(trailers: RawHeaders): void {
    if (this.isComplete) return;
    this.isComplete = true;
    if (this.isGrpc) this.exchange.grpcCode = grpcCodeIn(trailers) ?? this.exchange.grpcCode;
    (this.buffer ?? this.exchange.downstream).end(trailers);
  }

  failed(code: ProblemCode, cause: string): void {
    // A gRPC server resets a call at its deadline, and the client must not take that for a reason to try again.
    const isLate = code === 'upstream_failed' && this.timeLeft < DEADLINE_ROUNDING;
    this.exchange.context.refuse({ code: isLate ? 'upstream_timeout' : code, cause });
  }

  drained(): void {
    this.buffer?.drained();
  }

  resumeUpstream(): void {
    this.upstream.resume();
  }

  clientStalled(): void {
    this.cancel();
    this.exchange.reset('the client stopped taking its reply');
  }

  clientLeft(): void {
    this.buffer?.release();
    this.upstream.clientLeft();
  }

  cancel(): void {
    this.upstream.cancel();
  }

  crash(error: unknown): void {
    this.exchange.crash(error);
  }

  private prepare(reply: UpstreamReply, target: Target): void {
    const { exchange, routed } = this;
    if (reply.hasUrls) new UrlMapping(routed, target).toClient(reply.headers);
    const cookie = this.permit.affinity?.cookieFor(target);
    if (cookie) reply.headers.push('Set-Cookie', cookie);
    exchange.completeHeaders(reply.headers);
    exchange.status = reply.status;
    this.length = reply.length;
    if ((this.isGrpc = reply.isGrpc)) exchange.grpcCode = grpcCodeIn(reply.headers);
  }

  /** The server should not work past the client's deadline, of which waiting has used a part. */
  private shortenTimeout(): void {
    const { headers, timeLeft } = this;
    const index = headers.findIndex((name, i) => i % 2 === 0 && name === 'grpc-timeout');
    if (index > 0 && timeLeft < Infinity) headers[index + 1] = formatGrpcTimeout(timeLeft);
  }

  private get timeLeft(): number {
    const { exchange, routed } = this;
    return routed.request.timeout - (exchange.environment.clock.now() - exchange.startedAt);
  }

  private newBuffer(): ReplyBuffer {
    const { environment, context, downstream } = this.exchange;
    const { memory, clock } = environment;
    const { protect } = this.routed.route.upstream;
    const frees = protect?.concurrency && this.permit.holdsSlot && !this.routed.route.stream;
    const [room, spoolSize] = frees ? [protect.body_buffer, protect.spool] : [READ_AHEAD, 0];
    const stallTimeout = context.compiled.config.clients.body_timeout;
    return new ReplyBuffer(downstream, {
      client: clientKey(this.routed.request),
      room,
      spoolSize,
      stallTimeout,
      memory,
      clock,
      owner: this,
    });
  }
}

function purposeOf({ route, isCall }: ForwardedRequest, upgrade: string | undefined, headers: RawHeaders): Purpose {
  if (upgrade === 'websocket') return upgrade;
  if (upgrade !== undefined && route.upgrades.includes(upgrade.toLowerCase())) return 'tunnel';
  return route.upstream.http2 && !isCall && signsInConnection(headers) ? 'sign-in' : 'request';
}
