/** What both sides of the proxy need of node:http2. */
import type { Readable } from 'node:stream';
import { codeOf } from '../util/errors.js';
import type { RawHeaders } from './headers.js';

export type Fields = Record<string, string | string[] | number>;

/** For each line of Node that is maintained, the first release with every fix to HTTP/2 that is known of. */
const FIXED_IN: Record<number, [minor: number, patch: number]> = { 22: [23, 2], 24: [18, 1], 26: [5, 1] };

export function lacksHttp2Fixes(version: string): boolean {
  const [major = 0, minor = 0, patch = 0] = version.split('.').map(Number);
  const [leastMinor, leastPatch] = FIXED_IN[major] ?? (major > 26 ? [0, 0] : [Infinity, 0]);
  return (minor - leastMinor || patch - leastPatch) < 0;
}

/**
 * Calls `send` with `headers` added to `pseudo`. Repeats stay apart, unless Node refuses that for some header, as it does
 * for two ETags. They are then joined, which means the same (RFC 9110, section 5.3).
 */
export function sendFields<Result>(pseudo: Fields, headers: RawHeaders, send: (fields: Fields) => Result): Result {
  const fields = Object.assign(Object.create(null) as Fields, pseudo);
  for (let i = 0; i < headers.length; i += 2) {
    const name = headers[i]!.toLowerCase();
    const [earlier, value] = [fields[name], headers[i + 1]!];
    if (name === 'host' || name === 'http2-settings') continue;
    if (Array.isArray(earlier)) earlier.push(value);
    else fields[name] = earlier === undefined ? value : [String(earlier), value];
  }
  try {
    return send(fields);
  } catch (error) {
    if (codeOf(error) !== 'ERR_HTTP2_HEADER_SINGLE_VALUE') throw error;
    for (const [name, value] of Object.entries(fields))
      if (Array.isArray(value) && !name.endsWith('cookie')) fields[name] = value.join(', ');
    return send(fields);
  }
}

/** Pseudo-headers come first (RFC 9113, section 8.3). */
export function withoutPseudoHeaders(raw: RawHeaders): RawHeaders {
  let start = 0;
  while (raw[start]?.startsWith(':')) start += 2;
  return raw.slice(start);
}

/**
 * Calls `onEnd` when the peer has really ended its side. Node emits `end` for a stream that was reset too, often with
 * no error, so that a body that was cut short would pass for whole. But then it has marked the stream as closed first.
 */
export function onEndOfStream(stream: Readable, onEnd: () => void): void {
  const push = stream.push.bind(stream);
  stream.push = (chunk: unknown): boolean => {
    if (chunk === null && !stream.closed && !stream.destroyed) onEnd();
    return push(chunk);
  };
}
