import type { ServerResponse } from 'node:http';
import type { RawHeaders } from '../http/headers.js';
import { KB } from '../util/units.js';
import type { RequestContext } from '../engine/request-context.js';
import { sizeOfChunks } from './buffers.js';
import { StallTimer } from './stall-timer.js';
import type { Services } from '../proxy/services.js';

/** With no slot to free, only enough is read ahead to keep the client's socket busy. */
const READ_AHEAD = 128 * KB;

export interface ReplyBufferHooks {
  resumeUpstream(): void;
  clientStalled(): void;
}

/** Writes a reply's body at the client's speed, holding a bounded part of it so that the upstream need not wait. */
export class ReplyBuffer {
  private readonly backlog: Buffer[] = [];
  private backlogBytes = 0;
  /** The size of the write that the client has yet to take, if the socket is full. */
  private blockedOn = 0;
  private isUpstreamPaused = false;
  private trailers: RawHeaders | undefined;
  private readonly stallTimer: StallTimer;
  private readonly room: number;
  private readonly client: string;

  constructor(
    private readonly res: ServerResponse,
    private readonly context: RequestContext,
    private readonly services: Services,
    private readonly hooks: ReplyBufferHooks,
  ) {
    const protect = context.route?.upstream.protect;
    this.room = protect?.concurrency ? protect.body_buffer : READ_AHEAD;
    this.client = context.client;
    this.stallTimer = new StallTimer(services.clock, context.compiled.config.clients.body_timeout, () =>
      hooks.clientStalled(),
    );
    res.on('drain', () => this.drain());
  }

  /** Returns false when the upstream must pause. After the last chunk it never must: it would stop short of the end. */
  write(chunk: Buffer, isLast: boolean): boolean {
    if (this.blockedOn === 0) {
      this.send(chunk);
      return true;
    }
    this.backlog.push(chunk);
    this.backlogBytes += chunk.length;
    const hasMemory = this.services.readAhead.hold(this.client, sizeOfChunks(chunk.length, 1));
    if ((hasMemory && this.backlogBytes <= this.room) || isLast) return true;
    this.isUpstreamPaused = true;
    const { gate, ticket, route } = this.context;
    if (ticket?.state === 'holding' && route!.upstream.protect?.concurrency) {
      this.stallTimer.demandSpeed();
      gate!.beginDownload(ticket);
    }
    return false;
  }

  end(trailers: RawHeaders): void {
    this.trailers = trailers;
    this.stallTimer.tolerateSlowness();
    if (this.backlog.length === 0) this.finish(trailers);
  }

  cut(): void {
    this.hooks.clientStalled();
  }

  release(): void {
    this.stallTimer.stop();
    this.services.stalledReplies.delete(this);
    this.services.readAhead.release(this.client, sizeOfChunks(this.backlogBytes, this.backlog.length));
    this.backlog.length = this.backlogBytes = 0;
    this.trailers = undefined;
  }

  private send(chunk: Buffer): void {
    if (this.res.write(chunk)) return;
    this.blockedOn = chunk.length;
    this.services.stalledReplies.add(this);
    this.stallTimer.wait();
  }

  /** One chunk at a time, so that each drain is a sign of progress. */
  private drain(): void {
    this.stallTimer.moved(this.blockedOn);
    this.services.stalledReplies.delete(this);
    this.blockedOn = 0;
    while (this.blockedOn === 0 && this.backlog.length > 0) {
      const chunk = this.backlog.shift()!;
      this.backlogBytes -= chunk.length;
      this.services.readAhead.release(this.client, sizeOfChunks(chunk.length, 1));
      this.send(chunk);
    }
    if (this.trailers) {
      if (this.backlog.length === 0) this.finish(this.trailers);
    } else if (this.isUpstreamPaused && this.backlogBytes <= this.room / 2) {
      // Past the process's bound, each write pauses again, so it must not be resumed with a backlog left.
      if (this.backlog.length > 0 && this.services.readAhead.isFullFor(this.client)) return;
      this.isUpstreamPaused = false;
      this.hooks.resumeUpstream();
    }
  }

  private finish(trailers: RawHeaders): void {
    this.trailers = undefined;
    const pairs: [string, string][] = [];
    for (let i = 0; i < trailers.length; i += 2) pairs.push([trailers[i]!, trailers[i + 1]!]);
    try {
      this.res.addTrailers(pairs);
    } catch {
      // A trailer that Node will not write is no reason to spoil the body before it.
    }
    this.res.end();
    this.stallTimer.wait();
  }
}
