import type { ClientHttp2Session, Settings } from 'node:http2';
import type { Socket } from 'node:net';
import type { Clock, Timer } from '../../util/time/clock.js';
import { Deadline } from '../../util/time/deadline.js';
import { KB, MB, SECOND } from '../../util/units.js';
import { MAX_REPLY_HEAD } from './connection.js';

/** With more than this, a lost packet would hold up too many requests. */
const MOST_STREAMS = 250;
/** Stream ids run out at twice this many. */
const MOST_IN_ALL = 2 ** 29;
/** nghttp2 drops a connection, with all its streams, after 1,000 resets. Each open stream may yet add one. */
const MOST_RESETS = 900 - MOST_STREAMS;
const WINDOW = { stream: 256 * KB, connection: 16 * MB };
/** In MB, for what its streams have on the way out. */
const MEMORY = 128;
const IDLE_TIME = 30 * SECOND;
const PING_TIMEOUT = 5 * SECOND;

/** One HTTP/2 connection to a target, and how many more streams it will take. */
export class Http2Session {
  readonly client: ClientHttp2Session;
  /** The target has not acted on any stream after this one, by its GOAWAY. */
  lastStreamId = Infinity;
  /** Why it has ended, if that was for a fault. */
  error: Error | undefined;
  /** The target's bound, once its settings have come. */
  private capacity = 0;
  private active = 0;
  private opened = 0;
  private resets = 0;
  private isRetired = false;
  private readonly idle: Deadline;
  private ping: Timer | undefined;

  /** @param onChange is called when it has become ready, and when it has closed */
  constructor(
    private readonly socket: Socket,
    private readonly clock: Clock,
    onChange: () => void,
  ) {
    this.idle = new Deadline(clock, () => this.client.close());
    // The authority is never used: the socket is given, and every request names its own.
    this.client = process.getBuiltinModule('node:http2').connect('http://upstream', {
      createConnection: () => socket,
      maxSessionMemory: MEMORY,
      maxHeaderListPairs: 1000,
      settings: { enablePush: false, initialWindowSize: WINDOW.stream, maxHeaderListSize: MAX_REPLY_HEAD },
    });
    this.client
      .on('remoteSettings', ({ maxConcurrentStreams = MOST_STREAMS }: Settings) => {
        const isFirst = !this.isReady;
        this.capacity = Math.max(1, Math.min(maxConcurrentStreams, MOST_STREAMS));
        if (!isFirst || this.client.destroyed) return;
        this.client.setLocalWindowSize(WINDOW.connection);
        this.idle.set(clock.now() + IDLE_TIME);
        onChange();
      })
      .on('goaway', (_code: number, lastStreamId: number) => (this.lastStreamId = lastStreamId))
      .on('error', (error: Error) => (this.error = error))
      .on('close', () => (this.idle.cancel(), socket.destroy(), onChange()));
  }

  get isReady(): boolean {
    return this.capacity > 0;
  }

  /** Whether it takes no more streams, now or later. */
  get isOver(): boolean {
    const { client } = this;
    return client.closed || client.destroyed || this.isRetired;
  }

  get hasRoom(): boolean {
    return this.active < this.capacity && !this.isOver && !this.ping;
  }

  /** Takes a place for one stream. `release` must follow. */
  reserve(): void {
    this.active++;
    this.idle.suspend();
    if (++this.opened === MOST_IN_ALL) this.isRetired = true;
  }

  release(wasReset: boolean): void {
    if (wasReset && ++this.resets === MOST_RESETS) this.isRetired = true;
    if (--this.active > 0 || this.client.destroyed) return;
    if (this.isRetired) this.client.close();
    else this.idle.set(this.clock.now() + IDLE_TIME);
  }

  /** It closes once its streams have ended. */
  retire(): void {
    this.isRetired = true;
    if (this.active === 0) this.client.close();
  }

  /** A stream has timed out. If the connection is dead, every later request would do the same, so it takes none until it answers. */
  check(): void {
    if (this.ping || this.isOver) return;
    this.ping = this.clock.idly(PING_TIMEOUT, () => this.destroy(new Error('it did not answer a PING')));
    this.client.ping(() => {
      this.ping?.cancel();
      this.ping = undefined;
    });
  }

  destroy(error: Error): void {
    this.error ??= error;
    this.client.destroy();
    this.socket.destroy();
  }
}
