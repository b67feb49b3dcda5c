import type { IncomingHttpHeaders, ServerHttp2Session, ServerHttp2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import type { IpAddress } from '../../http/address.js';
import type { RawHeaders } from '../../http/headers.js';
import type { ProblemCode } from '../../http/problems.js';
import { flushSoon, type Flushable } from '../../util/batch.js';
import { codeOf } from '../../util/errors.js';
import { guard } from '../../util/guard.js';
import { Deadline } from '../../util/time/deadline.js';
import { KB, SECOND } from '../../util/units.js';
import type { ClientConnection, ListenerIdentity } from '../connections.js';
import { MAX_HEADERS } from '../downstream.js';
import { sendQueueOf } from '../send-queue.js';
import type { ServerEnvironment } from '../server-environment.js';
import type { ResetBudget } from './resets.js';
import { Http2Stream } from './stream.js';

/** How much of a body a client may send that Weir has not read. */
const WINDOW = { stream: 128 * KB, connection: 1024 * KB };
/** In MB: for each stream, a chunk of its reply on the way out and its window; and the headers besides. */
const memoryFor = (streams: number): number => Math.ceil(8 + streams / 4);
/** nghttp2 drops a connection, with all its streams, after 1,000 resets, unless it has been told to go away. */
const MOST_RESETS = 700;
const ENHANCE_YOUR_CALM = 0xb;
/** Long enough for a client to read its GOAWAY. */
const LINGER = SECOND;

/** One client's HTTP/2 connection: its streams, and how many of them, how much memory and how much time it may take. */
export class Http2Connection implements ClientConnection, Flushable {
  readonly address: string;
  private resetsSoFar = 0;
  /** The last figure of `progress`, and when it changed. */
  private moved = { progress: 0, at: -Infinity };
  private readonly session: ServerHttp2Session;
  private readonly streams = new Set<Http2Stream>();
  /** Those that have come in this iteration of the event loop. */
  private fresh: Http2Stream[] = [];
  private readonly deadline: Deadline;

  constructor(
    private readonly socket: Socket,
    readonly peer: IpAddress,
    readonly listener: ListenerIdentity,
    readonly environment: ServerEnvironment,
    private readonly resets: ResetBudget,
  ) {
    const { clients, ipv6_prefix } = environment.config;
    this.address = peer.key(ipv6_prefix);
    this.deadline = new Deadline(environment.clock, () => guard(this, () => this.timedOut()));
    this.session = process.getBuiltinModule('node:http2').performServerHandshake(socket, {
      maxSessionMemory: memoryFor(clients.max_streams),
      maxHeaderListPairs: MAX_HEADERS,
      settings: {
        maxConcurrentStreams: clients.max_streams,
        maxHeaderListSize: clients.max_header_size,
        initialWindowSize: WINDOW.stream,
      },
    });
    this.session
      .on('stream', (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, _flags: number, raw: RawHeaders) =>
        guard(this, () => this.receive(stream, fields, raw)),
      )
      .on('error', (error: Error) => this.failed(error))
      .once('remoteSettings', () => this.session.destroyed || this.opened())
      .once('close', () => this.closeIn(LINGER));
    this.closeIn(clients.header_timeout);
  }

  get isClosed(): boolean {
    return this.session.destroyed;
  }

  get activity(): ClientConnection['activity'] {
    for (const stream of this.streams) if (!stream.isStream) return 'busy';
    return this.streams.size > 0 ? 'streaming' : 'idle';
  }

  /** Once it has been told to go away, nothing that it sends can be a request. */
  readonly bytesRead = 0;

  /** The session's own bound covers that. */
  weighUnparsedInput(): void {}

  /** Streams that it has opened are served. The client learns that any later one was not, and may send it again. */
  windDown(): void {
    this.session.close();
  }

  closeSoon(): void {
    this.windDown();
    this.closeIn(LINGER);
  }

  evict(): void {
    for (const stream of this.streams) stream.evict('its address had the most connections when another needed one');
    this.close();
  }

  close(): void {
    this.session.destroy();
    this.socket.destroy();
  }

  closed(): void {
    this.session.destroy();
    this.deadline.cancel();
    this.environment.closed(this);
  }

  crash(error: unknown): void {
    this.environment.reportCrash(error);
    this.close();
  }

  /** A stream that has been reset by now costs no more than its parsing. */
  flush(): void {
    const { fresh, environment } = this;
    this.fresh = [];
    for (const stream of fresh) if (!stream.isClosed) guard(stream, () => environment.serve(stream));
  }

  /** Streams share their connection, so on a slow one each may wait long for its turn. */
  async progress(): Promise<number> {
    const { socket } = this;
    return socket.bytesWritten - ((await sendQueueOf(socket)) ?? 0);
  }

  /** A stream's whole reply is with Node, and the client must now take it. */
  awaitFlush(): void {
    if (this.deadline.time === Infinity) this.closeIn(this.environment.config.clients.body_timeout / 4);
  }

  /** @param wasReset whether its client ended it early */
  finished(stream: Http2Stream, wasReset: boolean): void {
    const { streams, session, environment } = this;
    streams.delete(stream);
    environment.memory.streams.release(this.address, 1);
    if (streams.size === 0) this.closeIn(session.closed || session.destroyed ? LINGER : environment.config.keep_alive);
    if (!wasReset || session.destroyed) return;
    if (!environment.trusts(this.peer)) this.countReset();
    if (++this.resetsSoFar === MOST_RESETS) this.windDown();
  }

  private opened(): void {
    this.session.setLocalWindowSize(WINDOW.connection);
    if (this.streams.size === 0) this.closeIn(this.environment.config.keep_alive);
    if (this.environment.isClosing) setImmediate(() => this.windDown());
  }

  private receive(raw: ServerHttp2Stream, fields: IncomingHttpHeaders, headers: RawHeaders): void {
    const { streams, environment } = this;
    const budget = environment.memory.streams;
    // A proxy speaks for many clients, so only the whole bounds it.
    const fits = budget.hold(this.address, 1) || (budget.used <= budget.capacity && environment.trusts(this.peer));
    const stream = new Http2Stream(this, raw, fields, headers, fits || streams.size === 0);
    if (streams.add(stream).size === 1) this.deadline.suspend();
    if (this.fresh.push(stream) === 1) flushSoon(this);
  }

  private countReset(): void {
    const { resets, address, session } = this;
    const now = this.environment.clock.now();
    resets.count(address, now);
    if (session.closed || !resets.isSpent(address, now)) return;
    this.report('too_many_resets', 'its address resets too many streams');
    session.goaway(ENHANCE_YOUR_CALM);
    this.windDown();
    // Otherwise it could go on sending frames to be ignored.
    if (this.streams.size === 0) this.closeIn(LINGER / 10);
  }

  private timedOut(): void {
    const { session, streams, environment } = this;
    if (streams.size === 0) return session.closed || session.destroyed ? this.close() : this.closeSoon();
    const endedAt = Math.min(...Array.from(streams, (stream) => stream.endedAt));
    if (endedAt === Infinity) return;
    if (environment.clock.now() - endedAt < environment.config.clients.body_timeout / 4) return this.awaitFlush();
    void this.progress().then((progress) => guard(this, () => this.cutStalled(progress)));
  }

  private cutStalled(progress: number): void {
    const { clock, config } = this.environment;
    if (progress !== this.moved.progress) this.moved = { progress, at: clock.now() };
    const overdue = clock.now() - config.clients.body_timeout;
    for (const stream of this.streams) {
      if (Math.max(stream.endedAt, this.moved.at) <= overdue) stream.evict('the client took its reply too slowly');
      else if (stream.endedAt < Infinity) this.awaitFlush();
    }
  }

  /** The error of a socket only means that the client has left. */
  private failed(error: Error): void {
    const code = codeOf(error) ?? '';
    if (code.startsWith('ERR_HTTP2_') && code !== 'ERR_HTTP2_SESSION_ERROR')
      this.report('bad_request', `it is not valid HTTP/2: ${error.message}`);
  }

  private report(code: ProblemCode, cause: string): void {
    this.environment.refused({ ip: this.peer.text, code, cause });
  }

  private closeIn(delay: number): void {
    if (!this.socket.destroyed) this.deadline.set(this.environment.clock.now() + delay);
  }
}
