import { createRequire } from 'node:module';
import type * as Re2 from 're2js';
import { InputError, messageOf } from './errors.js';

/** The work for each character grows with the compiled size, so counted repeats may add only this much to it. */
const MAX_EXPANSION = 600;
/** `^` and plain text, then the start of a lookahead. */
const LEADING_LOOKAHEAD = /^(\^(?:[\w/~-]|\\[^\w])*)\(\?([=!])/;
/** One escape, class or other character of a pattern. */
const ATOM = /\\.|\[(?:\\.|[^\]\\])*\]|./gs;

let re2: typeof Re2 | undefined;

/** A JavaScript regex that runs in time linear in its input, so that no client can make it stall the gateway. */
export class LinearRegex {
  private readonly pattern: Re2.RE2JS;
  /** Lookaheads at a fixed place, which are run as patterns of their own. */
  private readonly guards: { pattern: Re2.RE2JS; mustMatch: boolean }[] = [];

  /** @throws InputError if `regex` needs backtracking */
  constructor({ source, flags }: Pick<RegExp, 'source' | 'flags'>) {
    for (let found; (found = LEADING_LOOKAHEAD.exec(source));) {
      const [opening, prefix = '', sign] = found;
      const { inside, after } = splitAtGroupEnd(source.slice(opening.length));
      if (/^[*+?{]/.test(after) || hasAlternatives(after)) break;
      this.guards.push({ pattern: compile(`${prefix}(?:${inside})`, flags), mustMatch: sign === '=' });
      source = prefix + after;
    }
    this.pattern = compile(source, flags);
  }

  test(text: string): boolean {
    return this.pattern.test(text) && this.guards.every(({ pattern, mustMatch }) => pattern.test(text) === mustMatch);
  }

  /** What a group captures in a `text` that matches. `name` may be its number. */
  group(text: string, name: string): string | undefined {
    const number = /^\d+$/.test(name) ? this.numberOf(Number(name)) : undefined;
    if (number === undefined && !Object.hasOwn(this.pattern.namedGroups(), name)) return undefined;
    const matcher = this.pattern.matcher(text);
    return (matcher.find() && matcher.group(number ?? name)) || undefined;
  }

  /** The groups of lookaheads are counted as JavaScript counts them, but capture nothing. */
  private numberOf(written: number): number | undefined {
    const number = this.guards.reduce((number, { pattern }) => number - pattern.groupCount(), written);
    return number > 0 && number <= this.pattern.groupCount() ? number : undefined;
  }
}

function compile(source: string, flags: string): Re2.RE2JS {
  // Only configs with a regex pay for loading it.
  const { RE2JS } = (re2 ??= createRequire(import.meta.url)('re2js') as typeof Re2);
  const atoms = Array.from(source.match(ATOM) ?? [], (atom) => (atom.length === 1 ? atom : atom[0] + '_')).join('');
  if (/\(\?[=!]/.test(atoms)) {
    throw new InputError(
      'a lookahead runs in linear time only after ^ and plain text, as in ^/(?!api); or add a route for the exception',
    );
  }
  if (source.match(ATOM)?.some((atom) => /^\\[1-9k]$/.test(atom))) {
    throw new InputError('a backreference cannot run in linear time; spell out the alternatives');
  }
  const options =
    (flags.includes('i') ? RE2JS.CASE_INSENSITIVE : 0) |
    (flags.includes('s') ? RE2JS.DOTALL : 0) |
    (/\(\?<[=!]/.test(atoms) ? RE2JS.LOOKBEHINDS : 0);
  let pattern: Re2.RE2JS;
  try {
    pattern = RE2JS.compile(RE2JS.translateRegExp(source.replace(ATOM, spelledForRe2)), options);
  } catch (error) {
    throw new InputError(`is not supported by the linear-time engine: ${messageOf(error)}`);
  }
  if (pattern.programSize() <= MAX_EXPANSION + 2 * source.length) return pattern;
  throw new InputError('its counted repeats are too large to run quickly; write + or * in place of {n,m}');
}

/** In a JavaScript class, a dash beside \w is only a dash, and \b is a backspace. */
function spelledForRe2(atom: string): string {
  if (atom.length < 3) return atom;
  const spellings = (piece: string): string =>
    piece === '\\b' ? '\\x08' : piece.startsWith('-') ? `\\${piece}` : piece;
  return atom.replace(/-\\[dsw]|\\./gis, spellings);
}

/** Where `symbol` first stands in `source` outside any group, class or escape; or -1. */
function indexAtTopLevel(source: string, symbol: ')' | '|'): number {
  let depth = 0;
  for (const { 0: atom, index } of source.matchAll(ATOM)) {
    if (atom === symbol && depth === 0) return index;
    depth += Number(atom === '(') - Number(atom === ')');
  }
  return -1;
}

function splitAtGroupEnd(source: string): { inside: string; after: string } {
  const end = indexAtTopLevel(source, ')');
  return { inside: source.slice(0, end), after: source.slice(end + 1) };
}

function hasAlternatives(source: string): boolean {
  return indexAtTopLevel(source, '|') >= 0;
}
