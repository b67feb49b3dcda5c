import { IncomingMessage, type IncomingHttpHeaders } from 'node:http';
import { HeaderNames } from '../../http/headers.js';

const NEEDED = new HeaderNames(['host', 'expect', 'content-length', 'transfer-encoding', 'upgrade']);

/** What a chunk's size and line breaks take, at most, as clients usually write them. */
const CHUNK_FRAMING = 12;

const NODE_REQUEST = IncomingMessage.prototype as IncomingMessage & { _dump(): void };

/** Node's request, cut down to what a proxy needs. Everything else reads `rawHeaders`. */
export class Incoming extends IncomingMessage {
  /** The protocols besides WebSocket for which parsing stops, in lower case. That is decided before any route is known. */
  static tunnelled: ReadonlySet<string> = new Set();
  /** How much of the connection's input its body has taken so far. */
  bodyBytes = 0;
  declare private offersUpgrade: boolean | null;
  private needed: IncomingHttpHeaders | undefined;

  override push(chunk: Buffer | null): boolean {
    if (chunk) this.bodyBytes += chunk.length + CHUNK_FRAMING;
    return this.bodyLength !== 0 && super.push(chunk);
  }

  /** Node would run even an empty body through the stream, to its end. This does what `optimizeEmptyRequests` does in Node 24. */
  _dump(): void {
    if (this.bodyLength !== 0) NODE_REQUEST._dump.call(this);
  }

  /** Once this is true, Node lets go of the request. */
  // @ts-expect-error -- it is an accessor in Node, though typed as a property
  override get readableEnded(): boolean {
    return this.bodyLength === 0 ? this.complete : Reflect.get(NODE_REQUEST, 'readableEnded', this);
  }

  /** The size of its head on the wire, if it was written with the usual spacing. */
  get headBytes(): number {
    const { method = '', url = '', rawHeaders } = this;
    let bytes = method.length + url.length + '  HTTP/1.1\r\n\r\n'.length + 2 * rawHeaders.length;
    for (const text of rawHeaders) bytes += text.length;
    return bytes;
  }

  /** Undefined if it comes in chunks. */
  get bodyLength(): number | undefined {
    const { 'transfer-encoding': coding, 'content-length': length } = this.headers;
    return coding ? undefined : length ? Number(length) : 0;
  }

  /** Only the headers that Node and Weir's HTTP/1 code act on. Building the whole object is costly, and Node always would. */
  // @ts-expect-error -- it is an accessor in Node, though typed as a property
  override get headers(): IncomingHttpHeaders {
    return (this.needed ??= pickNeeded(this.rawHeaders));
  }

  /**
   * Whether Node stops parsing here. It does for CONNECT, and for an upgrade that may be carried, once any body of that is
   * whole. It also does once the connection is dropped, or it would parse the rest of what it has read.
   */
  get upgrade(): boolean {
    if (this.socket.destroyed) return true;
    if (!this.offersUpgrade) return false;
    return this.method === 'CONNECT' || (this.upgradesTo !== undefined && (this.bodyLength === 0 || this.complete));
  }

  set upgrade(offered: boolean | null) {
    // Node writes back what it has read, which for a request with a body is not yet the last word.
    this.offersUpgrade ||= offered;
  }

  /** Any other offer, such as of h2c, is ignored. */
  get upgradesTo(): string | undefined {
    const offer = this.offersUpgrade ? this.headers.upgrade : undefined;
    if (offer?.toLowerCase() === 'websocket')
      return this.method === 'GET' && this.bodyLength === 0 ? 'websocket' : undefined;
    return offer !== undefined && Incoming.tunnelled.has(offer.toLowerCase()) ? offer : undefined;
  }
}

function pickNeeded(raw: string[]): IncomingHttpHeaders {
  const headers: Record<string, string | undefined> = {
    host: undefined,
    expect: undefined,
    'content-length': undefined,
    'transfer-encoding': undefined,
    upgrade: undefined,
  };
  for (let i = 0; i < raw.length; i += 2) {
    const name = NEEDED.find(raw[i]!);
    if (name) headers[name] = headers[name] === undefined ? raw[i + 1] : `${headers[name]}, ${raw[i + 1]}`;
  }
  return headers;
}
