import type { RawHeaders } from '../http/headers.js';
import { guard, type Guarded } from '../util/guard.js';
import type { Clock } from '../util/time/clock.js';
import { sizeOfChunks, type Memory } from './buffers.js';
import type { Downstream } from './downstream.js';
import { StallTimer } from './stall-timer.js';

export interface ReplyBufferOptions {
  client: string;
  /** How much of the reply it may hold. */
  room: number;
  stallTimeout: number;
  memory: Memory;
  clock: Clock;
  owner: Guarded & { resumeUpstream(): void; clientStalled(): void };
}

/** For a reply that its client has fallen behind: holds a bounded part of it, so that the upstream need not wait. */
export class ReplyBuffer {
  private readonly backlog: Buffer[] = [];
  private backlogBytes = 0;
  /** The size of the write that the client has yet to take; 0 if it can take more. */
  private blockedOn = 0;
  /** What the upstream is doing; or once it has sent everything, the trailers. */
  private upstream: 'sending' | 'paused' | 'finished' | RawHeaders = 'sending';
  private readonly stallTimer: StallTimer;

  /** @param blockedOn the size of the write that the client has not taken */
  constructor(
    private readonly downstream: Downstream,
    private readonly options: ReplyBufferOptions,
    blockedOn: number,
  ) {
    this.stallTimer = new StallTimer(options.clock, options.stallTimeout, () => this.cut());
    this.block(blockedOn);
  }

  /** Returns false when the upstream must pause. After the last chunk it never must: it would stop short of the end. */
  write(chunk: Buffer, isLast: boolean): boolean {
    const { client, room, memory } = this.options;
    if (this.blockedOn === 0) {
      this.send(chunk);
      return true;
    }
    this.backlog.push(chunk);
    this.backlogBytes += chunk.length;
    const hasMemory = memory.readAhead.hold(client, sizeOfChunks(chunk.length, 1));
    if ((hasMemory && this.backlogBytes <= room) || isLast) return true;
    this.upstream = 'paused';
    return false;
  }

  /** From now on a client that crawls is cut, as well as one that stalls. */
  demandSpeed(): void {
    this.stallTimer.demandSpeed();
  }

  end(trailers: RawHeaders): void {
    this.upstream = trailers;
    this.stallTimer.tolerateSlowness();
    if (this.backlog.length === 0) this.finish(trailers);
  }

  /** One chunk at a time, so that each drain is a sign of progress. */
  drained(): void {
    const { client, room, memory, owner } = this.options;
    this.stallTimer.moved(this.blockedOn);
    memory.stalledReplies.delete(this);
    this.blockedOn = 0;
    for (let chunk; this.blockedOn === 0 && (chunk = this.backlog.shift());) {
      this.backlogBytes -= chunk.length;
      memory.readAhead.release(client, sizeOfChunks(chunk.length, 1));
      this.send(chunk);
    }
    if (Array.isArray(this.upstream) && this.backlog.length === 0) return this.finish(this.upstream);
    if (this.upstream !== 'paused' || this.backlogBytes > room / 2) return;
    // While the memory for reading ahead is full, resume only once the backlog is empty.
    if (this.backlog.length > 0 && memory.readAhead.isFullFor(client)) return;
    this.upstream = 'sending';
    owner.resumeUpstream();
  }

  cut(): void {
    const { owner } = this.options;
    guard(owner, () => owner.clientStalled());
  }

  release(): void {
    const { client, memory } = this.options;
    this.stallTimer.stop();
    memory.stalledReplies.delete(this);
    memory.readAhead.release(client, sizeOfChunks(this.backlogBytes, this.backlog.length));
    this.backlog.length = this.backlogBytes = 0;
    this.upstream = 'finished';
  }

  private send(chunk: Buffer): void {
    if (!this.downstream.write(chunk)) this.block(chunk.length);
  }

  private block(bytes: number): void {
    this.blockedOn = bytes;
    this.stallTimer.wait();
    this.options.memory.stalledReplies.add(this);
  }

  private finish(trailers: RawHeaders): void {
    this.upstream = 'finished';
    this.downstream.end(trailers);
  }
}
