/** The characters that at least one kind of server treats as a path separator. */
const SEPARATOR = /[/\\]/;
const NON_ASCII = /[\x80-\xff]/;

/** Percent-decodes as UTF-8. A stray % stays as it is, as legacy servers leave it. */
export function percentDecode(text: string): string {
  const bytes = text.includes('%')
    ? text.replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)))
    : text;
  return fromWire(bytes);
}

/** Node gives header and URL bytes as Latin-1; these two convert between that and text. */
export function fromWire(bytes: string): string {
  return NON_ASCII.test(bytes) ? Buffer.from(bytes, 'latin1').toString() : bytes;
}

export function toWire(text: string): string {
  return /^[ -~]*$/.test(text) ? text : Buffer.from(text).toString('latin1');
}

/**
 * The segments that a path means, however it is spelt: decoded, without empty ones and without ;parameters.
 * Servers differ on whether parameters go before or after decoding, so they go at both points.
 */
export function segmentsOf(wirePath: string): string[] {
  return percentDecode(stripParameters(wirePath)).split(SEPARATOR).map(withoutParameters).filter(Boolean);
}

/** Whether decoding, a backslash or a ;parameter would reveal a "." or ".." segment. */
export function hidesDotSegment(wirePath: string): boolean {
  return percentDecode(wirePath)
    .split(SEPARATOR)
    .map(withoutParameters)
    .some((segment) => segment === '.' || segment === '..');
}

/**
 * An encoded slash or a backslash inside a ;parameter starts a new segment only for servers that decode first. Returns
 * the path as those servers read it, or undefined if it has no such parameter.
 */
export function decodedFirst(wirePath: string): string | undefined {
  const isHidden = (segment: string): boolean => /%2f|%5c|\\/i.test(segment.slice(withoutParameters(segment).length));
  return wirePath.split('/').some(isHidden) ? wirePath.replace(/%2f|%5c|\\/gi, '/') : undefined;
}

/** Whether the path ends in a separator once it is decoded and its ;parameters are dropped. */
export function endsInSeparator(wirePath: string): boolean {
  return withoutParameters(percentDecode(wirePath).split(SEPARATOR).at(-1)!) === '';
}

/** RFC 3986, section 5.2.4, with %2E as a dot (section 6.2.2.2). Every other byte is kept. */
export function resolveDotSegments(wirePath: string): string {
  const kept: string[] = [];
  let endsInDots = false;
  for (const segment of wirePath.slice(1).split('/')) {
    const dots = segment.length <= 6 ? segment.replace(/%2e/gi, '.') : segment;
    endsInDots = dots === '.' || dots === '..';
    if (dots === '..') kept.pop();
    else if (!endsInDots) kept.push(segment);
  }
  if (endsInDots) kept.push('');
  return '/' + kept.join('/');
}

/** Where the first `count` segments, as `segmentsOf` counts them, end in `wirePath`. */
export function endOfSegments(wirePath: string, count: number): number {
  // One segment as spelt: separators, a name, then parameters up to the next plain slash.
  const piece = /(?:[/\\]|%2f|%5c)*((?:(?!%2f|%5c)[^/\\;])*)(?:;[^/]*)?/giy;
  while (count > 0 && piece.lastIndex < wirePath.length) {
    const name = piece.exec(wirePath)![1]!;
    if (name && !/^%3b/i.test(name)) count--;
  }
  return piece.lastIndex;
}

/** Joins with exactly one slash at the joint, and adds none where `tail` is empty. */
export function joinPaths(head: string, tail: string): string {
  if (tail === '') return head || '/';
  const base = head.endsWith('/') ? head.slice(0, -1) : head;
  return tail.startsWith('/') ? base + tail : `${base}/${tail}`;
}

/** Drops the `;parameters` of every segment. */
export function stripParameters(wirePath: string): string {
  return wirePath.replace(/;[^/]*/g, '');
}

function withoutParameters(segment: string): string {
  const semicolon = segment.indexOf(';');
  return semicolon < 0 ? segment : segment.slice(0, semicolon);
}
