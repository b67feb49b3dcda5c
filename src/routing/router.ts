import type { Route } from '../config/model.js';
import { Candidates, candidatesOf, type Candidate } from './candidates.js';
import { byPrecedence, findByHost, PATH_KINDS } from './precedence.js';
import type { Request } from './request.js';

/** A node in a tree of path segments. */
class Branch {
  literals: Map<string, Branch> | undefined;
  param: Branch | undefined;
  routes: Candidates | undefined;

  grow(steps: readonly (string | undefined)[]): Branch {
    return steps.reduce<Branch>((branch, step) => {
      if (step === undefined) return (branch.param ??= new Branch());
      branch.literals ??= new Map();
      if (!branch.literals.has(step)) branch.literals.set(step, new Branch());
      return branch.literals.get(step)!;
    }, this);
  }

  /**
   * The best match at or below this branch.
   * @param start where the next segment starts in the request's folded path
   */
  find(request: Request, start: number, mustEnd: boolean): Candidate | undefined {
    const path = request.foldedPath;
    if (start >= path.length) return this.routes?.best(request);
    if (this.literals || this.param) {
      const slash = path.indexOf('/', start);
      const end = slash < 0 ? path.length : slash;
      const literal = this.literals?.get(path.slice(start, end))?.find(request, end + 1, mustEnd);
      const param = this.param?.find(request, end + 1, mustEnd);
      if (literal && (!param || byPrecedence(literal, param) < 0)) return literal;
      if (param) return param;
    }
    return mustEnd ? undefined : this.routes?.best(request);
  }
}

/** The routes of one host. */
class Site {
  private readonly trees = { exact: new Branch(), path: new Branch() };
  private readonly regexes: Candidate[] = [];
  private readonly lists = new Set<Candidates>();
  /** The kinds of pattern that this host's routes use, in order of precedence. */
  private kinds: Route['pattern']['kind'][] = [];

  add(candidate: Candidate): void {
    const { kind } = candidate.route.pattern;
    if (!this.kinds.includes(kind))
      this.kinds = PATH_KINDS.filter((each) => each === kind || this.kinds.includes(each));
    if (kind === 'regex') return void this.regexes.push(candidate);
    const branch = this.trees[kind].grow(candidate.pattern.steps);
    (branch.routes ??= new Candidates()).add(candidate);
    this.lists.add(branch.routes);
  }

  /** Call once, after the last `add`. */
  seal(): void {
    this.regexes.sort(byPrecedence);
    for (const list of this.lists) list.seal();
    this.lists.clear();
  }

  find(request: Request): Candidate | undefined {
    for (const kind of this.kinds) {
      const found =
        kind === 'regex'
          ? this.regexes.find((candidate) => candidate.accepts(request))
          : this.trees[kind].find(request, 1, kind === 'exact');
      if (found) return found;
    }
    return undefined;
  }
}

/** An index of routes, which finds the one that takes precedence. Only regex routes add to the cost of a match. */
export class Router {
  private readonly anyHost = new Site();
  /** By the `host` setting. */
  private readonly sites = new Map([['', this.anyHost]]);

  constructor(routes: readonly Route[]) {
    for (const candidate of routes.flatMap(candidatesOf)) {
      for (const host of candidate.route.host ?? ['']) {
        const site = this.sites.get(host) ?? new Site();
        this.sites.set(host, site);
        site.add(candidate);
      }
    }
    for (const site of this.sites.values()) site.seal();
  }

  match(request: Request): Candidate | undefined {
    if (this.sites.size === 1) return this.anyHost.find(request);
    return findByHost(request.host, (setting) => this.sites.get(setting)?.find(request));
  }
}
