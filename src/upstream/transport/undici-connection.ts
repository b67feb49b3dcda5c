import type { Socket } from 'node:net';
import type { Dispatcher } from 'undici';
import Client from 'undici/lib/dispatcher/client.js';
import type { Clock } from '../../util/time/clock.js';
import type { RawHeaders } from '../../http/headers.js';
import { DAY } from '../../util/units.js';
import { MalformedReply, MAX_REPLY_HEAD, type Outgoing } from './connection.js';
import { SocketConnection } from './socket-connection.js';
import type { DirectReader } from './direct-reader.js';
import { startsWithBytes, StatusLines } from './status-lines.js';

const NO_TRAILERS: RawHeaders = [];

/**
 * The fast way: an undici Client for this one socket. Weir does its own connecting, pooling and timing, so the
 * client never queues or reconnects. The handler methods are undici's older set, which leaves headers unparsed.
 */
export class UndiciConnection extends SocketConnection implements Dispatcher.DispatchHandler {
  private readonly client: Client;
  private readonly statusLines = new StatusLines();
  private lastFields: RawHeaders = [];
  private status = 0;
  private resumeReading: (() => void) | undefined;

  constructor(socket: Socket, reader: DirectReader, clock: Clock) {
    super(socket, clock);
    reader.inspect = (chunk) => this.statusLines.scan(chunk);
    // The origin is never used: the socket is given, and every request has a Host.
    this.client = new Client('http://upstream', {
      headersTimeout: 0,
      bodyTimeout: 0,
      // Weir closes idle connections itself. undici still does so first if the server's Keep-Alive header asks.
      keepAliveTimeout: DAY,
      maxHeaderSize: MAX_REPLY_HEAD,
      // undici stalls if it is called back at once.
      connect: (_, connected) =>
        queueMicrotask(() => {
          if (this.isReusable) connected(null, socket);
          else connected(new Error('the connection closed before the request was sent'), null);
        }),
    });
  }

  resume(): void {
    this.resumeReading?.();
  }

  protected write({ method, path, headers, body }: Outgoing): void {
    this.status = 0;
    this.statusLines.expectReply();
    // `reset: false` keeps the connection after HEAD.
    this.client.dispatch({ method, path, headers, body, reset: body ? undefined : false, blocking: false }, this);
  }

  onConnect(): void {
    this.tell((receiver) => receiver.sending());
  }

  onBodySent(): void {
    this.tell((receiver) => receiver.progressed());
  }

  onHeaders(status: number, headers: Buffer[], resume: () => void): boolean {
    if (status < 200) return true;
    this.status = status;
    this.resumeReading = resume;
    this.tell((receiver) => receiver.head(status, this.statusLines.reason, this.decode(headers)));
    return true;
  }

  onData(chunk: Buffer): boolean {
    return chunk.length === 0 || this.deliver(chunk);
  }

  onComplete(trailers: string[] | null): void {
    // undici takes a reset for the end of a reply that has no length, which would hide the cut.
    const error = this.socket.errored ?? this.reset;
    if (error) this.fail(error);
    else this.end(trailers?.length ? this.decode(trailers as unknown as Buffer[]) : NO_TRAILERS);
  }

  onError(error: Error): void {
    // These have no body whatever their Content-Length says, though undici misses one.
    if (this.status === 204 || this.status === 304) this.end(NO_TRAILERS);
    // undici reports any fault in a head that has a Content-Length as a mismatch of that length.
    if (this.status === 0 && error.name === 'ResponseContentLengthMismatchError') {
      return this.fail(new MalformedReply("the reply's head is not valid HTTP/1.1"));
    }
    if (error.message.includes('Invalid EOF state')) return this.fail(new Error('other side closed'));
    this.fail(error.name === 'HTTPParserError' ? new MalformedReply(error.message) : error);
  }

  /** Most fields are the same as in the reply before, and comparing is far cheaper than decoding. */
  private decode(fields: Buffer[]): RawHeaders {
    const { lastFields } = this;
    const decoded: RawHeaders = new Array<string>(fields.length);
    for (let i = 0; i < fields.length; i++) {
      const field = fields[i]!;
      const last = i < lastFields.length ? lastFields[i]! : '';
      decoded[i] = field.length === last.length && startsWithBytes(field, last) ? last : field.toString('latin1');
    }
    return (this.lastFields = decoded);
  }
}
