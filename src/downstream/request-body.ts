import { Readable } from 'node:stream';
import type { ProblemCode } from '../http/problems.js';
import type { BodySource } from '../upstream/upstream-options.js';
import { guard, type Guarded } from '../util/guard.js';
import type { Clock } from '../util/time/clock.js';
import { Deadline } from '../util/time/deadline.js';
import { KB, MB } from '../util/units.js';
import { sizeOfChunks, type Memory } from './buffers.js';
import type { BodySink, DownstreamBody } from './downstream.js';
import type { SpoolFile } from './spool.js';

/** A body known to be this small is always read whole: it then leaves in one write, and can be retried. */
const SMALL = 64 * KB;
/**
 * A disconnect is seen only after all earlier bytes have been read. This is more than the sockets' own buffers hold,
 * so a client whose whole body could still reach the upstream is seen to leave.
 */
const READ_AHEAD = 16 * MB;

export interface RequestBodyOptions {
  client: string;
  maxSize: number;
  /** Infinity for a body that may be silent for any time. */
  stallTimeout: number;
  /** The bound on the spool, or 0 if what does not fit in memory is to be streamed. */
  spoolSize: number;
  /** Whether it must be read whole, to find its length, or else be refused. */
  needsLength: boolean;
  memory: Memory;
  clock: Clock;
  owner: Guarded & { reject(code: ProblemCode): void };
}

/**
 * - `gathering`: the request waits for it.
 * - `spooling`: the same, and it has outgrown memory.
 * - `reading ahead`: the request has gone on to wait for its upstream, with more of the body to come.
 * - `held`: no more is read for now.
 * - `whole`: all of it is in memory.
 */
type State = 'gathering' | 'spooling' | 'reading ahead' | 'held' | 'whole' | 'streaming' | 'released';

/** A request's body: read into memory as far as the engine asks, then onto disk if it may, and streamed from there on. */
export class RequestBody implements BodySource, BodySink {
  isIncomplete = true;
  private state: State = 'gathering';
  /** What is in the file comes before the chunks. */
  private file: SpoolFile | undefined;
  private chunks: Buffer[] = [];
  private received = 0;
  /** What the chunks take of the memory for bodies, and of that for reading ahead. */
  private heldBytes = 0;
  private readAheadBytes = 0;
  private readonly wanted: number;
  private stream: Readable | undefined;
  /** What has been streamed, while that is little enough to keep for another try. */
  private streamed: Buffer[] | undefined = [];
  private stallTimer: Deadline | undefined;

  /** @param done is called when the whole body has been read, or more than `bytes` of it and no more can be kept */
  constructor(
    private readonly source: DownstreamBody,
    private readonly options: RequestBodyOptions,
    bytes: number,
    private readonly done: (isWhole: boolean) => void,
  ) {
    // An HTTP/2 stream's window bounds what can have arrived.
    const isSmall = source.length !== undefined && source.length <= SMALL;
    this.wanted = source.hasArrived ? Infinity : isSmall && options.stallTimeout < Infinity ? SMALL : bytes;
  }

  get isWhole(): boolean {
    return this.state === 'whole';
  }

  get isRepeatable(): boolean {
    return this.isWhole || (this.streamed !== undefined && !this.file);
  }

  get foundLength(): number | undefined {
    return this.isIncomplete || this.source.length !== undefined ? undefined : this.received;
  }

  get awaitsClient(): boolean {
    return this.state === 'streaming' && this.isIncomplete && !this.file?.size && this.stream?.readableLength === 0;
  }

  start(): void {
    this.source.start(this);
    if (this.wanted === 0) return this.stopGathering();
    // Most small bodies are already here with their head, and need no timer.
    if (this.wanted === Infinity) return;
    if (this.wanted === SMALL)
      setImmediate(() => guard(this.options.owner, () => this.state === 'gathering' && this.awaitClient()));
    else this.awaitClient();
  }

  /** The request waits no longer, so the upstream sets the pace from here. */
  stopReadingAhead(): void {
    if (this.state !== 'reading ahead') return;
    this.state = 'held';
    this.source.pause();
  }

  open(): Buffer | Readable {
    if (this.isWhole) return this.chunks[0] ?? Buffer.alloc(0);
    // In object mode, undici cannot put a length of its own on a body that came in chunks.
    const read = (): void => guard(this.options.owner, () => this.pull());
    if (this.stream && this.streamed) this.rewind(this.stream, this.streamed);
    return (this.stream ??= new Readable({ objectMode: true, highWaterMark: 1, read }).on('error', () => {}));
  }

