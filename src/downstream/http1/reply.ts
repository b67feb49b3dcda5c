import { STATUS_CODES, type ServerResponse } from 'node:http';
import type { RawHeaders } from '../../http/headers.js';
import { KB } from '../../util/units.js';
import type { LocalReply } from '../../engine/local-reply.js';
import type { ClientConnection } from './client-connection.js';
import { flushSoon, type Flushable } from './outbox.js';
import type { ReplyBuffer } from '../reply-buffer.js';
import { hasBody, writeHead, writeWhole } from './write-head.js';

/** Up to this size, copying a body in beside its head is cheaper than writing the two apart. */
const SMALL = 8 * KB;

export interface ReplyHooks {
  openBody(): ReplyBuffer;
  headRejected(error: unknown): void;
}

/**
 * A reply on its way to the client. Its head is held until the end of this turn of the event loop, by when the whole
 * of a small body has usually come, and both leave in one write.
 */
export class Reply implements Flushable {
  bytes = 0;
  /** Whether all of it has been handed over. */
  isComplete = false;
  private isHeld = true;
  private whole = '';
  private body: ReplyBuffer | undefined;

  /**
   * @param length of the body, if `headers` states it
   * @param isVetted whether its headers are known to be valid
   */
  constructor(
    private readonly res: ServerResponse,
    private readonly connection: ClientConnection,
    private readonly hooks: ReplyHooks,
    readonly status: number,
    private readonly reason: string,
    private readonly headers: RawHeaders,
    private readonly length: number | undefined,
    private readonly isVetted: boolean,
  ) {
    flushSoon(this);
  }

  /** One of Weir's own. */
  static of(
    { status, headers, body }: LocalReply,
    res: ServerResponse,
    connection: ClientConnection,
    hooks: ReplyHooks,
  ): Reply {
    const reply = new Reply(res, connection, hooks, status, STATUS_CODES[status] ?? '', headers, body.length, true);
    if (status !== 204 && status !== 304) headers.push('Content-Length', String(body.length));
    if (hasBody(res, status)) reply.whole = body;
    reply.bytes = reply.whole.length;
    reply.isComplete = true;
    return reply;
  }

  /** Returns false when the upstream must pause. */
  data(chunk: Buffer): boolean {
    this.bytes += chunk.length;
    if (!this.isHeld || chunk.length !== this.length || chunk.length > SMALL)
      return this.stream()?.write(chunk, this.bytes === this.length) ?? true;
    this.whole = chunk.toString('latin1');
    return true;
  }

  end(trailers: RawHeaders): void {
    this.isComplete = true;
    if (!this.isHeld || trailers.length > 0) this.stream()?.end(trailers);
  }

  flush(): void {
    const { res } = this;
    if (!this.isHeld) return;
    if (!this.isComplete) return void (this.stream() && res.write(this.whole, 'latin1'));
    const isUsual = this.isVetted && this.length !== undefined && res.shouldKeepAlive && res.req.httpVersionMinor === 1;
    if (isUsual) writeWhole(res, this.status, this.reason, this.headers, this.whole);
    else if (this.writeHead()) res.end(this.whole, 'latin1');
    this.isHeld = false;
    this.connection.awaitFlush();
  }

  release(): void {
    this.isHeld = false;
    this.body?.release();
  }

  private stream(): ReplyBuffer | undefined {
    if (this.isHeld && this.writeHead()) this.body = this.hooks.openBody();
    return this.body;
  }

  private writeHead(): boolean {
    this.isHeld = false;
    try {
      writeHead(this.res, this.status, this.reason, this.headers);
      return true;
    } catch (error) {
      this.hooks.headRejected(error);
      return false;
    }
  }
}
