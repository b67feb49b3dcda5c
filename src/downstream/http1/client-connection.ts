import { STATUS_CODES, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { forbidCaching } from '../../engine/filters/caching.js';
import { localReplyTo } from '../../engine/local-reply.js';
import type { IpAddress } from '../../http/address.js';
import { serializeHead } from '../../http/head.js';
import type { ProblemCode } from '../../http/problems.js';
import { messageOf } from '../../util/errors.js';
import { guard, type Guarded } from '../../util/guard.js';
import { Deadline } from '../../util/time/deadline.js';
import { KB, SECOND } from '../../util/units.js';
import { ORDINARY_HEAD, sizeOfHead } from '../buffers.js';
import type { ClientConnection, ListenerIdentity } from '../connections.js';
import type { ServerEnvironment } from '../server-environment.js';
import type { Incoming } from './incoming.js';
import { InputMeter } from './input-meter.js';
import { Http1Stream, type Opening } from './stream.js';

const MAX_PIPELINED = 1000;
/** Node's objects for one request and its response. */
const REQUEST_OVERHEAD = 2 * KB;
/** Reading pauses once pipelined requests take this much. Until then, a client that leaves is noticed. */
const PIPELINE_ROOM = 32 * KB;

/** One client's HTTP/1 connection: who is at the other end, what it is doing, and how much time and memory it may take. */
export class Http1Connection implements ClientConnection, Guarded {
  readonly address: string;
  readonly input = new InputMeter();
  /** The request in progress. */
  stream: Http1Stream | undefined;
  /** A request that has been answered, and whose body is still coming. */
  private discarding: Http1Stream | undefined;
  /** Requests that were sent before the reply to an earlier one, and the memory that they take. */
  private pipelined = 0;
  private pipelinedBytes = 0;
  /** The memory that unparsed input and a discarded request's head take. */
  private looseBytes = 0;
  private pauseAgain: (() => void) | undefined;
  private readonly deadline: Deadline;

  /** @param socket with TLS, it is replaced once the handshake is done */
  constructor(
    public socket: Socket,
    readonly peer: IpAddress,
    readonly listener: ListenerIdentity,
    private readonly environment: ServerEnvironment,
  ) {
    this.address = this.peer.key(environment.config.ipv6_prefix);
    this.deadline = new Deadline(environment.clock, () =>
      this.stream ? this.stream.evict('the client took its reply too slowly') : this.socket.destroy(),
    );
  }

  get isClosed(): boolean {
    return this.socket.destroyed;
  }

  get isClosing(): boolean {
    return this.environment.isClosing;
  }

  get activity(): ClientConnection['activity'] {
    return !this.stream ? 'idle' : this.stream.isStream ? 'streaming' : 'busy';
  }

  get bytesRead(): number {
    return this.socket.bytesRead;
  }

  /** Whether whatever comes next starts a request. */
  get isBetweenRequests(): boolean {
    return !this.stream && !this.discarding && this.pipelined === 0;
  }

  /** Takes a request whose head is whole. Pipelined ones start one at a time, or one client could occupy a whole upstream. */
  receive(req: Incoming, res: ServerResponse, opening: Opening): void {
    const headSize = sizeOfHead(this.input.received(req), req.rawHeaders);
    if (this.looseBytes > 0) this.holdLoose(0);
    if (res.socket) this.start(req, res, opening, headSize);
    else this.enqueue(req, res, opening, headSize);
  }

  /** Node has stopped parsing this connection, and no longer passes on its events. */
  detach(): void {
    const { socket, stream } = this;
    this.input.stop();
    if (!stream) return;
    socket.on('drain', () => stream.socketDrained()).on('end', () => stream.isTunnel || socket.destroySoon());
  }

  /** The whole reply is with the socket, which must now get it out. */
  awaitFlush(): void {
    if (this.socket.writableLength > 0) this.closeIn(this.environment.config.clients.body_timeout);
  }

  finished(stream: Http1Stream): void {
    if (this.stream !== stream) return;
    this.stream = undefined;
    if (this.socket.destroyed) return;
    if (stream.req.complete) return this.awaitNext(stream);
    // The rest of a refused upload is read and dropped for a while; closing at once could wipe out the refusal.
    this.discarding = stream;
    this.closeIn(this.environment.config.clients.body_timeout);
    stream.req.resume().once('end', () => {
      this.discarding = undefined;
      if (!this.stream) guard(this, () => this.awaitNext(stream));
    });
    if (stream.headSize > ORDINARY_HEAD) this.weighUnparsedInput();
  }

  weighUnparsedInput(): void {
    const unparsed = this.input.unparsed(this.socket.bytesRead);
    const bytes = 2 * unparsed + (this.discarding?.headSize ?? 0);
    if (!this.holdLoose(bytes > 2 * ORDINARY_HEAD ? bytes : 0))
      this.drop('buffers_full', 'its unfinished requests take too much memory');
  }

  /** Answers something that never became a request, and closes. */
  refuse(code: ProblemCode, cause: string): void {
    if (!this.socket.writable) return;
    this.report(code, cause);
    const { status, headers, body } = localReplyTo({ code });
    forbidCaching(headers);
    headers.push('Content-Length', String(body.length), 'Connection', 'close');
    this.socket.end(serializeHead(status, STATUS_CODES[status] ?? '', headers) + body.toString('latin1'), 'latin1');
    // Long enough for the client to read it; closing at once, with input unread, would reset the connection.
    this.closeIn(SECOND);
  }

  /** Closes at once, where no answer can be given. */
  drop(code: ProblemCode, cause: string): void {
    if (!this.socket.destroyed) this.report(code, cause);
    this.socket.destroy();
  }

  report(code: ProblemCode, cause: string): void {
    this.environment.refused({ ip: this.peer.text, code, cause });
  }

  evict(): void {
    const cause = 'its address had the most connections when another needed one';
    if (this.stream) this.stream.evict(cause);
    else if (this.input.unparsed(this.socket.bytesRead) > 0) this.report('too_many_connections', cause);
    this.socket.destroy();
  }

  /** Its next reply says that it is the last. */
  windDown(): void {}

  closeSoon(): void {
    this.socket.destroySoon();
  }

  close(): void {
    const { stream } = this;
    if (stream) guard(stream, () => stream.reset());
    else this.socket.destroy();
  }

  /** A throw outside any request's context. A reply in progress cannot be followed by another, so it is cut. */
  crash(error: unknown): void {
    this.environment.reportCrash(error);
    if (this.stream) this.socket.destroy();
    else this.refuse('internal_error', messageOf(error));
  }

  closed(): void {
    this.deadline.cancel();
    this.environment.memory.requests.release(this.address, this.pipelinedBytes + this.looseBytes);
    this.pipelinedBytes = this.looseBytes = 0;
    this.environment.closed(this);
  }

  private start(req: Incoming, res: ServerResponse, opening: Opening, headSize: number): void {
    if (!this.socket.writable) return;
    this.deadline.suspend();
    try {
      this.environment.serve((this.stream = new Http1Stream(this, req, res, opening, headSize)));
    } catch (error) {
      this.stream = undefined;
      this.crash(error);
    }
  }

  private awaitNext(last: Http1Stream): void {
    if (!last.keepsAlive) this.closeSoon();
    this.closeIn(this.environment.config.keep_alive);
  }

  private enqueue(req: Incoming, res: ServerResponse, opening: Opening, headSize: number): void {
    const size = headSize + REQUEST_OVERHEAD;
    const { requests } = this.environment.memory;
    this.pipelinedBytes += size;
    if (!requests.hold(this.address, size))
      return this.drop('buffers_full', 'its pipelined requests take too much memory');
    if (++this.pipelined > MAX_PIPELINED)
      return this.drop('bad_request', `over ${MAX_PIPELINED} requests are pipelined`);
    if (this.pipelinedBytes > PIPELINE_ROOM) this.pauseReading();
    res.once('socket', () => {
      if (this.socket.destroyed) return;
      this.pipelinedBytes -= size;
      requests.release(this.address, size);
      if (--this.pipelined === 0) this.resumeReading();
      // Node is still finishing the response before this one.
      process.nextTick(() => this.start(req, res, opening, headSize));
    });
  }

  /** Returns false if it has grown past its bound. */
  private holdLoose(bytes: number): boolean {
    const growth = bytes - this.looseBytes;
    this.looseBytes = bytes;
    return growth === 0 || this.environment.memory.requests.hold(this.address, growth) || growth < 0;
  }

  /** node:http resumes the socket whenever a request is whole or a reply is out, so the pause has to be renewed. */
  private pauseReading(): void {
    if (!this.pauseAgain) this.socket.on('resume', (this.pauseAgain = () => this.socket.pause()));
    this.socket.pause();
  }

  private resumeReading(): void {
    if (!this.pauseAgain) return;
    this.socket.off('resume', this.pauseAgain).resume();
    this.pauseAgain = undefined;
  }

  private closeIn(delay: number): void {
    if (!this.socket.destroyed) this.deadline.set(this.environment.clock.now() + delay);
  }
}
