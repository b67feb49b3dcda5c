import { STATUS_CODES, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Problem } from '../../engine/local-reply.js';
import { sendQueueOf } from '../send-queue.js';
import { serializeHead, type ReplyHead } from '../../http/head.js';
import type { RawHeaders } from '../../http/headers.js';
import type { RequestHead } from '../../routing/request.js';
import { flushSoon, type Flushable } from '../../util/batch.js';
import { guard } from '../../util/guard.js';
import { KB } from '../../util/units.js';
import { ORDINARY_HEAD } from '../buffers.js';
import {
  MAX_HEADERS,
  type BodySink,
  type Downstream,
  type DownstreamBody,
  type DownstreamListener,
} from '../downstream.js';
import type { Http1Connection } from './client-connection.js';
import type { Incoming } from './incoming.js';
import { hasBody, writeHead, writeWhole } from './write-head.js';

/** How Node has announced a request. */
export type Opening = 'plain' | 'expects continue' | 'expects other' | 'upgrade';

/** Up to this size, copying a body in beside its head is cheaper than writing the two apart. */
const SMALL = 8 * KB;

type State =
  | { phase: 'open' | 'closed' }
  /**
   * The head is held until the end of this iteration of the event loop. By then the whole of a small body has usually
   * come, as Latin-1, and both leave in one write. It is `whole` once it has.
   */
  | { phase: 'held' | 'whole'; head: ReplyHead; body: string | Buffer }
  /** `ended`: all of it is with the socket. */
  | { phase: 'writing' | 'tunnel' | 'ended'; head: ReplyHead };

const OPEN: State = { phase: 'open' };
const CLOSED: State = { phase: 'closed' };

/** One HTTP/1 request and its reply. */
export class Http1Stream implements Downstream, DownstreamBody, Flushable {
  readonly head: RequestHead;
  readonly length: number | undefined;
  readonly problem: Problem | undefined;
  readonly upgradesTo: string | undefined;
  private state = OPEN;
  private listener: DownstreamListener | undefined;

  constructor(
    readonly session: Http1Connection,
    readonly req: Incoming,
    private readonly res: ServerResponse,
    private readonly opening: Opening,
    readonly headSize: number,
  ) {
    const { method = '', url = '', rawHeaders: headers } = req;
    const { scheme, name } = session.listener;
    this.head = { method, url, headers, peer: session.peer, scheme, listener: name };
    this.upgradesTo = req.upgradesTo;
    this.length = req.bodyLength;
    this.problem = problemWith(req, opening);
    // With headers dropped or no Host, nothing that follows on the connection can be trusted.
    if (this.problem?.cause || this.upgradesTo) res.shouldKeepAlive = false;
  }

  get version(): string {
    return this.req.httpVersion;
  }

  get body(): DownstreamBody | undefined {
    return this.length === 0 ? undefined : this;
  }

  /** Whether it is a tunnel whose client may end its own sending and still listen, as a remote shell's does. */
  get isTunnel(): boolean {
    return this.state.phase === 'tunnel' && this.upgradesTo?.toLowerCase() !== 'websocket';
  }

  /** Whether its reply has no end to wait for. */
  get isStream(): boolean {
    return 'head' in this.state && this.state.head.isStream;
  }

  /** Whether the connection can carry another request after it. */
  get keepsAlive(): boolean {
    return this.res.shouldKeepAlive;
  }

  listen(listener: DownstreamListener): void {
    this.listener = listener;
    this.res.on('close', () => guard(listener, () => this.close(listener)));
  }

  start(sink: BodySink): void {
    this.req.on('data', (chunk: Buffer) => guard(this, () => sink.data(chunk)));
    this.req.on('end', () => guard(this, () => sink.ended()));
    if (this.opening === 'expects continue') this.res.writeContinue();
  }

  pause(): void {
    this.req.pause();
  }

  resume(): void {
    this.req.resume();
  }

  respond(head: ReplyHead): void {
    this.hold({ phase: 'held', head, body: '' });
    flushSoon(this);
  }

  respondWhole(status: number, headers: RawHeaders, content: string | Buffer): number {
    const { req, res } = this;
    // A client that was never asked for its body may or may not send it, so nothing can follow on this connection.
    if (this.opening.startsWith('expects') && this.body && !req.complete) res.shouldKeepAlive = false;
    if (status !== 204 && status !== 304) headers.push('Content-Length', String(content.length));
    const body = hasBody(res, status) ? content : '';
    const head = { status, reason: STATUS_CODES[status] ?? '', headers, length: content.length, isStream: false };
    this.hold({ phase: 'whole', head, body });
    // A large head takes its memory until the reply is out, and a thousand may arrive in one iteration of the event loop.
    if (this.headSize > ORDINARY_HEAD) this.flush();
    else flushSoon(this);
    return body.length;
  }

