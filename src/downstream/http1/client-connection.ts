import { STATUS_CODES, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Deadline } from '../../util/time/deadline.js';
import type { ProblemCode } from '../../http/problems.js';
import { KB, SECOND } from '../../util/units.js';
import { localReplyTo } from '../../engine/local-reply.js';
import { forbidCaching } from '../../engine/filters/caching.js';
import { IpAddress } from '../../http/address.js';
import { BoundConnections } from '../../upstream/targets/bound-connections.js';
import { ORDINARY_HEAD, sizeOfHead } from '../buffers.js';
import type { Exchange } from '../../proxy/exchange.js';
import type { Incoming } from './incoming.js';
import type { Services } from '../../proxy/services.js';

const MAX_PIPELINED = 1000;
/** Node's objects for one request and its response. */
const REQUEST_OVERHEAD = 2 * KB;
/** Reading pauses once pipelined requests take this much. Until then, a client that leaves is noticed. */
const PIPELINE_ROOM = 32 * KB;

/** One client's connection: who is at the other end, what it is doing, and how much time and memory it may take. */
export class ClientConnection {
  readonly peer: IpAddress;
  /** The peer, as it is counted. */
  readonly address: string;
  readonly bound = new BoundConnections();
  exchange: Exchange | undefined;
  /** Whether a Reparser has taken over its input. */
  isReparsed = false;
  /** Requests that were sent before the reply to an earlier one, and the memory that they take. */
  private pipelined = 0;
  private pipelinedBytes = 0;
  private partialHeadBytes = 0;
  /** How much of its input belongs to whole heads and their bodies; Infinity within a body of unknown length. */
  private parsedBytes = 0;
  private pauseAgain: (() => void) | undefined;
  private readonly deadline: Deadline;

  /** @param socket with TLS, it is replaced once the handshake is done */
  constructor(
    public socket: Socket,
    readonly scheme: 'http' | 'https',
    private readonly services: Services,
  ) {
    this.peer = IpAddress.parse(socket.remoteAddress ?? '') ?? IpAddress.UNKNOWN;
    this.address = this.peer.key(services.engine.compiled.config.ipv6_prefix);
    this.deadline = new Deadline(services.clock, () => this.socket.destroy());
  }

  /** How much has come of a head that is not whole yet. */
  get unparsedBytes(): number {
    return this.socket.bytesRead - this.parsedBytes;
  }

  /** Takes note of a whole head, and returns the memory that it takes. */
  received(req: Incoming): number {
    const { headBytes, bodyLength = Infinity } = req;
    this.parsedBytes += headBytes + bodyLength;
    if (bodyLength === Infinity) req.once('end', () => (this.parsedBytes = this.socket.bytesRead));
    if (this.partialHeadBytes > 0) this.holdPartialHead(0);
    return sizeOfHead(headBytes, req.rawHeaders);
  }

  /** What follows on the socket is not HTTP, or is no longer read as such. */
  stopParsing(): void {
    this.parsedBytes = Infinity;
  }

  /** Pipelined requests start one at a time, or one connection could occupy any number of the upstream's. */
  enqueue(res: ServerResponse, headSize: number, start: () => void): void {
    const { buffers } = this.services;
    const size = headSize + REQUEST_OVERHEAD;
    this.pipelinedBytes += size;
    if (!buffers.hold(this.address, size))
      return this.drop('buffers_full', 'its pipelined requests take too much memory');
    if (++this.pipelined > MAX_PIPELINED)
      return this.drop('bad_request', `over ${MAX_PIPELINED} requests are pipelined`);
    if (this.pipelinedBytes > PIPELINE_ROOM) this.pauseReading();
    res.once('socket', () => {
      if (this.socket.destroyed) return;
      this.pipelinedBytes -= size;
      buffers.release(this.address, size);
      if (--this.pipelined === 0) this.resumeReading();
      process.nextTick(start);
    });
  }

  /** Node keeps a head that is still arriving out of sight, so it is counted by how much has been read. */
  weighPartialHead(): void {
    const bytes = this.unparsedBytes;
    if (!this.holdPartialHead(bytes > ORDINARY_HEAD ? 2 * bytes : 0)) {
      this.drop('buffers_full', 'its unfinished request heads take too much memory');
    }
  }

  begin(exchange: Exchange): void {
    this.exchange = exchange;
    this.deadline.suspend();
  }

  /** The whole reply is with the socket, which must now get it out. */
  awaitFlush(): void {
    if (this.socket.writableLength > 0) this.closeIn(this.services.engine.compiled.config.clients.body_timeout);
  }

  end(exchange: Exchange, req: Incoming, now: number): void {
    if (this.exchange !== exchange) return;
    this.exchange = undefined;
    if (this.socket.destroyed) return;
    const { keep_alive, clients } = this.services.engine.compiled.config;
    if (req.complete) return this.services.isClosing ? this.socket.destroySoon() : this.deadline.set(now + keep_alive);
    // The rest of a refused upload is read and dropped for a while; closing at once could wipe out the refusal.
    this.closeIn(clients.body_timeout);
    req.once('end', () => {
      if (this.socket.writableEnded) this.socket.destroySoon();
      else if (!this.exchange) this.closeIn(keep_alive);
    });
  }

  /** Answers something that never became a request, and closes. */
  refuse(code: ProblemCode, cause: string): void {
    const { socket } = this;
    if (!socket.writable) return;
    this.report(code, cause);
    const { status, headers, body } = localReplyTo({ code, retryIn: code === 'too_many_connections' ? 0 : undefined });
    forbidCaching(headers);
    headers.push('Content-Length', String(body.length), 'Connection', 'close');
    const lines = headers.map((text, i) => (i % 2 === 0 ? `${text}: ` : `${text}\r\n`)).join('');
    socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines}\r\n${body}`);
    // Long enough for the client to read it; closing at once, with input unread, would reset the connection.
    this.closeIn(SECOND);
  }

  /** Closes at once, where no answer can be given. */
  drop(code: ProblemCode, cause: string): void {
    if (!this.socket.destroyed) this.report(code, cause);
    this.socket.destroy();
  }

  /** Closes to make room for another address. */
  evict(): void {
    const cause = 'its address had the most connections when another needed one';
    if (this.exchange) this.exchange.evict(cause);
    else if (this.unparsedBytes > 0) this.drop('too_many_connections', cause);
    else this.socket.destroy();
  }

  report(code: ProblemCode, cause: string): void {
    this.services.refused({ ip: this.peer.text, code, cause });
  }

  closed(): void {
    this.deadline.cancel();
    this.bound.close();
    this.services.buffers.release(this.address, this.pipelinedBytes + this.partialHeadBytes);
    this.pipelinedBytes = this.partialHeadBytes = 0;
  }

  private holdPartialHead(bytes: number): boolean {
    const growth = bytes - this.partialHeadBytes;
    this.partialHeadBytes = bytes;
    return growth === 0 || this.services.buffers.hold(this.address, growth) || growth < 0;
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
    if (!this.socket.destroyed) this.deadline.set(this.services.clock.now() + delay);
  }
}
