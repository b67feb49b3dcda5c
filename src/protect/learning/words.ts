/** Segments and query parameters beyond these are not looked at. */
const MOST_SEGMENTS = 8;
const MOST_PARAMETERS = 5;

/** No hash is as small as these. A page size of 10 and one of 5000 are different work, so numbers come in two sizes. */
const [END, SMALL_NUMBER, ID] = [1, 2, 3];
export const IDS: readonly number[] = [SMALL_NUMBER, ID];
const FIRST_HASH = 4;

export type Words = readonly number[];

/** The words before the path's. */
export const HEAD_WORDS = 2;

/**
 * What a request asks for, as a short list of numbers: its route, its method, each segment of its path, and each name
 * and value in its query. Ids are all one word. Every process gets the same numbers, and no text is kept.
 */
export function wordsOf(route: string, method: string, path: string, search: string): number[] {
  const words = [hashOf(route, 0, route.length), hashOf(method, 0, method.length)];
  for (let start = 1; start < path.length && words.length < HEAD_WORDS + MOST_SEGMENTS;) {
    const end = endOf(path, '/', start, path.length);
    words.push(wordOf(path, start, end));
    start = end + 1;
  }
  words.push(END);
  for (let start = 1, count = 0; start < search.length && count < MOST_PARAMETERS; count++) {
    const end = endOf(search, '&', start, search.length);
    const equals = endOf(search, '=', start, end);
    words.push(wordOf(search, start, equals), wordOf(search, equals + 1, end));
    start = end + 1;
  }
  words.push(END);
  return words;
}

/** Whether it stands for text, rather than for an id or an end. */
export function isText(word: number): boolean {
  return word >= FIRST_HASH;
}

function endOf(text: string, separator: string, start: number, limit: number): number {
  const found = text.indexOf(separator, start);
  return found < 0 || found > limit ? limit : found;
}

function wordOf(text: string, start: number, end: number): number {
  let digits = 0;
  for (let i = start; i < end; i++) if ((text.charCodeAt(i) - 48) >>> 0 < 10) digits++;
  if (digits > 2) return ID;
  return digits > 0 && digits === end - start ? SMALL_NUMBER : hashOf(text, start, end);
}

/** FNV-1a, cut to fit V8's small integers. */
function hashOf(text: string, start: number, end: number): number {
  let hash = 0x811c9dc5;
  for (let i = start; i < end; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash >>> 3) + FIRST_HASH;
}