  write(chunk: Buffer): boolean {
    const { state } = this;
    if (state.phase === 'held' && chunk.length === state.head.length && chunk.length <= SMALL) {
      state.body = chunk.toString('latin1');
      return true;
    }
    if (state.phase === 'held') this.startWriting(state.head);
    return this.state.phase !== 'writing' || this.res.write(chunk);
  }

  end(trailers: RawHeaders): void {
    const { state, res } = this;
    if (state.phase === 'tunnel') return this.session.closeSoon();
    if (state.phase === 'held' && trailers.length === 0) return void (state.phase = 'whole');
    if (state.phase === 'held') this.flush();
    if (this.state.phase !== 'writing') return;
    this.state.phase = 'ended';
    addTrailers(res, trailers);
    res.end();
    this.session.awaitFlush();
  }

  upgrade(head: ReplyHead): Duplex {
    const { socket } = this.session;
    this.state = { phase: 'tunnel', head };
    socket.write(
      serializeHead(head.status, head.reason, [
        'Connection',
        'Upgrade',
        'Upgrade',
        this.upgradesTo ?? '',
        ...head.headers,
      ]),
      'latin1',
    );
    return socket;
  }

  flush(): void {
    const { state, res, req } = this;
    if (state.phase === 'held') {
      this.startWriting(state.head);
      res.write(state.body, 'latin1');
    }
    if (state.phase !== 'whole') return;
    const { head, body } = state;
    this.state = { phase: 'ended', head };
    if (typeof body === 'string' && head.length !== undefined && res.shouldKeepAlive && req.httpVersionMinor === 1) {
      writeWhole(res, head, body);
    } else {
      writeHead(res, head);
      res.end(body, 'latin1');
    }
    this.session.awaitFlush();
  }

  progress(): Promise<number | undefined> {
    return sendQueueOf(this.session.socket);
  }

  /** A plain close would pass for the end of an HTTP/1.0 reply that has no length. */
  reset(): void {
    const { socket } = this.session;
    try {
      this.flush();
      while (socket.writableCorked) socket.uncork();
    } finally {
      if (this.head.scheme === 'http' && this.req.httpVersion === '1.0' && !socket.destroyed) socket.resetAndDestroy();
      else socket.destroy();
    }
  }

  /** The client's bytes have stopped making sense, in this request's body or after it. */
  broken(problem: Required<Pick<Problem, 'code' | 'cause'>>): void {
    const { phase } = this.state;
    this.res.shouldKeepAlive = false;
    if (this.req.complete || phase === 'whole' || phase === 'ended') this.session.report(problem.code, problem.cause);
    else guard(this, () => this.listener?.broken(problem));
  }

  socketDrained(): void {
    this.res.emit('drain');
  }

  evict(cause: string): void {
    guard(this, () => this.listener?.evicted(cause));
  }

  crash(error: unknown): void {
    this.listener?.crash(error);
  }

  private hold(state: Extract<State, { body: unknown }>): void {
    const { req, res, session } = this;
    if (this.state !== OPEN) return;
    this.state = state;
    // After a 408, the rest of the body is not waited for.
    if (session.isClosing || (state.head.status === 408 && !req.complete)) res.shouldKeepAlive = false;
    if (req.complete || res.shouldKeepAlive) return;
    // Closing with a body unread would reset the connection, and the client might never see this reply.
    const { socket } = session;
    socket.destroySoon = () => socket.end(() => req.complete && socket.destroy());
  }

  private startWriting(head: ReplyHead): void {
    this.state = { phase: 'writing', head };
    writeHead(this.res, head);
    this.res.on('drain', () => guard(this, () => this.listener?.drained()));
  }

  private close(listener: DownstreamListener): void {
    const isDelivered = this.res.writableFinished || this.state.phase === 'tunnel';
    this.state = CLOSED;
    try {
      listener.closed(isDelivered);
    } finally {
      this.session.finished(this);
    }
  }
}

function problemWith(req: Incoming, opening: Opening): Problem | undefined {
  const { host, 'transfer-encoding': coding } = req.headers;
  if (req.rawHeaders.length > 2 * MAX_HEADERS)
    return { code: 'headers_too_large', cause: `it has over ${MAX_HEADERS} headers` };
  if (req.method === 'CONNECT') return { code: 'method_not_allowed' };
  if (host === undefined && req.httpVersion === '1.1') return { code: 'bad_request', cause: 'it has no Host' };
  if (coding !== undefined && coding.toLowerCase() !== 'chunked') return { code: 'unsupported_encoding' };
  return opening === 'expects other' ? { code: 'expectation_failed' } : undefined;
}

function addTrailers(res: ServerResponse, trailers: RawHeaders): void {
  if (trailers.length === 0) return;
  try {
    res.addTrailers(
      trailers.flatMap((name, i): [string, string][] => (i % 2 === 0 ? [[name, trailers[i + 1] ?? '']] : [])),
    );
  } catch {
    // A trailer that Node will not write is no reason to spoil the body before it.
  }
}
