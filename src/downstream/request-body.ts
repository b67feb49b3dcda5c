import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import type { ProblemCode } from '../http/problems.js';
import { KB } from '../util/units.js';
import type { RequestContext } from '../engine/request-context.js';
import type { BodySource } from '../upstream/upstream-request.js';
import { sizeOfChunks } from './buffers.js';
import { StallTimer } from './stall-timer.js';
import type { Services } from '../proxy/services.js';

/** A body known to be this small is always read whole: it then leaves in one write, and can be retried. */
const SMALL = 64 * KB;

/** A request's body: read into memory as far as the engine asks, and streamed from there on. */
export class RequestBody implements BodySource {
  isWhole = false;
  private chunks: Buffer[] = [];
  private heldBytes = 0;
  private heldChunks = 0;
  private received = 0;
  private wanted = 0;
  private state: 'unread' | 'gathering' | 'gathered' | 'streaming' | 'released' = 'unread';
  private hasEnded = false;
  private stream: Readable | undefined;
  private stallTimer: StallTimer | undefined;
  private readonly client: string;

  /** @param length undefined if it comes in chunks */
  constructor(
    private readonly req: IncomingMessage,
    private readonly length: number | undefined,
    private readonly context: RequestContext,
    private readonly services: Services,
    private readonly onProblem: (code: ProblemCode) => void,
  ) {
    this.client = context.client;
  }

  get awaitsClient(): boolean {
    return this.state === 'streaming' && !this.hasEnded && !this.req.isPaused();
  }

  get isIncomplete(): boolean {
    return !this.hasEnded;
  }

  /** Returns true if nothing need be read first; otherwise tells the passage when enough has been. */
  gather(bytes: number): boolean {
    this.wanted = this.length !== undefined && this.length <= SMALL ? SMALL : bytes;
    if (this.wanted === 0 && !this.context.gate) return true;
    this.state = 'gathering';
    this.listen();
    // Most small bodies are already here with their head, and need no timer.
    if (this.wanted === SMALL) setImmediate(() => this.state === 'gathering' && this.awaitClient());
    else this.awaitClient();
    return false;
  }

  open(): Buffer | Readable {
    if (this.isWhole) return this.length === undefined ? Readable.from(this.chunks) : this.chunks[0]!;
    // In object mode, undici cannot put a length of its own on a body that came in chunks.
    return (this.stream ??= new Readable({ objectMode: true, highWaterMark: 1, read: () => this.pull() }).on(
      'error',
      () => {},
    ));
  }

  /** Frees what is held, and discards whatever the client has yet to send. */
  release(): void {
    if (this.state === 'released') return;
    this.state = 'released';
    this.stallTimer?.stop();
    this.freeChunks();
    this.req.resume();
  }

  private listen(): void {
    this.req.on('data', (chunk: Buffer) => this.receive(chunk)).on('end', () => this.end());
  }

  private receive(chunk: Buffer): void {
    if (this.state === 'released') return;
    this.received += chunk.length;
    this.stallTimer?.moved(chunk.length);
    if (this.received > this.context.route!.max_body) return this.onProblem('body_too_large');
    if (this.state === 'streaming') return this.stream!.push(chunk) ? this.awaitClient() : void this.req.pause();

    this.chunks.push(chunk);
    this.heldBytes += chunk.length;
    this.heldChunks++;
    if (!this.services.buffers.hold(this.client, sizeOfChunks(chunk.length, 1))) return this.onProblem('buffers_full');
    if (this.received <= this.wanted) return this.stallTimer?.wait();
    this.req.pause();
    this.state = 'gathered';
    this.context.bodyGathered(false);
  }

  private end(): void {
    this.hasEnded = true;
    this.stallTimer?.stop();
    if (this.state === 'streaming') this.stream!.push(null);
    if (this.state !== 'gathering') return;
    if (this.chunks.length > 1) this.chunks = [Buffer.concat(this.chunks)];
    this.isWhole = true;
    this.state = 'gathered';
    this.context.bodyGathered(true);
  }

  private pull(): void {
    if (this.state === 'released') return;
    if (this.state === 'unread') this.listen();
    this.state = 'streaming';
    if (this.chunks.length > 0) {
      this.stream!.push(Buffer.concat(this.chunks));
      return this.freeChunks();
    }
    if (this.hasEnded) return void this.stream!.push(null);
    this.req.resume();
    this.awaitClient();
  }

  private awaitClient(): void {
    const { compiled, route } = this.context;
    const giveUp = (): void => this.onProblem('request_timeout');
    this.stallTimer ??= new StallTimer(this.services.clock, compiled.config.clients.body_timeout, giveUp);
    if (this.state === 'streaming' && route!.upstream.protect?.concurrency) this.stallTimer.demandSpeed();
    this.stallTimer.wait();
  }

  private freeChunks(): void {
    this.services.buffers.release(this.client, sizeOfChunks(this.heldBytes, this.heldChunks));
    this.chunks = [];
    this.heldBytes = this.heldChunks = 0;
  }
}
