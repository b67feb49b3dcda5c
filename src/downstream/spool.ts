import { randomUUID } from 'node:crypto';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import type { Clock } from '../util/time/clock.js';
import { KB, MINUTE } from '../util/units.js';

/** How much is read from a file at a time, and how much may wait to be written to it. */
const BLOCK = 64 * KB;
const MOST_UNWRITTEN = 256 * KB;

/** The disk space that one process's large bodies take. A client may hold as much as is still free, so half at most. */
export class Spool {
  used = 0;
  private files = 0;
  private readonly byClient = new Map<string, number>();
  private warnedAt = -Infinity;

  constructor(
    private readonly mostFiles: number,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {}

  /**
   * Undefined if there is no room for `bytes`.
   * @param onWritten is called after each write, so that a source that was paused for the disk can resume
   */
  open(client: string, capacity: number, bytes: number, onWritten: () => void): SpoolFile | undefined {
    if (this.files >= this.mostFiles || !this.fits(client, capacity, bytes)) return undefined;
    this.files++;
    return new SpoolFile(this, client, capacity, onWritten);
  }

  fits(client: string, capacity: number, bytes: number): boolean {
    return (this.byClient.get(client) ?? 0) + 2 * bytes <= capacity - this.used;
  }

  count(client: string, bytes: number): void {
    const held = (this.byClient.get(client) ?? 0) + bytes;
    this.used += bytes;
    if (held > 0) this.byClient.set(client, held);
    else this.byClient.delete(client);
  }

  closed(): void {
    this.files--;
  }

  failed(error: unknown): void {
    if (this.clock.now() - this.warnedAt < MINUTE) return;
    this.warnedAt = this.clock.now();
    this.log.warn({}, `Large bodies cannot be kept in ${tmpdir()}, so they hold their slots: ${messageOf(error)}`);
  }
}

/** A queue of bytes in a private file that has no name. What cannot be written stays in memory, so none are lost. */
export class SpoolFile {
  /** Bytes that have been pushed and not yet shifted. */
  size = 0;
  private state: 'open' | 'failed' | 'closed' = 'open';
  private handle: FileHandle | undefined;
  private unwritten: Buffer[] = [];
  private readAt = 0;
  private writeAt = 0;
  /** The most that it has held, which is what the file takes. */
  private counted = 0;
  /** Each operation on the file waits for the one before. */
  private last: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly spool: Spool,
    private readonly client: string,
    private readonly capacity: number,
    private readonly onWritten: () => void,
  ) {}

  /** Whether it should be given nothing more until it has been emptied, or others have. */
  get isFull(): boolean {
    const growth = this.readAt + this.size + BLOCK - this.counted;
    return this.state !== 'open' || (growth > 0 && !this.spool.fits(this.client, this.capacity, growth));
  }

  /** Whether it should be given nothing more until `onWritten`. */
  get isBehind(): boolean {
    return this.size - (this.writeAt - this.readAt) > MOST_UNWRITTEN;
  }

  push(chunk: Buffer): void {
    this.size += chunk.length;
    const growth = Math.max(0, this.readAt + this.size - this.counted);
    this.counted += growth;
    this.spool.count(this.client, growth);
    if (this.unwritten.push(chunk) === 1) void this.inTurn(() => this.write());
  }

  /** The next bytes. Call it only while `size` is above 0, and one at a time. */
  shift(): Promise<Buffer> {
    return this.inTurn(async () => {
      const chunk = this.readAt < this.writeAt ? await this.read() : (this.unwritten.shift() ?? Buffer.alloc(0));
      this.size -= chunk.length;
      if (this.readAt === this.writeAt) this.readAt = this.writeAt = 0;
      return chunk;
    });
  }

  close(): void {
    if (this.state === 'closed') return;
    this.state = 'closed';
    this.unwritten = [];
    void this.inTurn(async () => {
      await this.handle?.close().catch(() => {});
      this.spool.count(this.client, -this.counted);
      this.spool.closed();
    });
  }

  private inTurn<Result>(operation: () => Promise<Result>): Promise<Result> {
    const result = this.last.then(operation);
    this.last = result.catch(() => {});
    return result;
  }

  private async write(): Promise<void> {
    if (this.state !== 'open' || this.unwritten.length === 0) return;
    const chunks = this.unwritten.splice(0);
    const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
    try {
      this.handle ??= await openUnnamed();
      const { bytesWritten } = await this.handle.writev(chunks, this.writeAt);
      if (bytesWritten < length) throw new Error('the disk is full');
      this.writeAt += length;
    } catch (error) {
      this.unwritten.unshift(...chunks);
      if (this.state === 'open') this.state = 'failed';
      this.spool.failed(error);
    }
    this.onWritten();
  }

  private async read(): Promise<Buffer> {
    const chunk = Buffer.allocUnsafeSlow(Math.min(BLOCK, this.writeAt - this.readAt));
    const { bytesRead } = await this.handle!.read(chunk, 0, chunk.length, this.readAt);
    if (bytesRead < chunk.length) throw new Error('a spooled body could not be read back');
    this.readAt += bytesRead;
    return chunk;
  }
}

async function openUnnamed(): Promise<FileHandle> {
  const path = join(tmpdir(), `weir-${randomUUID()}`);
  const handle = await open(path, 'wx+', 0o600);
  await unlink(path).catch((error: Error) => handle.close().then(() => Promise.reject(error)));
  return handle;
}
