import type { Route } from '../config/model.js';
import { candidatesOf, type Candidate } from './candidates.js';
import { allowsMethod, compileEntries } from './conditions.js';
import { findByHost, whyOutranks } from './precedence.js';
import type { Request } from './request.js';

export interface ShadowedRoute {
  route: string;
  why: string;
}

/** For each other route whose path fits the request, why it does not get the request. */
export function shadowedRoutes(
  routes: readonly Route[],
  request: Request,
  winner: Candidate | undefined,
): ShadowedRoute[] {
  const hostOf = ({ host = [''] }: Route): { setting: string } | undefined =>
    findByHost(request.host, (setting) => (host.includes(setting) ? { setting } : undefined));
  const why = (candidate: Candidate): string | undefined => {
    const host = hostOf(candidate.route);
    if (!host) return `it is for ${candidate.route.host?.join(', ')}`;
    if (!winner || !candidate.accepts(request)) return misfit(candidate, request);
    if (host.setting !== hostOf(winner.route)?.setting) return `${winner.route.name} has a more specific host`;
    return whyOutranks(winner, candidate);
  };
  return routes.flatMap((route, fileOrder) => {
    const candidates = candidatesOf(route, fileOrder);
    const closest = candidates.find((candidate) => candidate.accepts(request)) ?? candidates[0];
    const reason = route !== winner?.route && closest?.pattern.matches(request) && why(closest);
    return reason ? { route: route.name, why: reason } : [];
  });
}

function misfit({ route: { methods }, clause }: Candidate, request: Request): string {
  if (methods && !allowsMethod(methods, request.method)) return `it is for ${methods.join(', ')}`;
  const failing = [...compileEntries(clause ?? {})].flatMap(([label, holds]) => (holds(request) ? [] : label));
  return `its condition on ${failing.join(' and ')} does not hold`;
}
