import { request, validateHeaderName, validateHeaderValue, type ClientRequest, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { firstHeader, type RawHeaders } from '../../http/headers.js';
import type { Clock } from '../../util/time/clock.js';
import { MAX_REPLY_HEAD, type Outgoing } from './connection.js';
import { SocketConnection } from './socket-connection.js';

/** Without a length, Node would send any other method in chunks, even with no body. */
const BODILESS_METHODS = ['GET', 'HEAD', 'DELETE', 'OPTIONS', 'TRACE'];

/**
 * Node's own client, whose parser can be lenient. It serves one exchange, since a server that bends HTTP cannot be
 * trusted to mark where a reply ends.
 */
export class NodeConnection extends SocketConnection {
  private reply: IncomingMessage | undefined;

  constructor(
    socket: Socket,
    protected readonly lenient: boolean,
    clock: Clock,
  ) {
    super(socket, clock);
  }

  override get isReusable(): boolean {
    return false;
  }

  resume(): void {
    this.reply?.resume();
  }

  protected write(outgoing: Outgoing): void {
    if (!this.socket.writable) return this.fail(new Error('the connection closed before the request was sent'));
    this.tell((receiver) => receiver.sending());
    this.start(outgoing);
  }

  protected start(sent: Outgoing): void {
    const { method, path, headers, body } = sent;
    const hasFraming =
      firstHeader(headers, 'content-length') !== undefined || (!body && BODILESS_METHODS.includes(method));
    const framing = hasFraming ? [] : body ? ['Transfer-Encoding', 'chunked'] : ['Content-Length', '0'];
    const outgoing = request({
      method,
      path,
      // Node takes a flat list too, and then keeps its order and repeats.
      headers: [...headers, ...framing, ...this.connectionHeaders(sent)],
      createConnection: () => this.socket,
      insecureHTTPParser: this.lenient,
      maxHeaderSize: MAX_REPLY_HEAD,
    });
    this.follow(outgoing);
    outgoing.on('upgrade', (reply, _socket, first) => this.switched(reply, first, sent));
    if (!(body instanceof Readable)) return void outgoing.end(body);
    body.on('data', () => this.tell((receiver) => receiver.progressed())).pipe(outgoing);
  }

  protected connectionHeaders(_sent: Outgoing): RawHeaders {
    return ['Connection', 'close'];
  }

  /** @param _first what has come after the 101's head */
  protected switched(_reply: IncomingMessage, _first: Buffer, _sent: Outgoing): void {
    this.fail(new Error('the upstream switched protocols unasked'));
  }

  /** Passes on the reply to `outgoing`, or its failure. */
  protected follow(outgoing: ClientRequest): void {
    outgoing.maxHeadersCount = 0;
    outgoing.on('response', (reply) => this.receive(reply));
    // Rubbish after a whole reply is no reason to lose the reply.
    outgoing.on('error', (error) => this.reply?.complete || this.fail(error));
  }

  /** Fails the exchange unless a client could be sent `headers`, which a lenient parser does not ensure. */
  protected vet(headers: RawHeaders): boolean {
    try {
      headers.forEach((text, i) => (i % 2 === 0 ? validateHeaderName(text) : validateHeaderValue('header', text)));
      return true;
    } catch {
      this.fail(new Error('the reply has a header that cannot be passed on'));
      return false;
    }
  }

  private receive(reply: IncomingMessage): void {
    const { statusCode = 0, statusMessage = '', rawHeaders } = reply;
    reply.on('error', (error) => this.fail(error));
    if (statusCode < 200) return this.fail(new Error(`the upstream sent a ${statusCode} as its final reply`));
    if (!this.vet(rawHeaders)) return;
    this.reply = reply;
    this.tell((receiver) => receiver.head(statusCode, statusMessage, rawHeaders));
    reply.on('data', (chunk: Buffer) => this.deliver(chunk) || reply.pause());
    const endsAtClose = !reply.headers['content-length'] && !reply.headers['transfer-encoding'];
    reply.on('end', () => (endsAtClose && this.reset ? this.fail(this.reset) : this.end(reply.rawTrailers)));
  }
}
