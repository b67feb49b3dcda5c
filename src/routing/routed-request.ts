import type { Route } from '../config/model.js';
import type { KeySubject } from '../keys/sources.js';
import type { Candidate } from './candidates.js';
import type { Request } from './request.js';

/** A request, with the route that it has matched. */
export class RoutedRequest implements KeySubject {
  readonly route: Route;

  constructor(
    readonly request: Request,
    readonly match: Candidate,
  ) {
    this.route = match.route;
  }

  /** Whether its route requires authentication, and it is not authenticated. */
  get failsAuth(): boolean {
    return this.route.auth === 'required' && !this.request.identity;
  }

  param(name: string): string | undefined {
    return this.match.pattern.param(this.request, name);
  }
}
