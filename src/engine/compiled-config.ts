import { isDeepStrictEqual } from 'node:util';
import type { Config, Route } from '../config/model.js';
import { ClientAddresses } from '../auth/client-address.js';
import { compileCondition, type Test } from '../routing/conditions.js';
import { Authenticator } from '../auth/authenticator.js';
import type { Request } from '../routing/request.js';
import { Router } from '../routing/router.js';
import type { TokenEnvironment } from '../auth/jwks.js';
import { TokenVerifier } from '../auth/tokens.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { escapesUpwards } from '../upstream/rewrite.js';
import { lacksHostFor } from './answers.js';
import type { Problem } from './local-reply.js';
import { LimitResolver } from './limit-resolver.js';
import { Preflights } from './filters/cors.js';
import { KeyGuesses } from './key-guesses.js';

/** A config compiled for deciding on requests. */
export class CompiledConfig {
  readonly router: Router;
  readonly addresses: ClientAddresses;
  readonly preflights: Preflights | undefined;
  readonly authenticator: Authenticator;
  readonly limitResolver: LimitResolver;
  readonly guesses: KeyGuesses;
  /** The protocols besides WebSocket that any route tunnels. */
  readonly upgrades: ReadonlySet<string>;
  private readonly denials = new Map<Route, Test>();

  constructor(
    readonly config: Config,
    former: CompiledConfig | undefined,
    environment: TokenEnvironment,
  ) {
    const { clock, log } = environment;
    const { routes, auth } = config;
    this.router = new Router(routes);
    this.preflights = routes.some(({ cors }) => cors) ? new Preflights(routes, this.router) : undefined;
    this.addresses = new ClientAddresses(config, log);
    // Verified tokens outlast a reload that leaves their settings alone.
    const tokens = former?.authenticator.tokens;
    const isSame = isDeepStrictEqual(auth.jwt, tokens?.settings);
    this.authenticator = new Authenticator(
      config,
      isSame ? tokens : auth.jwt && new TokenVerifier(auth.jwt, environment),
    );
    this.limitResolver = new LimitResolver(config);
    this.guesses = new KeyGuesses(config, this.limitResolver, former?.guesses, clock);
    for (const route of routes.filter(isScreened)) {
      const [denied, allowed] = [route.deny.map(compileCondition), route.allow.map(compileCondition)];
      const holdsFor = (request: Request) => (holds: Test) => holds(request);
      this.denials.set(route, (request) => denied.some(holdsFor(request)) || !allowed.every(holdsFor(request)));
    }
    this.upgrades = new Set(routes.flatMap(({ upgrades }) => upgrades));
  }

  /** Why its route refuses a request on sight, if it does. */
  screen(routed: RoutedRequest): Problem | undefined {
    const { route, request } = routed;
    if (this.isAmbiguous(route, request) || (escapesUpwards(routed) && !this.config.isEmbedded))
      return { code: 'bad_path' };
    if (this.denies(route, request)) return { code: 'denied' };
    if (route.answer && lacksHostFor(route.answer, routed)) return { code: 'bad_request', cause: 'it has no Host' };
    const isTooLarge = route.max_body < Infinity && Number(request.header('content-length')) > route.max_body;
    return isTooLarge ? { code: 'body_too_large' } : undefined;
  }

  /** Whether the other way of reading its path would put a request under other rules. */
  private isAmbiguous(route: Route, request: Request): boolean {
    if (request.otherPath === undefined) return false;
    const other = request.with({ path: request.otherPath });
    if (this.router.match(other)?.route !== route || this.denies(route, other)) return true;
    return route.limits.some(
      (limit) => this.limitResolver.appliesTo(limit, other) !== this.limitResolver.appliesTo(limit, request),
    );
  }

  private denies(route: Route, request: Request): boolean {
    return isScreened(route) && this.denials.get(route)!(request);
  }
}

function isScreened({ deny, allow }: Route): boolean {
  return deny.length > 0 || allow.length > 0;
}
