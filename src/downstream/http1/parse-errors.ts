import type { ProblemCode } from '../../http/problems.js';

/** What node:http gives a `clientError` listener. */
export interface ParseError extends Error {
  code?: string;
  reason?: string;
  /** How far into `rawPacket` the parser got. */
  bytesParsed?: number;
  rawPacket?: Buffer;
}

/** The first bytes of things that people send to an HTTP port by mistake. */
const MISTAKES: [start: string, cause: string][] = [
  ['PROXY ', 'it starts with a PROXY protocol line; turn that off in the load balancer'],
  ['\r\n\r\n\0\r\nQUIT\n', 'it starts with a PROXY protocol header; turn that off in the load balancer'],
  ['\x16\x03', 'it is TLS, and this listener is plain HTTP'],
  ['PRI * HTTP/2', 'it is HTTP/2, and this listener does not have http2: true'],
];

/** Why a connection's input is refused. Undefined if the client has only left. The cause never quotes the client. */
export function diagnose(error: ParseError): { code: ProblemCode; cause: string } | undefined {
  const { code = '', reason = error.message, rawPacket } = error;
  if (code === 'ERR_HTTP_REQUEST_TIMEOUT' || code === 'ERR_TLS_HANDSHAKE_TIMEOUT') {
    return { code: 'request_timeout', cause: 'its head did not come within clients.header_timeout' };
  }
  if (code === 'HPE_HEADER_OVERFLOW')
    return { code: 'headers_too_large', cause: 'its head is over clients.max_header_size' };
  if (code === 'ERR_SSL_HTTP_REQUEST')
    return { code: 'bad_request', cause: 'it is plain HTTP, and this listener is TLS' };
  if (code.startsWith('ERR_SSL_')) return { code: 'bad_request', cause: `TLS failed: ${reason}` };
  if (code === 'HPE_INVALID_EOF_STATE' || !code.startsWith('HPE_')) return undefined;
  const start = rawPacket?.toString('latin1', 0, 16) ?? '';
  return { code: 'bad_request', cause: MISTAKES.find(([bytes]) => start.startsWith(bytes))?.[1] ?? reason };
}
