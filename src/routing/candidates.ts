import type { Route } from '../config/model.js';
import type { Clause } from '../config/schema/conditions.js';
import { allowsMethod, compileCondition, valueEntries, type Test, type ValueEntry } from './conditions.js';
import { PathPattern } from './path-pattern.js';
import { byPrecedence } from './precedence.js';
import type { Request } from './request.js';

/** A route, with one of the alternatives of its `when`. */
export class Candidate {
  readonly pattern: PathPattern;
  private readonly holds: Test | undefined;

  constructor(
    readonly route: Route,
    readonly clause: Clause | undefined,
    readonly fileOrder: number,
  ) {
    this.pattern = new PathPattern(route.pattern, route.strict_path);
    this.holds = clause && compileCondition([clause]);
  }

  /** All that is left to check once the router has walked here by host and by path in lower case. */
  accepts(request: Request): boolean {
    const { methods, strict_path, pattern } = this.route;
    if (methods && !allowsMethod(methods, request.method)) return false;
    if ((strict_path || pattern.kind === 'regex') && !this.pattern.matches(request)) return false;
    return !this.holds || this.holds(request);
  }
}

export function candidatesOf(route: Route, fileOrder: number): Candidate[] {
  return (route.when ?? [undefined]).map((clause) => new Candidate(route, clause, fileOrder));
}

/** A list up to this long is searched in order, with no index. */
const SHORT_LIST = 8;

interface ValueIndex {
  source: ValueEntry['source'];
  name: string;
  /** Places in the sorted list, ascending, by the value that they need. */
  places: Map<string, number[]>;
}

/**
 * Routes that share a host and a path. When they are many, as with a route for each tenant's header,
 * those that need an exact value are found by that value.
 */
export class Candidates {
  private readonly all: Candidate[] = [];
  private readonly unindexed: number[] = [];
  private indexes: ValueIndex[] | undefined;

  add(candidate: Candidate): void {
    this.all.push(candidate);
  }

  /** Call once, after the last `add`. */
  seal(): void {
    this.all.sort(byPrecedence);
    const exactEntries = this.all.map(({ clause }) =>
      clause && this.all.length > SHORT_LIST ? valueEntries(clause).filter(({ test }) => typeof test === 'string') : [],
    );
    const id = ({ source, name, test }: ValueEntry): string => JSON.stringify([source, name, test]);
    const uses = new Map<string, number>();
    for (const entry of exactEntries.flat()) uses.set(id(entry), (uses.get(id(entry)) ?? 0) + 1);

    const indexes = new Map<string, ValueIndex>();
    exactEntries.forEach((entries, place) => {
      const [rarest] = entries.sort((a, b) => uses.get(id(a))! - uses.get(id(b))!);
      if (!rarest) return void this.unindexed.push(place);
      const { source, name } = rarest;
      const index = indexes.get(`${source} ${name}`) ?? { source, name, places: new Map<string, number[]>() };
      indexes.set(`${source} ${name}`, index);
      const places = index.places.get(rarest.test as string);
      if (places) places.push(place);
      else index.places.set(rarest.test as string, [place]);
    });
    if (indexes.size > 0) this.indexes = [...indexes.values()];
  }

  best(request: Request): Candidate | undefined {
    let best = this.firstAccepting(this.unindexed, request, this.all.length);
    if (this.indexes) {
      for (const { source, name, places } of this.indexes) {
        for (const value of request.values(source, name))
          best = this.firstAccepting(places.get(value) ?? [], request, best);
      }
    }
    return best < this.all.length ? this.all[best] : undefined;
  }

  private firstAccepting(places: readonly number[], request: Request, toBeat: number): number {
    for (const place of places) {
      if (place >= toBeat) break;
      if (this.all[place]!.accepts(request)) return place;
    }
    return toBeat;
  }
}
