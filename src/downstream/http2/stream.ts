import type { IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2';
import type { Duplex } from 'node:stream';
import { METHODS } from '../../config/methods.js';
import type { Problem } from '../../engine/local-reply.js';
import { isGrpcType } from '../../http/grpc.js';
import type { ReplyHead } from '../../http/head.js';
import type { RawHeaders } from '../../http/headers.js';
import { onEndOfStream, sendFields } from '../../http/http2.js';
import type { RequestHead } from '../../routing/request.js';
import { flushSoon, type Flushable } from '../../util/batch.js';
import { guard } from '../../util/guard.js';
import { KB, SECOND } from '../../util/units.js';
import { sizeOfHead } from '../buffers.js';
import type { BodySink, Downstream, DownstreamBody, DownstreamListener } from '../downstream.js';
import type { Http2Connection } from './connection.js';

/** A first chunk up to this size waits with the head, since the end of the reply usually follows at once. */
const SMALL = 16 * KB;
/** curl loses a reply if its stream is reset while it is still sending. A gRPC client reads the trailers first. */
const DISCARD_FOR = { call: 10, other: 2 * SECOND };
const NO_TRAILERS: RawHeaders = [];

type State =
  | { phase: 'open' | 'closed' }
  /** The head is held until the end of this iteration of the event loop, so that a reply takes as few frames as it can. */
  | { phase: 'held'; head: ReplyHead; body: Buffer | undefined }
  /** `ended`: all of it is with Node. */
  | { phase: 'writing' | 'ended'; head: ReplyHead };

/** One HTTP/2 request and its reply. */
export class Http2Stream implements Downstream, DownstreamBody, Flushable {
  readonly head: RequestHead;
  readonly version = '2';
  readonly headSize: number;
  readonly problem: Problem | undefined;
  readonly length: number | undefined;
  readonly upgradesTo = undefined;
  /** Whether the client has sent all of its request. */
  hasArrived: boolean;
  endedAt = Infinity;
  private state: State = { phase: 'open' };
  private listener: DownstreamListener | undefined;
  private readonly expectsContinue: boolean;
  private trailers = NO_TRAILERS;
  private isCutByWeir = false;
  /** Whether the last frame of its reply is known to be on its way. */
  private isFlushed = false;

  /** @param hasRoom false if the process has too many streams */
  constructor(
    readonly session: Http2Connection,
    private readonly stream: ServerHttp2Stream,
    fields: IncomingHttpHeaders,
    raw: RawHeaders,
    hasRoom: boolean,
  ) {
    const { ':method': method = '', ':path': url = '', 'content-length': length, expect } = fields;
    const { scheme, name } = session.listener;
    const headers = headersOf(fields, raw);
    const isGrpc = method === 'POST' && isGrpcType(fields['content-type']);
    this.head = { method, url, headers, peer: session.peer, scheme, listener: name, isGrpc };
    const wireBytes = raw.reduce((size, text) => size + text.length, 0);
    this.headSize = sizeOfHead(wireBytes, raw);
    // Of what came with the preface, Node parses all before it tells of any stream.
    this.hasArrived = stream.endAfterHeaders || (!this.isClosed && stream.state.remoteClose === 1);
    this.length = stream.endAfterHeaders ? 0 : length === undefined ? undefined : Number(length);
    this.expectsContinue = expect?.toLowerCase() === '100-continue';
    if (!hasRoom) this.problem = { code: 'too_many_connections' };
    // Node holds a client to this bound only once the client has acknowledged it.
    else if (wireBytes > session.environment.config.clients.max_header_size)
      this.problem = { code: 'headers_too_large' };
    else this.problem = problemWith(fields, this.expectsContinue);
    if (!this.hasArrived) onEndOfStream(stream, () => (this.hasArrived = true));
    stream.on('error', ignore).on('close', () => guard(this, () => this.close()));
  }

  get body(): DownstreamBody | undefined {
    return this.length === 0 ? undefined : this;
  }

  get isClosed(): boolean {
    return this.stream.closed || this.stream.destroyed;
  }

  /** Whether its reply has no end to wait for. */
  get isStream(): boolean {
    return 'head' in this.state && this.state.head.isStream;
  }

  listen(listener: DownstreamListener): void {
    this.listener = listener;
  }

  start(sink: BodySink): void {
    const { stream } = this;
    stream.on('data', (chunk: Buffer) => guard(this, () => sink.data(chunk)));
    const ended = (): unknown => this.hasArrived && guard(this, () => sink.ended());
    // A body that turns out to be empty ends without being read.
    if (stream.readableEnded) process.nextTick(ended);
    else stream.on('end', ended);
    // Node would hold back `close` until the last of a paused body had been read.
    stream.on('aborted', () => process.nextTick(() => stream.destroy()));
    if (this.expectsContinue && !this.hasArrived && !this.isClosed) stream.additionalHeaders({ ':status': 100 });
  }

  pause(): void {
    this.stream.pause();
  }

  resume(): void {
    this.stream.resume();
  }

  respond(head: ReplyHead): void {
    if (this.state.phase !== 'open') return;
    this.state = { phase: 'held', head, body: undefined };
    flushSoon(this);
  }

  respondWhole(status: number, headers: RawHeaders, content: string | Buffer): number {
    if (this.state.phase !== 'open') return 0;
    if (status !== 204 && status !== 304 && !this.head.isGrpc) headers.push('Content-Length', String(content.length));
    const head = { status, reason: '', headers, length: content.length, isStream: false };
    const body = typeof content === 'string' ? Buffer.from(content, 'latin1') : content;
    this.state = { phase: 'held', head, body };
    this.end(NO_TRAILERS);
    return this.mayHaveBody(head) ? body.length : 0;
  }

  write(chunk: Buffer): boolean {
    const { state } = this;
    if (state.phase === 'held' && !state.body && chunk.length <= SMALL) {
      state.body = chunk;
      return true;
    }
    this.flush();
    return this.state.phase !== 'writing' || this.isClosed || this.stream.write(chunk);
  }

  end(trailers: RawHeaders): void {
    const { state, stream } = this;
    if (!('head' in state) || state.phase === 'ended' || this.isClosed) return;
    const { head } = state;
    this.state = { phase: 'ended', head };
    this.trailers = trailers;
    this.endedAt = this.session.environment.clock.now();
    this.session.awaitFlush();
    if (state.phase !== 'held') return void stream.end();
    const body = state.body?.length && this.mayHaveBody(head) ? state.body : undefined;
    const isBare = !body && trailers.length === 0;
    this.sendHead(head, { endStream: isBare, waitForTrailers: !isBare && (trailers.length > 0 || !this.hasArrived) });
    if (stream.writableEnded) this.declineRest();
    else stream.end(body);
  }

  flush(): void {
    const { state, stream } = this;
    if (state.phase !== 'held' || this.isClosed) return;
    if (!this.mayHaveBody(state.head)) return this.end(NO_TRAILERS);
    this.state = { phase: 'writing', head: state.head };
    this.sendHead(state.head, { endStream: false, waitForTrailers: true });
    stream.on('drain', () => guard(this, () => this.listener?.drained()));
    if (state.body) stream.write(state.body);
  }

  progress(): Promise<number> {
    return this.session.progress();
  }

  upgrade(): Duplex {
    throw new Error('an HTTP/2 request cannot be upgraded');
  }

  /** `close` would end the reply first, and so let it pass for whole. */
  reset(): void {
    this.isCutByWeir = true;
    this.stream.destroy(new Error('the reply is cut short'));
  }

  evict(cause: string): void {
    guard(this, () => (this.listener ? this.listener.evicted(cause) : this.reset()));
  }

  crash(error: unknown): void {
    if (this.listener) return this.listener.crash(error);
    this.session.environment.reportCrash(error);
    this.reset();
  }

  private mayHaveBody({ status }: ReplyHead): boolean {
    return this.head.method !== 'HEAD' && status !== 204 && status !== 205 && status !== 304;
  }

  /** Node sends no status above 599, which a client is to take for a server's error anyway (RFC 9110, section 15). */
  private sendHead({ status, headers }: ReplyHead, options: { endStream: boolean; waitForTrailers: boolean }): void {
    const { stream } = this;
    sendFields({ ':status': status > 599 ? 502 : status }, headers, (fields) => stream.respond(fields, options));
    if (options.waitForTrailers) stream.once('wantTrailers', () => guard(this, () => this.sendTrailers()));
  }

  private sendTrailers(): void {
    const { stream } = this;
    try {
      sendFields({}, this.trailers, (fields) => stream.sendTrailers(fields));
    } catch {
      // A trailer that Node will not write is no reason to spoil the body before it.
      if (!this.isClosed) stream.sendTrailers({});
    }
    this.declineRest();
  }

  /** The reply is whole, so the client need not send the rest of its request (RFC 9113, section 8.1). */
  private declineRest(): void {
    const { stream } = this;
    if (this.length !== 0 || !this.hasArrived) stream.resume();
    if (this.hasArrived) return;
    this.isFlushed = true;
    const delay = DISCARD_FOR[this.head.isGrpc ? 'call' : 'other'];
    const timer = this.session.environment.clock.after(delay, () => this.hasArrived || stream.close());
    stream.once('close', () => timer.cancel());
  }

  private close(): void {
    const { stream, state } = this;
    const isDelivered = state.phase === 'ended' && (this.isFlushed || !stream.rstCode) && !this.isCutByWeir;
    this.state = { phase: 'closed' };
    try {
      this.listener?.closed(isDelivered);
    } finally {
      this.session.finished(this, !this.isCutByWeir && (state.phase !== 'ended' || Boolean(stream.rstCode)));
    }
  }
}

function ignore(): void {}

/** As they would stand in HTTP/1.1: with a Host, and one Cookie (RFC 9113, sections 8.2.3 and 8.3.1). */
function headersOf({ ':authority': authority, host, cookie }: IncomingHttpHeaders, raw: RawHeaders): RawHeaders {
  const headers = ['Host', authority ?? host ?? ''];
  for (let i = 0; i < raw.length; i += 2) {
    const name = raw[i]!;
    if (!name.startsWith(':') && name !== 'host' && name !== 'cookie') headers.push(name, raw[i + 1]!);
  }
  if (cookie !== undefined) headers.push('Cookie', cookie);
  return headers;
}

function problemWith(fields: IncomingHttpHeaders, expectsContinue: boolean): Problem | undefined {
  const { ':method': method = '', ':authority': authority, host, expect } = fields;
  if (method === 'CONNECT') return { code: 'method_not_allowed' };
  if (!METHODS.includes(method)) return { code: 'bad_request', cause: 'its method is unknown' };
  if (authority && host && authority.toLowerCase() !== host.toLowerCase())
    return { code: 'bad_request', cause: 'its Host differs from its :authority' };
  return expect !== undefined && !expectsContinue ? { code: 'expectation_failed' } : undefined;
}
