import { constants, createWriteStream, openSync, statSync, WriteStream } from 'node:fs';
import { Socket } from 'node:net';
import { Writable } from 'node:stream';
import { Failure, messageOf } from '../util/errors.js';
import { KB, MB, SECOND } from '../util/units.js';

const BATCH_TIME = 25;
const BATCH_SIZE = 32 * KB;
const MAX_BACKLOG = 8 * MB;

type StandardStream = typeof process.stdout | typeof process.stderr;

/**
 * Takes log lines without ever making the caller wait. They are written in batches; when the pipe or disk
 * does not keep up, they are dropped and counted.
 */
export class LogSink {
  private static readonly live = new Set<LogSink>();
  dropped = 0;
  private stream: Writable = new Writable().destroy();
  private batch = '';
  private lines = 0;
  private timer: NodeJS.Timeout | undefined;
  private openedAt = 0;

  /**
   * @param where a stream, or the path of a file to append to
   * @param mustOpen if false, a file that cannot be opened drops lines until it can
   * @throws Failure
   */
  constructor(
    private readonly where: StandardStream | string,
    mustOpen = true,
  ) {
    if (mustOpen) this.open();
    else this.tryReopen();
    LogSink.live.add(this);
  }

  /** Whether a thread of this process is waiting on a log's terminal or disk. */
  static get isAnyBlocked(): boolean {
    return [...LogSink.live].some(
      ({ stream }) => stream instanceof WriteStream && !stream.destroyed && stream.writableLength > 0,
    );
  }

  write(line: string): void {
    this.batch += line;
    this.lines++;
    if (this.batch.length >= BATCH_SIZE) this.flush();
    else this.timer ??= setTimeout(() => this.flush(), BATCH_TIME);
  }

  /** Opens the file anew, as log rotation needs. */
  reopen(): void {
    if (typeof this.where !== 'string') return;
    const former = this.stream;
    this.open();
    former.end();
  }

  /** Resolves when all is written, or after a second if it cannot be. */
  async close(): Promise<void> {
    this.flush();
    await new Promise((resolve) => {
      setTimeout(resolve, SECOND).unref();
      if (typeof this.where === 'string') this.stream.end(resolve);
      else this.stream.write('', resolve);
    });
    if (this.stream.writableLength === 0) LogSink.live.delete(this);
  }

  private open(): void {
    this.openedAt = performance.now();
    try {
      this.stream = typeof this.where === 'string' ? openFile(this.where) : withoutBlocking(this.where);
    } catch (error) {
      throw new Failure(`cannot open the access log: ${messageOf(error)}`);
    }
    // Each failed write is counted by its callback.
    this.stream.on('error', () => {});
  }

  private flush(): void {
    const { batch, lines } = this;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.batch = '';
    this.lines = 0;
    if (lines === 0) return;
    // A file stream is dead after one error, though the disk may have room again.
    if (this.stream.destroyed && performance.now() - this.openedAt > SECOND) this.tryReopen();
    if (this.stream.destroyed || this.stream.writableLength > MAX_BACKLOG) this.dropped += lines;
    else this.stream.write(Buffer.from(batch), (error) => error && (this.dropped += lines));
  }

  private tryReopen(): void {
    try {
      this.reopen();
    } catch {
      // The lines are counted as dropped, and it is tried again in a second.
    }
  }
}

/** Node writes to a terminal synchronously, so one that is paused would stop the gateway. A file stream does not. */
function withoutBlocking(stream: StandardStream): Writable {
  return stream.isTTY ? createWriteStream('', { fd: stream.fd, autoClose: false }) : stream;
}

/** A named pipe is opened for reading too, so that neither opening nor writing waits for its reader. */
function openFile(path: string): Writable {
  const { O_WRONLY, O_RDWR, O_APPEND, O_CREAT } = constants;
  const isPipe = statSync(path, { throwIfNoEntry: false })?.isFIFO();
  const fd = openSync(path, isPipe ? O_RDWR : O_WRONLY | O_APPEND | O_CREAT);
  return isPipe ? new Socket({ fd, readable: false }) : createWriteStream(path, { fd });
}
