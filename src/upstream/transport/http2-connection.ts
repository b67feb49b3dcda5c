import { STATUS_CODES } from 'node:http';
import type { ClientHttp2Stream, IncomingHttpStatusHeader } from 'node:http2';
import { Readable } from 'node:stream';
import type { RawHeaders } from '../../http/headers.js';
import { onEndOfStream, sendFields, withoutPseudoHeaders } from '../../http/http2.js';
import { messageOf } from '../../util/errors.js';
import type { Clock } from '../../util/time/clock.js';
import { Connection, Unprocessed, type Outgoing } from './connection.js';
import type { Http2Session } from './http2-session.js';

const END_STREAM = 0x1;
/** RFC 9113, section 7. */
const [REFUSED_STREAM, CANCEL] = [0x7, 0x8];

/** One stream of an HTTP/2 session, and so one exchange. */
export class Http2Connection extends Connection {
  readonly isReusable = false;
  private stream: ClientHttp2Stream | undefined;
  /** For a request whose body is streamed. */
  private upload: AbortController | undefined;
  private reply: 'awaited' | 'coming' | 'whole' = 'awaited';
  private trailers: RawHeaders = [];
  private isReleased = false;

  constructor(
    private readonly session: Http2Session,
    private readonly scheme: string,
    clock: Clock,
  ) {
    super(clock);
    session.reserve();
  }

  resume(): void {
    this.stream?.resume();
  }

  protected write({ method, path, headers, body }: Outgoing): void {
    const { session } = this;
    if (session.client.closed || session.client.destroyed)
      return this.fail(new Unprocessed('the connection closed before the request was sent'));
    this.tell((receiver) => receiver.sending());
    if (body instanceof Readable) this.upload = new AbortController();
    const pseudo = { ':method': method, ':scheme': this.scheme, ':authority': headers[1] ?? '', ':path': path };
    const options = { endStream: !body, signal: this.upload?.signal };
    try {
      this.follow((this.stream = sendFields(pseudo, headers, (fields) => session.client.request(fields, options))));
    } catch (error) {
      return this.fail(new Error(messageOf(error)));
    }
    if (!(body instanceof Readable)) return void (body && this.stream.end(body));
    body.on('data', () => this.tell((receiver) => receiver.progressed())).pipe(this.stream);
  }

  /** `close` would end an unfinished upload first, and so let it pass for whole. */
  protected destroy(): void {
    const { stream, upload } = this;
    if (this.isReleased) return;
    this.isReleased = true;
    const isUploading = upload !== undefined && !stream?.writableFinished;
    const isUnfinished = stream?.closed === false && (isUploading || this.reply !== 'whole');
    if (isUploading) upload.abort();
    else if (stream && !stream.closed) stream.close(CANCEL);
    stream?.resume();
    this.session.release(isUnfinished);
  }

  protected override timedOut(): void {
    this.session.check();
    super.timedOut();
  }

  private follow(stream: ClientHttp2Stream): void {
    onEndOfStream(stream, () => this.reply === 'coming' && (this.reply = 'whole'));
    stream
      .on('response', (fields: IncomingHttpStatusHeader, flags: number, raw: RawHeaders) =>
        this.head(fields, flags, raw),
      )
      .on('trailers', (_fields: object, _flags: number, raw: RawHeaders) => (this.trailers = raw))
      .on('data', (chunk: Buffer) => this.deliver(chunk) || stream.pause())
      .on('end', () => (this.reply === 'whole' ? this.end(this.trailers) : this.broken(stream)))
      .on('error', () => {})
      .on('close', () => this.broken(stream));
  }

  private head({ ':status': status = 0 }: IncomingHttpStatusHeader, flags: number, raw: RawHeaders): void {
    this.reply = 'coming';
    this.tell((receiver) => receiver.head(status, STATUS_CODES[status] ?? '', withoutPseudoHeaders(raw)));
    // In the same step, so that a reply with nothing but headers stays one.
    if (!(flags & END_STREAM)) return;
    this.reply = 'whole';
    this.end([]);
  }

  private broken({ id = Infinity, rstCode, readableEnded }: ClientHttp2Stream): void {
    const { session } = this;
    if (this.isReleased || (this.reply === 'whole' && readableEnded)) return;
    if (this.reply === 'awaited' && (rstCode === REFUSED_STREAM || id > session.lastStreamId))
      return this.fail(new Unprocessed('it refused the stream'));
    const cause = session.client.destroyed ? 'the connection closed' : `the stream was reset with code ${rstCode}`;
    this.fail(session.error ?? new Error(cause));
  }
}
