import { isGrpcType } from '../http/grpc.js';
import type { ReplyHead } from '../http/head.js';
import {
  HeaderNames,
  HOP_BY_HOP,
  isOpenEndedType,
  removeHeaders,
  startsWithName,
  type RawHeaders,
} from '../http/headers.js';
import { namesConnectionScheme } from './targets/bound-connections.js';
import { removeNamedIn } from './request-headers.js';
import { CARRY_URLS } from './url-mapping.js';

const NOTABLE = new HeaderNames([
  ...HOP_BY_HOP,
  'x-request-id',
  'content-length',
  'content-type',
  ...CARRY_URLS,
  'www-authenticate',
  'proxy-authenticate',
  'persistent-auth',
]);

/** The head of an upstream's reply, without what belongs to its connection, and what Weir must know of it. */
export class UpstreamReply implements ReplyHead {
  readonly headers: RawHeaders = [];
  length: number | undefined;
  private isEventStream = false;
  /** Whether it answers a gRPC call, and so has its real status in its trailers. */
  isGrpc = false;
  isOpenEnded = false;
  hasUrls = false;
  /** Whether the upstream signs in the connection that this came on. */
  bindsConnection = false;
  /** A transfer coding other than chunked, which the client would not be told of. */
  unknownCoding: string | undefined;

  constructor(
    readonly status: number,
    readonly reason: string,
    received: RawHeaders,
    private readonly isOnStreamRoute: boolean,
    isForCall = false,
  ) {
    let connection = '';
    let isChunked = false;
    for (let i = 0; i < received.length; i += 2) {
      const name = received[i]!;
      const value = received[i + 1]!;
      switch (NOTABLE.find(name)) {
        case undefined:
          break;
        case 'content-length':
          this.length = Number(value);
          break;
        case 'content-type':
          this.isEventStream = startsWithName(value, 'text/event-stream');
          this.isOpenEnded = isOpenEndedType(value);
          this.isGrpc = isForCall && status === 200 && isGrpcType(value);
          break;
        case 'location':
        case 'content-location':
        case 'refresh':
        case 'link':
        case 'set-cookie':
        case 'access-control-allow-origin':
          this.hasUrls = true;
          break;
        case 'www-authenticate':
        case 'proxy-authenticate':
          this.bindsConnection ||= namesConnectionScheme(value);
          break;
        case 'persistent-auth':
          this.bindsConnection = true;
          break;
        case 'connection':
          connection = connection ? `${connection},${value}` : value;
          continue;
        case 'transfer-encoding':
          isChunked = this.readCoding(value) || isChunked;
          continue;
        default:
          continue;
      }
      this.headers.push(name, value);
    }
    removeNamedIn(connection, this.headers);
    // RFC 9112, section 6.3: chunking overrides a length. RFC 9110, section 8.6: a 204 has none.
    if (this.length !== undefined && (isChunked || status === 204)) {
      this.length = undefined;
      removeHeaders(this.headers, (name) => name === 'content-length');
    }
  }

  /** Whether it may be silent for any length of time. */
  get isStream(): boolean {
    return this.status === 101 || this.isEventStream || this.isOnStreamRoute;
  }

  /** An event stream that answers a POST is the upstream at work. Any other stream only waits for news. */
  isSubscriptionFor(method: string): boolean {
    return this.status === 101 || this.isOnStreamRoute || (this.isEventStream && method === 'GET');
  }

  /** Returns whether the body comes in chunks. */
  private readCoding(value: string): boolean {
    if (!/^((chunked|identity)[\s,]*)*$/i.test(value)) this.unknownCoding = value;
    return /chunked/i.test(value);
  }
}
