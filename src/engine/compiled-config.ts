import { isDeepStrictEqual } from 'node:util';
import type { Clock } from '../util/time/clock.js';
import { removeHeaders } from '../http/headers.js';
import type { Log } from '../util/log.js';
import type { Config, Route } from '../config/model.js';
import { ClientAddresses } from '../auth/client-address.js';
import { compileCondition, type Test } from '../routing/conditions.js';
import { Identifier } from '../auth/authenticator.js';
import { Request } from '../routing/request.js';
import { Router } from '../routing/router.js';
import { Tokens } from '../auth/tokens.js';
import { Biller } from './limit-resolver.js';
import { Preflights } from './filters/cors.js';
import { KeyGuesses } from './key-guesses.js';

/** A config compiled for deciding on requests. A request keeps the plan that it arrived under. */
export class Plan {
  readonly router: Router;
  readonly addresses: ClientAddresses;
  readonly preflights: Preflights | undefined;
  readonly identifier: Identifier;
  readonly biller: Biller;
  readonly guesses: KeyGuesses;
  private readonly denials = new Map<Route, Test>();

  constructor(
    readonly config: Config,
    former: Plan | undefined,
    clock: Clock,
    log: Log,
  ) {
    const { routes, auth } = config;
    this.router = new Router(routes);
    this.preflights = routes.some(({ cors }) => cors) ? new Preflights(routes, this.router) : undefined;
    this.addresses = new ClientAddresses(config, log);
    // Fetched keys and verified tokens outlast a reload that leaves their settings alone.
    const tokens = former?.identifier.tokens;
    const isSame = isDeepStrictEqual(auth.jwt, tokens?.settings);
    this.identifier = new Identifier(config, isSame ? tokens : auth.jwt && new Tokens(auth.jwt, clock, log));
    this.biller = new Biller(config);
    this.guesses = new KeyGuesses(config, this.biller, former?.guesses, clock);
    for (const route of routes) if (route.deny.length > 0) this.denials.set(route, compileCondition(route.deny));
  }

  /** Whether the other way of reading its path would put a request under other rules. */
  isAmbiguous(route: Route, request: Request): boolean {
    if (request.otherPath === undefined) return false;
    const { method, peer, scheme, origin, authority } = request;
    const headers = [...request.headers];
    removeHeaders(headers, (name) => name === 'host');
    if (authority) headers.push('Host', authority);
    const other = new Request({ method, url: request.otherPath + request.search, headers, peer, scheme }, origin);
    if (this.router.match(other)?.route !== route || this.denies(route, other)) return true;
    return route.limits.some((limit) => this.biller.appliesTo(limit, other) !== this.biller.appliesTo(limit, request));
  }

  denies(route: Route, request: Request): boolean {
    return route.deny.length > 0 && this.denials.get(route)!(request);
  }
}
