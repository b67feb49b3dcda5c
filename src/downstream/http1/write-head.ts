import { STATUS_CODES, type ServerResponse } from 'node:http';
import { isNamed, removeHeaders, type RawHeaders } from '../../http/headers.js';

const INVALID_IN_REASON = /[^\t -~\x80-\xff]/;

/**
 * Writes an upstream's head as it came, around the things that Node would reject or change.
 * @throws if a header is not valid even so
 */
export function writeHead(res: ServerResponse, status: number, reason: string, headers: RawHeaders): void {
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

let dateLine = '';
let dateLineSecond = 0;

/**
 * The usual reply, small and complete on a kept-alive HTTP/1.1 connection, as one string. This goes around Node's
 * check of each header, so they must have passed a strict parser or the config's. `_header` is where Node keeps a
 * head until the first write; it is undocumented, but much of the ecosystem leans on it.
 * @param body bytes, as Latin-1
 */
export function writeWhole(
  res: ServerResponse,
  status: number,
  reason: string,
  headers: RawHeaders,
  body: string,
): void {
  let head =
    status === 200 && reason === 'OK' ? 'HTTP/1.1 200 OK\r\n' : `HTTP/1.1 ${status} ${validReason(status, reason)}\r\n`;
  let hasDate = false;
  for (let i = 0; i < headers.length; i += 2) {
    head += headers[i]! + ': ' + headers[i + 1]! + '\r\n';
    hasDate ||= isNamed(headers[i]!, 'date');
  }
  if (!hasDate) {
    const second = Math.floor(Date.now() / 1000);
    if (second !== dateLineSecond) [dateLine, dateLineSecond] = [`Date: ${new Date().toUTCString()}\r\n`, second];
    head += dateLine;
  }
  (res as ServerResponse & { _header: string })._header = head + '\r\n' + body;
  res.end();
}

function validReason(status: number, reason: string): string {
  return INVALID_IN_REASON.test(reason) ? (STATUS_CODES[status] ?? '') : reason;
}
