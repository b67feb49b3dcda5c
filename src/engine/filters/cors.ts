import { addVary, removeHeaders, type RawHeaders } from '../../http/headers.js';
import { SECOND } from '../../util/units.js';
import type { Route } from '../../config/model.js';
import type { Clause } from '../../config/schema/conditions.js';
import type { CorsSettings } from '../../config/schema/cors.js';
import type { Candidate } from '../../routing/candidates.js';
import { allowsMethod } from '../../routing/conditions.js';
import type { Request } from '../../routing/request.js';
import { Router } from '../../routing/router.js';
import type { LocalReply } from '../local-reply.js';

const OWN_HEADERS =
  'Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, RateLimit, RateLimit-Policy, ' +
  'X-Request-Id, WWW-Authenticate';

/** Finds the route that a preflight asks about, which is the route of the request that is to follow it. */
export class Preflights {
  /** A preflight has none of that request's headers or cookies, so routes with `cors` are tried without those tests. */
  private readonly lenient: Router;

  constructor(
    routes: readonly Route[],
    private readonly router: Router,
  ) {
    const untested = (clause: Clause): Clause => ({ ...clause, headers: undefined, cookies: undefined });
    const conditional = routes
      .filter(({ cors, when }) => cors && when)
      .map((route) => ({ ...route, when: route.when!.map(untested) }));
    this.lenient = new Router([...conditional, ...routes.filter(({ cors, when }) => !cors || !when)]);
  }

  /** Undefined unless `request` is a preflight for a route that has `cors`. */
  match(request: Request): { match: Candidate; cors: CorsSettings } | undefined {
    const method =
      request.method === 'OPTIONS' && request.header('origin') && request.header('access-control-request-method');
    if (!method) return undefined;
    const toFollow = request.with({ method });
    const matches = [this.lenient.match(toFollow), this.router.match(toFollow)];
    const usable = matches.flatMap((match) => (match?.route.cors ? { match, cors: match.route.cors } : []));
    return usable.find(({ cors }) => allowedOrigin(cors, request)) ?? usable[0];
  }
}

/** Undefined if the page may not make the request. */
export function answerPreflight(cors: CorsSettings, request: Request): LocalReply | undefined {
  const method = request.header('access-control-request-method')!;
  if (!allowedOrigin(cors, request) || (cors.methods && !allowsMethod(cors.methods, method))) return undefined;
  const headers = [
    'Access-Control-Allow-Methods',
    method,
    'Access-Control-Max-Age',
    `${Math.floor(cors.max_age / SECOND)}`,
  ];
  const allowed = cors.headers?.join(', ') ?? request.header('access-control-request-headers');
  if (allowed) headers.push('Access-Control-Allow-Headers', allowed);
  addVary(headers, 'Access-Control-Request-Method, Access-Control-Request-Headers');
  return { status: 204, headers, body: '' };
}

/** The route's CORS settings replace the upstream's. */
export function addCorsHeaders(headers: RawHeaders, cors: CorsSettings, request: Request): void {
  removeHeaders(
    headers,
    (name) => name === 'access-control-allow-origin' || name === 'access-control-allow-credentials',
  );
  const origin = allowedOrigin(cors, request);
  if (origin !== '*') addVary(headers, 'Origin');
  if (!origin) return;
  headers.push('Access-Control-Allow-Origin', origin);
  headers.push('Access-Control-Expose-Headers', [OWN_HEADERS, ...cors.expose].join(', '));
  if (cors.credentials) headers.push('Access-Control-Allow-Credentials', 'true');
}

function allowedOrigin({ origins }: CorsSettings, request: Request): string | undefined {
  if (origins.includes('*')) return '*';
  const origin = request.header('origin');
  if (!origin) return undefined;
  const matches = (allowed: string): boolean => {
    const [start = '', end] = allowed.split('*');
    if (end === undefined) return origin === allowed;
    return (
      origin.startsWith(start) && origin.endsWith(end) && /^[\w.-]+$/.test(origin.slice(start.length, -end.length))
    );
  };
  return origins.some(matches) ? origin : undefined;
}
