/** Header lines as they stand on the wire: name, value, name, value… with case, order and repeats kept. */
export type RawHeaders = string[];

/** Whether a header's `name` is `lowerName` in any case. It runs for every header, so it makes no string. */
export function isNamed(name: string, lowerName: string): boolean {
  return name.length === lowerName.length && startsWithName(name, lowerName);
}

export function startsWithName(name: string, lowerPrefix: string): boolean {
  if (name.length < lowerPrefix.length) return false;
  for (let i = 0; i < lowerPrefix.length; i++) {
    const code = name.charCodeAt(i);
    if ((code >= 0x41 && code <= 0x5a ? code + 0x20 : code) !== lowerPrefix.charCodeAt(i)) return false;
  }
  return true;
}

/** A set of header names, asked in any case. */
export class HeaderNames<Name extends string> {
  private readonly byLength: Name[][] = Array.from({ length: 32 }, () => []);

  constructor(lowerNames: readonly Name[]) {
    for (const name of lowerNames) this.byLength[name.length % 32]!.push(name);
  }

  /** The name in lower case, if it is one of the set. */
  find(name: string): Name | undefined {
    const candidates = this.byLength[name.length % 32]!;
    for (let i = 0; i < candidates.length; i++) if (isNamed(name, candidates[i]!)) return candidates[i];
    return undefined;
  }
}

export function firstHeader(headers: RawHeaders, lowerName: string): string | undefined {
  for (let i = 0; i < headers.length; i += 2) if (isNamed(headers[i]!, lowerName)) return headers[i + 1];
  return undefined;
}

export function allHeaders(headers: RawHeaders, lowerName: string): string[] {
  const values: string[] = [];
  for (let i = 0; i < headers.length; i += 2) if (isNamed(headers[i]!, lowerName)) values.push(headers[i + 1]!);
  return values;
}

export function removeHeaders(headers: RawHeaders, unwanted: (lowerName: string) => boolean): void {
  let kept = 0;
  for (let i = 0; i < headers.length; i += 2) {
    if (unwanted(headers[i]!.toLowerCase())) continue;
    headers[kept++] = headers[i]!;
    headers[kept++] = headers[i + 1]!;
  }
  headers.length = kept;
}

/** Headers that describe one connection, and so are never passed on (RFC 9110, section 7.6.1). */
export const HOP_BY_HOP: readonly string[] = [
  'connection',
  'keep-alive',
  'proxy-connection',
  'te',
  'transfer-encoding',
  'upgrade',
];

/** Adds to Vary and leaves it as one line, since some caches read only the last. */
export function addVary(headers: RawHeaders, names: string): void {
  const earlier = allHeaders(headers, 'vary');
  if (earlier.length === 1 && earlier.join().split(', ').includes(names)) return;
  if (earlier.length > 0) removeHeaders(headers, (name) => name === 'vary');
  headers.push('Vary', [...earlier, names].join(', '));
}

/** Whether a reply of this type is made line by line for as long as someone reads, so that closing is how to stop it. */
export function isOpenEndedType(contentType: string): boolean {
  return startsWithName(contentType, 'text/event-stream') || startsWithName(contentType, 'application/x-ndjson');
}
