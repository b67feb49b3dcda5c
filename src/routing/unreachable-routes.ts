import type { Finding } from '../config/diagnostics/diagnostics.js';
import type { Route } from '../config/model.js';
import { fingerprint } from '../config/schema/conditions.js';
import { candidatesOf, type Candidate } from './candidates.js';
import { byPrecedence } from './precedence.js';

/** Finds routes that can never match, because others take all their requests. */
export function* unreachableRoutes(routes: readonly Route[]): Generator<Finding> {
  const candidates = routes.map(candidatesOf);
  const winners = new Map<string, Candidate>();
  for (const candidate of candidates.flat()) {
    for (const [, id] of requestKindsOf(candidate)) {
      const other = winners.get(id);
      if (!other || byPrecedence(candidate, other) < 0) winners.set(id, candidate);
    }
  }
  const catchAlls = candidates
    .flat()
    .filter(({ route }) => route.pattern.kind === 'regex' && !route.methods && !route.when);
  for (const [index, route] of routes.entries()) {
    const takers = (candidates[index] ?? []).flatMap((candidate) =>
      requestKindsOf(candidate).map(
        ([host, id]) => catchAlls.find((other) => covers(other, candidate, host)) ?? winners.get(id),
      ),
    );
    if (takers.some((taker) => taker?.route === route)) continue;
    yield { path: route.origin, message: `is never reached: route "${takers[0]?.route.name}" takes all its requests` };
  }
}

/** Candidates with an id in common fit just the same requests of that host and method. */
function requestKindsOf({ route, pattern, clause }: Candidate): [host: string, id: string][] {
  const rest = `${pattern.signature} ${clause ? fingerprint(clause) : ''}`;
  return (route.host ?? ['']).flatMap((host) =>
    (route.methods ?? ['']).map((method): [string, string] => [host, `${host} ${method} ${rest}`]),
  );
}

/** Whether a regex route outranks a prefix route, and seems to match all that it does. */
function covers(regex: Candidate, candidate: Candidate, host: string): boolean {
  const { pattern } = candidate.route;
  if (pattern.kind !== 'path' || !(regex.route.host ?? ['']).includes(host) || byPrecedence(regex, candidate) > 0)
    return false;
  const base = pattern.path.replace(/\/$/, '');
  return [base || '/', `${base}/0`, `${base}/a-z/.~`].every((path) =>
    regex.pattern.matches({ path, wirePath: path, foldedPath: path.toLowerCase() }),
  );
}
