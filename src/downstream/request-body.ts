import { Readable } from 'node:stream';
import type { ProblemCode } from '../http/problems.js';
import type { BodySource } from '../upstream/upstream-options.js';
import { guard, type Guarded } from '../util/guard.js';
import type { Clock } from '../util/time/clock.js';
import { KB, MB } from '../util/units.js';
import { sizeOfChunks, type Memory } from './buffers.js';
import type { BodySink, DownstreamBody } from './downstream.js';
import { StallTimer } from './stall-timer.js';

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
  stallTimeout: number;
  /** Whether streaming it holds a slot, so that it must not crawl. */
  holdsSlot: boolean;
  memory: Memory;
  clock: Clock;
  owner: Guarded & { reject(code: ProblemCode): void };
}

/**
 * - `gathering`: the request waits for it.
 * - `reading ahead`: the request has gone on to wait for its upstream, with more of the body to come.
 * - `held`: no more is read for now.
 * - `whole`: all of it is in memory.
 */
type State = 'gathering' | 'reading ahead' | 'held' | 'whole' | 'streaming' | 'released';

/** A request's body: read into memory as far as the engine asks, and streamed from there on. */
export class RequestBody implements BodySource, BodySink {
  isIncomplete = true;
  private state: State = 'gathering';
  private chunks: Buffer[] = [];
  private received = 0;
  /** What the chunks take of the memory for bodies, and of that for reading ahead. */
  private heldBytes = 0;
  private readAheadBytes = 0;
  private readonly wanted: number;
  private stream: Readable | undefined;
  private stallTimer: StallTimer | undefined;

  /** @param done is called when the whole body is in memory, or more than `bytes` of it is */
  constructor(
    private readonly source: DownstreamBody,
    private readonly options: RequestBodyOptions,
    bytes: number,
    private readonly done: (isWhole: boolean) => void,
  ) {
    this.wanted = source.length !== undefined && source.length <= SMALL ? SMALL : bytes;
  }

  get isWhole(): boolean {
    return this.state === 'whole';
  }

  get awaitsClient(): boolean {
    return this.state === 'streaming' && this.isIncomplete && this.stream?.readableLength === 0;
  }

  start(): void {
    this.source.start(this);
    if (this.wanted === 0) return this.stopGathering();
    // Most small bodies are already here with their head, and need no timer.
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
    const [whole] = this.chunks;
    if (this.isWhole) return whole && this.source.length !== undefined ? whole : Readable.from(this.chunks);
    // In object mode, undici cannot put a length of its own on a body that came in chunks.
    const read = (): void => guard(this.options.owner, () => this.pull());
    return (this.stream ??= new Readable({ objectMode: true, highWaterMark: 1, read }).on('error', () => {}));
  }

  /** Frees what is held, and discards whatever the client has yet to send. */
  release(): void {
    if (this.state === 'released') return;
    this.state = 'released';
    this.stallTimer?.stop();
    this.freeChunks();
    this.source.resume();
  }

  data(chunk: Buffer): void {
    const { client, maxSize, memory, owner } = this.options;
    if (this.state === 'released') return;
    this.received += chunk.length;
    this.stallTimer?.moved(chunk.length);
    if (this.received > maxSize) return owner.reject('body_too_large');
    if (this.state === 'streaming') return this.stream?.push(chunk) ? this.awaitClient() : this.source.pause();

    const size = sizeOfChunks(chunk.length, 1);
    this.chunks.push(chunk);
    if (this.state !== 'gathering') {
      this.readAheadBytes += size;
      if (!memory.readAhead.hold(client, size) || this.readAheadBytes > READ_AHEAD) this.stopReadingAhead();
      return;
    }
    this.heldBytes += size;
    if (!memory.requests.hold(client, size)) owner.reject('buffers_full');
    else if (this.received <= this.wanted) this.stallTimer?.wait();
    else this.stopGathering();
  }

  ended(): void {
    this.isIncomplete = false;
    this.stallTimer?.stop();
    if (this.state === 'streaming') this.stream?.push(null);
    if (this.state !== 'gathering') return;
    if (this.chunks.length > 1) this.chunks = [Buffer.concat(this.chunks)];
    this.state = 'whole';
    this.done(true);
  }

  private stopGathering(): void {
    this.state = 'reading ahead';
    this.done(false);
  }

  private pull(): void {
    if (this.state === 'released') return;
    this.state = 'streaming';
    if (this.chunks.length > 0) {
      const gathered = Buffer.concat(this.chunks);
      this.freeChunks();
      this.stream?.push(gathered);
    } else if (this.isIncomplete) {
      this.source.resume();
      this.awaitClient();
    } else {
      this.stream?.push(null);
    }
  }

  private awaitClient(): void {
    const { clock, stallTimeout, holdsSlot, owner } = this.options;
    this.stallTimer ??= new StallTimer(clock, stallTimeout, () => guard(owner, () => owner.reject('request_timeout')));
    if (this.state === 'streaming' && holdsSlot) this.stallTimer.demandSpeed();
    this.stallTimer.wait();
  }

  private freeChunks(): void {
    const { client, memory } = this.options;
    memory.requests.release(client, this.heldBytes);
    memory.readAhead.release(client, this.readAheadBytes);
    this.chunks = [];
    this.heldBytes = this.readAheadBytes = 0;
  }
}
