import { HeaderNames, HOP_BY_HOP, removeHeaders, type RawHeaders } from '../http/headers.js';
import { cleanForwardingHeaders } from '../http/forwarding.js';
import type { Request } from '../routing/request.js';

/** Weir answers Expect itself, sets Host and X-Request-Id, and cannot pass on trailers. */
const NOT_FORWARDED = new HeaderNames([...HOP_BY_HOP, 'expect', 'host', 'trailer', 'x-request-id']);

/** The headers for the upstream. The first is Host, whose value is left for each target to fill in. */
export function headersForUpstream(request: Request, requestId: string, via: string): RawHeaders {
  const headers = ['Host', ''];
  let connection = '';
  for (let i = 0; i < request.headers.length; i += 2) {
    const name = request.headers[i]!;
    const value = request.headers[i + 1]!;
    const dropped = NOT_FORWARDED.find(name);
    if (!dropped) headers.push(name, value);
    else if (dropped === 'connection') connection = connection ? `${connection},${value}` : value;
  }
  removeNamedIn(connection, headers);
  cleanForwardingHeaders(headers, request);
  headers.push('X-Request-Id', requestId, 'Via', via);
  return headers;
}

/** Drops the headers that a Connection header names, but never those that frame or address the message. */
export function removeNamedIn(connection: string, headers: RawHeaders): void {
  if (connection === '' || connection === 'keep-alive' || connection === 'close') return;
  const named = new Set(connection.split(',').map((token) => token.trim().toLowerCase()));
  removeHeaders(headers, (name) => named.has(name) && name !== 'content-length' && name !== 'host');
}
