import type { ForwardingRoute, Route } from '../config/model.js';
import { endOfSegments } from '../http/paths.js';
import type { KeySubject } from '../keys/sources.js';
import type { Candidate } from './candidates.js';
import type { Request } from './request.js';

/** A request whose route leads to an upstream. */
export type ForwardedRequest = RoutedRequest & { readonly route: ForwardingRoute };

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

  /** Whether it is carried as a gRPC call. Nothing else may pass for one, as calls are spared some bounds. */
  get isCall(): boolean {
    return this.request.isGrpc && this.route.upstream?.http2 === true;
  }

  /** The start of its path that `path` or `exact` matched, as the client spelt it. */
  get matchedPrefix(): string {
    const { wirePath } = this.request;
    return wirePath.slice(0, endOfSegments(wirePath, this.match.pattern.steps.length));
  }

  isForwarded(): this is ForwardedRequest {
    return this.route.answer === undefined;
  }

  param(name: string): string | undefined {
    return this.match.pattern.param(this.request, name);
  }
}
