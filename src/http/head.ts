import type { RawHeaders } from './headers.js';

/** The head of a reply, in no protocol's terms. Its headers are valid, and none of them belongs to a connection. */
export interface ReplyHead {
  readonly status: number;
  readonly reason: string;
  readonly headers: RawHeaders;
  /** Of the body, if `headers` states it. */
  readonly length: number | undefined;
  /** A WebSocket or an event stream, which has no end to wait for. */
  readonly isStream: boolean;
}

/** The head of an HTTP/1.1 reply, as Latin-1. */
export function serializeHead(status: number, reason: string, headers: RawHeaders): string {
  let head = status === 200 && reason === 'OK' ? 'HTTP/1.1 200 OK\r\n' : `HTTP/1.1 ${status} ${reason}\r\n`;
  for (let i = 0; i < headers.length; i += 2) head += headers[i] + ': ' + headers[i + 1] + '\r\n';
  return head + '\r\n';
}
