import { LinearRegex } from '../util/linear-regex.js';
import { percentDecode, segmentsOf, stripParameters, toWire } from '../http/paths.js';
import type { Route } from '../config/model.js';
import type { Request } from './request.js';

type Paths = Pick<Request, 'path' | 'wirePath' | 'foldedPath'>;

function splitPath(path: string): string[] {
  return path.split('/').filter(Boolean);
}

/** What a route's `path`, `exact` or `regex` accepts, and the params that it captures. */
export class PathPattern {
  /** Literal segments in lower case; `undefined` stands for a :name. Empty for a regex. */
  readonly steps: (string | undefined)[] = [];
  private readonly segments: string[] = [];
  private readonly regex: LinearRegex | undefined;
  private readonly finalSlash: boolean = false;

  constructor(
    private readonly pattern: Route['pattern'],
    private readonly strict: boolean,
  ) {
    if (pattern.kind === 'regex') {
      // With the s flag, an encoded line break cannot slip past `.*`.
      this.regex = new LinearRegex({ source: pattern.regex.source, flags: strict ? `${pattern.regex.flags}s` : 'is' });
      return;
    }
    this.segments = segmentsOf(toWire(pattern.path));
    this.steps = this.segments.map((segment) => (/^:./.test(segment) ? undefined : segment.toLowerCase()));
    this.finalSlash = this.segments.length > 0 && pattern.path.endsWith('/');
  }

  /** Equal for two patterns that accept the same paths. */
  get signature(): string {
    const { pattern, strict, steps } = this;
    const text = pattern.kind === 'regex' ? pattern.regex.source : strict ? pattern.path : JSON.stringify(steps);
    return `${pattern.kind} ${strict} ${text}`;
  }

  matches(request: Paths): boolean {
    if (this.regex) return this.matchingSpelling(this.regex, request) !== undefined;
    const given = splitPath(this.strict ? request.path : request.foldedPath);
    const wanted = this.strict ? this.segments : this.steps;
    const extra = given.length - wanted.length;
    if (extra < 0 || (extra > 0 && this.pattern.kind === 'exact')) return false;
    if (this.strict && extra === 0 && given.length > 0) {
      const hasSlash = request.path.endsWith('/');
      if (this.pattern.kind === 'exact' ? hasSlash !== this.finalSlash : this.finalSlash && !hasSlash) return false;
    }
    return this.steps.every((step, i) => step === undefined || given[i] === wanted[i]);
  }

  param(request: Request, name: string): string | undefined {
    if (this.regex) return this.regex.group(this.matchingSpelling(this.regex, request) ?? '', name);
    return splitPath(request.path)[this.segments.indexOf(`:${name}`)];
  }

  /** The first of the ways to read the request's path that `regex` matches. */
  private matchingSpelling(regex: LinearRegex, { path, wirePath }: Paths): string | undefined {
    const match = this.withEitherEnding(regex, path);
    if (match || !wirePath.includes('%') || !/%3b/i.test(wirePath)) return match;
    // To most servers an encoded semicolon is part of a name, and starts no parameter.
    return this.withEitherEnding(regex, percentDecode(stripParameters(wirePath)).replace(/[/\\]+/g, '/'));
  }

  private withEitherEnding(regex: LinearRegex, path: string): string | undefined {
    if (regex.test(path)) return path;
    if (this.strict || path === '/') return undefined;
    const other = path.endsWith('/') ? path.slice(0, -1) : `${path}/`;
    return regex.test(other) ? other : undefined;
  }
}
