import { createHmac } from 'node:crypto';
import type { KeyPart } from '../../keys/sources.js';
import { keyOf } from '../../keys/keys.js';
import type { RoutedRequest } from '../../routing/routed-request.js';
import { hashOf, mixed } from '../../util/hash.js';
import { digest } from '../../util/text.js';
import type { Pool } from './pool.js';
import type { Target } from './target.js';

const NONE: readonly Target[] = [];

/** Ties one request of a `sticky` upstream to a target. */
export abstract class Affinity {
  private target: Target | undefined;

  /** Its own target unless that is lost, whether or not it is busy or paused; otherwise the one that it moves to. */
  choose(avoid = NONE): Target | undefined {
    const isFit = (target: Target): boolean => !target.isLost && !avoid.includes(target);
    return this.target && isFit(this.target) ? this.target : (this.target = this.find(isFit, avoid));
  }

  /** The Set-Cookie that keeps its client on `target`, if one is needed. */
  cookieFor(_target: Target): string | undefined {
    return undefined;
  }

  protected abstract find(isFit: (target: Target) => boolean, avoid: readonly Target[]): Target | undefined;
}

/** The names of a pool's targets in cookies. Without the secret, one could try every private address against a hash. */
export class TargetTokens {
  readonly cookie: string;
  readonly targets = new Map<string, Target>();
  readonly tokens = new Map<Target, string>();

  constructor({ upstream, targets }: Pool, secret: string) {
    this.cookie = `weir_target_${digest(upstream.id).slice(1, 7)}`;
    for (const target of targets) {
      const token = `1.${createHmac('sha256', secret).update(`target ${target.id}`).digest('base64url').slice(0, 16)}`;
      this.targets.set(token, target);
      this.tokens.set(target, token);
    }
  }
}

export class CookieAffinity extends Affinity {
  private readonly token: string | undefined;

  /** Takes the cookie out of the request, so that the upstream never sees it. */
  constructor(
    private readonly pool: Pool,
    private readonly routed: RoutedRequest,
  ) {
    super();
    this.token = routed.request.takeCookie(pool.tokens.cookie);
  }

  /** A payment or a sign-in comes back by a POST from another site, and must reach the session too. */
  override cookieFor(target: Target): string | undefined {
    const { cookie, tokens } = this.pool.tokens;
    const token = tokens.get(target);
    if (!token || token === this.token) return undefined;
    const overTls = this.routed.request.publicScheme === 'https' ? '; Secure; SameSite=None' : '';
    return `${cookie}=${token}; Path=/; HttpOnly${overTls}`;
  }

  protected find(isFit: (target: Target) => boolean, avoid: readonly Target[]): Target | undefined {
    const { pool } = this;
    const own = pool.tokens.targets.get(this.token ?? '');
    return own && isFit(own) ? own : (pool.pick(undefined, avoid) ?? pool.best(isFit));
  }
}

/** Weighted rendezvous hashing: when a target comes or goes, only the keys that are its own move. */
export class KeyAffinity extends Affinity {
  private readonly hash: number;

  constructor(
    private readonly pool: Pool,
    key: readonly KeyPart[],
    routed: RoutedRequest,
  ) {
    super();
    this.hash = hashOf(keyOf(key, routed));
  }

  protected find(isFit: (target: Target) => boolean): Target | undefined {
    let [best, bestScore]: [Target | undefined, number] = [undefined, 0];
    for (const target of this.pool.targets) {
      if (!isFit(target) || (best && target.tier > best.tier)) continue;
      const score = target.weight / -Math.log((mixed(this.hash ^ target.hash) + 0.5) / 2 ** 32);
      if (!best || target.tier < best.tier || score > bestScore) [best, bestScore] = [target, score];
    }
    return best;
  }
}
