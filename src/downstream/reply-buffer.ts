import type { RawHeaders } from '../http/headers.js';
import { guard, type Guarded } from '../util/guard.js';
import type { Clock } from '../util/time/clock.js';
import { Deadline } from '../util/time/deadline.js';
import { sizeOfChunks, type Memory } from './buffers.js';
import type { Downstream } from './downstream.js';
import type { SpoolFile } from './spool.js';

export interface ReplyBufferOptions {
  client: string;
  /** How much of the reply it may hold in memory, and the bound on the spool, which may be 0. */
  room: number;
  spoolSize: number;
  stallTimeout: number;
  memory: Memory;
  clock: Clock;
  owner: Guarded & { resumeUpstream(): void; clientStalled(): void };
}

/** For a reply that its client has fallen behind: holds a bounded part of it, so that the upstream need not wait. */
export class ReplyBuffer {
  private readonly backlog: Buffer[] = [];
  private backlogBytes = 0;
  /** What is in the file comes after the backlog. */
  private file: SpoolFile | undefined;
  private isReadingFile = false;
  /** Whether the client has yet to take the last write. */
  private isBlocked = false;
  /** What the upstream is doing; or once it has sent everything, the trailers. */
  private upstream: 'sending' | 'paused' | 'finished' | RawHeaders = 'sending';
  private readonly stallTimer: Deadline;
  /** The downstream's `progress`, if it has been read since the last drain. */
  private lastSeen: { progress: number | undefined } | undefined;

  constructor(
    private readonly downstream: Downstream,
    private readonly options: ReplyBufferOptions,
  ) {
    this.stallTimer = new Deadline(
      options.clock,
      () => void this.checkProgress().catch((error) => options.owner.crash(error)),
    );
    this.block();
  }

  /** Whether it is the client, rather than the disk, that a paused upstream waits for. */
  get isFull(): boolean {
    return this.file?.isFull ?? true;
  }

  /** Returns false when the upstream must pause. After the last chunk it never must: it would stop short of the end. */
  write(chunk: Buffer, isLast: boolean): boolean {
    const { client, spoolSize, memory, owner } = this.options;
    if (this.file?.size || (this.file && this.isBlocked && !this.file.isFull)) this.file.push(chunk);
    else if (this.isBlocked) this.hold(chunk);
    else this.send(chunk);
    if (!this.file && !isLast && !this.hasRoom(1))
      this.file = memory.spool.open(client, spoolSize, chunk.length, () => guard(owner, () => this.resumeIfRoom()));
    if (isLast || this.hasRoom(1)) return true;
    this.upstream = 'paused';
    return false;
  }

  end(trailers: RawHeaders): void {
    this.upstream = trailers;
    if (this.isEmpty) this.finish(trailers);
  }

  drained(): void {
    this.stallTimer.suspend();
    this.options.memory.stalledReplies.delete(this);
    this.isBlocked = false;
    this.sendBacklog();
  }

  cut(): void {
    const { owner } = this.options;
    guard(owner, () => owner.clientStalled());
  }

  release(): void {
    const { client, memory } = this.options;
    this.stallTimer.cancel();
    this.isBlocked = false;
    this.file?.close();
    memory.stalledReplies.delete(this);
    memory.readAhead.release(client, sizeOfChunks(this.backlogBytes, this.backlog.length));
    this.backlog.length = this.backlogBytes = 0;
    this.upstream = 'finished';
  }

  private get isEmpty(): boolean {
    return this.backlog.length === 0 && !this.file?.size && !this.isReadingFile;
  }

  /** @param part of the room in memory that may be in use */
  private hasRoom(part: number): boolean {
    const { client, room, memory } = this.options;
    const { file } = this;
    if (file && !file.isFull) return !file.isBehind;
    return this.isEmpty || (!file?.size && this.backlogBytes <= room * part && !memory.readAhead.isFullFor(client));
  }

  private hold(chunk: Buffer): void {
    const { client, memory } = this.options;
    this.backlog.push(chunk);
    this.backlogBytes += chunk.length;
    memory.readAhead.hold(client, sizeOfChunks(chunk.length, 1));
  }

  /** One chunk at a time, so that each drain is a sign of progress. */
  private sendBacklog(): void {
    const { client, memory } = this.options;
    for (let chunk; !this.isBlocked && (chunk = this.backlog.shift());) {
      this.backlogBytes -= chunk.length;
      memory.readAhead.release(client, sizeOfChunks(chunk.length, 1));
      this.send(chunk);
    }
    if (this.file?.size && this.backlog.length === 0 && !this.isReadingFile) this.readFrom(this.file);
    if (Array.isArray(this.upstream) && this.isEmpty) this.finish(this.upstream);
    else this.resumeIfRoom();
  }

  private readFrom(file: SpoolFile): void {
    this.isReadingFile = true;
    file
      .shift()
      .then((chunk) => {
        this.isReadingFile = false;
        if (this.upstream === 'finished') return;
        this.hold(chunk);
        this.sendBacklog();
      })
      .catch((error) => this.options.owner.crash(error));
  }

  private resumeIfRoom(): void {
    if (this.upstream !== 'paused' || !this.hasRoom(1 / 2)) return;
    this.upstream = 'sending';
    this.options.owner.resumeUpstream();
  }

  private send(chunk: Buffer): void {
    if (!this.downstream.write(chunk)) this.block();
  }

  private block(): void {
    this.isBlocked = true;
    this.lastSeen = undefined;
    this.stallTimer.set(this.options.clock.now() + this.options.stallTimeout / 4);
    this.options.memory.stalledReplies.add(this);
  }

  /** The first look only takes a figure. The client is cut if that is still the same a whole timeout later. */
  private async checkProgress(): Promise<void> {
    const { lastSeen, stallTimer, options } = this;
    const progress = await this.downstream.progress();
    if (!this.isBlocked || stallTimer.time < Infinity) return;
    if (lastSeen && progress === lastSeen.progress) return this.cut();
    this.lastSeen = { progress };
    stallTimer.set(options.clock.now() + options.stallTimeout);
  }

  private finish(trailers: RawHeaders): void {
    this.upstream = 'finished';
    this.downstream.end(trailers);
  }
}
