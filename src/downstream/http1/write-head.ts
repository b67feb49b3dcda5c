import { STATUS_CODES, type ServerResponse } from 'node:http';
import { serializeHead, type ReplyHead } from '../../http/head.js';
import { firstHeader, isNamed, removeHeaders } from '../../http/headers.js';

const INVALID_IN_REASON = /[^\t -~\x80-\xff]/;

/** Writes an upstream's head as it came, around the things that Node would reject or change. */
export function writeHead(res: ServerResponse, { status, reason, headers }: ReplyHead): void {
  let lengthAt = -1;
  let announcesTrailers = false;
  for (let i = 0; i < headers.length; i += 2) {
    const name = headers[i]!;
    if (isNamed(name, 'content-length')) lengthAt = i;
    else if (isNamed(name, 'trailer')) announcesTrailers = true;
    else if (lengthAt >= 0 && isNamed(name, 'content-disposition') && /[^ -~]/.test(headers[i + 1]!)) {
      // Node re-encodes a file name that follows the length.
      headers.push(...headers.splice(lengthAt, 2));
      lengthAt = -1;
      i -= 2;
    }
  }
  // Node throws on a Trailer header in a reply that is not chunked.
  if (announcesTrailers && (lengthAt >= 0 || !hasBody(res, status) || res.req.httpVersion !== '1.1')) {
    removeHeaders(headers, (name) => name === 'trailer');
  }
  res.writeHead(status, validReason(status, reason), headers);
}

export function hasBody(res: ServerResponse, status: number): boolean {
  return res.req.method !== 'HEAD' && status !== 204 && status !== 304;
}

let date = '';
let dateSecond = 0;

/**
 * The usual reply, small and complete on a kept-alive HTTP/1.1 connection, as one string. This goes around Node's
 * check of each header, which a ReplyHead has passed already. `_header` is where Node keeps a head until the first write.
 * @param body bytes, as Latin-1
 */
export function writeWhole(res: ServerResponse, { status, reason, headers }: ReplyHead, body: string): void {
  if (firstHeader(headers, 'date') === undefined) {
    const second = Math.floor(Date.now() / 1000);
    if (second !== dateSecond) [date, dateSecond] = [new Date().toUTCString(), second];
    headers.push('Date', date);
  }
  res.statusCode = status;
  (res as ServerResponse & { _header: string })._header =
    serializeHead(status, validReason(status, reason), headers) + body;
  res.end();
}

function validReason(status: number, reason: string): string {
  return reason !== 'OK' && INVALID_IN_REASON.test(reason) ? (STATUS_CODES[status] ?? '') : reason;
}