  /** Frees what is held, and discards whatever the client has yet to send. */
  release(): void {
    if (this.state === 'released') return;
    this.state = 'released';
    this.stallTimer?.cancel();
    this.file?.close();
    this.freeChunks();
    this.source.resume();
  }

  data(chunk: Buffer): void {
    const { client, maxSize, memory, owner } = this.options;
    if (this.state === 'released') return;
    this.received += chunk.length;
    this.stallTimer?.suspend();
    if (this.received > maxSize) return owner.reject('body_too_large');
    if (this.state === 'streaming') return this.push(chunk) ? this.awaitClient() : this.source.pause();
    if (this.state === 'spooling' && this.file) return this.spool(this.file, [chunk]);

    const size = sizeOfChunks(chunk.length, 1);
    this.chunks.push(chunk);
    if (this.state !== 'gathering') {
      this.readAheadBytes += size;
      if (!memory.readAhead.hold(client, size) || this.readAheadBytes > READ_AHEAD) this.stopReadingAhead();
      return;
    }
    this.heldBytes += size;
    if (!memory.requests.hold(client, size)) owner.reject('buffers_full');
    else if (this.received > this.wanted) this.startSpooling();
    else if (!this.source.hasArrived) this.awaitClient();
  }

  ended(): void {
    this.isIncomplete = false;
    this.stallTimer?.cancel();
    if (this.state === 'streaming') this.stream?.push(null);
    if (this.state === 'spooling') {
      this.state = 'held';
      return this.done(true);
    }
    if (this.state !== 'gathering') return;
    if (this.chunks.length > 1) this.chunks = [Buffer.concat(this.chunks)];
    this.state = 'whole';
    this.done(true);
  }

  private startSpooling(): void {
    const { client, spoolSize, memory, owner } = this.options;
    const { chunks, source } = this;
    const written = (): void => guard(owner, () => this.state === 'spooling' && this.file && this.spool(this.file, []));
    this.file = memory.spool.open(client, spoolSize, source.length ?? this.received, written);
    if (!this.file) return this.stopGathering();
    this.state = 'spooling';
    this.freeChunks();
    this.spool(this.file, chunks);
  }

  private spool(file: SpoolFile, chunks: Buffer[]): void {
    for (const chunk of chunks) file.push(chunk);
    if (file.isBehind && !file.isFull) return this.source.pause();
    this.source.resume();
    if (file.isFull) this.stopGathering();
    else this.awaitClient();
  }

  private stopGathering(): void {
    if (this.options.needsLength) return this.options.owner.reject('length_required');
    this.state = 'reading ahead';
    this.done(false);
  }

  private pull(): void {
    if (this.state === 'released') return;
    if (this.file?.size) return this.pullFrom(this.file);
    this.file?.close();
    this.state = 'streaming';
    if (this.chunks.length > 0) {
      const gathered = Buffer.concat(this.chunks);
      this.freeChunks();
      this.push(gathered);
    } else if (this.isIncomplete) {
      this.source.resume();
      this.awaitClient();
    } else {
      this.stream?.push(null);
    }
  }

  private push(chunk: Buffer): boolean {
    // Each small chunk may pin a larger buffer, so their number is bounded too.
    if (this.received > SMALL || (this.streamed?.push(chunk) ?? 0) > 64) this.streamed = undefined;
    return this.stream?.push(chunk) ?? false;
  }

  private rewind(stream: Readable, streamed: Buffer[]): void {
    stream.destroy();
    this.source.pause();
    this.chunks.unshift(...streamed.splice(0));
    this.stream = undefined;
    this.state = 'held';
  }

  private pullFrom(file: SpoolFile): void {
    file
      .shift()
      .then((chunk) => this.state === 'released' || this.stream?.push(chunk))
      .catch((error) => this.options.owner.crash(error));
  }

  private awaitClient(): void {
    const { clock, stallTimeout, owner } = this.options;
    if (stallTimeout === Infinity) return;
    this.stallTimer ??= new Deadline(clock, () => guard(owner, () => owner.reject('request_timeout')));
    this.stallTimer.set(clock.now() + stallTimeout);
  }

  private freeChunks(): void {
    const { client, memory } = this.options;
    memory.requests.release(client, this.heldBytes);
    memory.readAhead.release(client, this.readAheadBytes);
    this.chunks = [];
    this.heldBytes = this.readAheadBytes = 0;
  }
}
