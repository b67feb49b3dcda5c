import type { Route } from '../config/model.js';
import { Candidate } from './candidates.js';
import { allowsMethod, compileEntries } from './conditions.js';
import type { Request } from './request.js';

export interface ShadowedRoute {
  route: string;
  why: string;
}

const KINDS = ['path', 'regex', 'exact'];
const TIE_BREAKS = [
  'names its methods',
  'has more header conditions',
  'has more query conditions',
  'has more conditions',
  'comes first in the file',
];

/** Why each other route whose path fits the request does not get it. The router has chosen; this only puts it in words. */
export function shadowedRoutes(
  routes: readonly Route[],
  request: Request,
  winner: Candidate | undefined,
): ShadowedRoute[] {
  return routes.flatMap((route, fileOrder) => {
    const candidates = (route.when ?? [undefined]).map((clause) => new Candidate(route, clause, fileOrder));
    if (route === winner?.route || !candidates[0]!.pattern.matches(request)) return [];
    const fitting = candidates.find((candidate) => candidate.accepts(request));
    if (hostRank(route, request) < 0) return { route: route.name, why: `it is for ${route.host!.join(', ')}` };
    return {
      route: route.name,
      why: fitting && winner ? outranking(winner, fitting, request) : misfit(candidates[0]!, request),
    };
  });
}

function misfit({ route: { methods }, clause }: Candidate, request: Request): string {
  if (methods && !allowsMethod(methods, request.method)) return `it is for ${methods.join(', ')}`;
  const failing = [...compileEntries(clause ?? {})].flatMap(([label, holds]) => (holds(request) ? [] : label));
  return `its condition on ${failing.join(' and ')} does not hold`;
}

function outranking(winner: Candidate, loser: Candidate, request: Request): string {
  const [ours, theirs] = [winner.route.pattern.kind, loser.route.pattern.kind];
  const { name } = winner.route;
  if (hostRank(winner.route, request) > hostRank(loser.route, request)) return `${name} has a more specific host`;
  if (KINDS.indexOf(ours) > KINDS.indexOf(theirs)) return `${ours} outranks ${theirs}`;
  if (ours === 'regex') return `${name} comes first in the file`;
  const { steps } = winner.pattern;
  if (steps.length > loser.pattern.steps.length) return `${name} has a longer path`;
  if (steps.some((step, i) => step !== loser.pattern.steps[i]))
    return `${name} has a literal segment where this has a :name`;
  return `${name} ${TIE_BREAKS[winner.specificity.findIndex((value, i) => value !== loser.specificity[i])]}`;
}

/** Higher is more specific, and below zero does not match. */
function hostRank({ host: hosts }: Route, { host }: Request): number {
  const rank = (pattern: string): number =>
    pattern === host
      ? Infinity
      : pattern.startsWith('*') && host.slice(1).endsWith(pattern.slice(1))
        ? pattern.length
        : -1;
  return hosts ? Math.max(...hosts.map(rank)) : 0;
}
