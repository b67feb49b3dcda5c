import { createPublicKey, createSecretKey } from 'node:crypto';
import type * as Jose from 'jose';
import type { LRUCache } from 'lru-cache';
import type { Clock } from '../util/time/clock.js';
import { messageOf } from '../util/errors.js';
import { detached } from '../util/text.js';
import { MB, MINUTE, SECOND } from '../util/units.js';
import type { Claims } from '../keys/claims.js';
import type { JwtSettings } from '../config/schema/identity.js';
import { Jwks, KeysUnavailable, type TokenEnvironment } from './jwks.js';

/** Why a credential was not accepted. */
export class AuthFailure {
  /** @param isUndecidable whether the issuer's keys cannot be fetched, so that nothing is known of the token */
  constructor(
    readonly reason: string,
    readonly isUndecidable = false,
  ) {}
}

export type Verdict = Claims | AuthFailure;

const NOT_A_TOKEN = new AuthFailure('the bearer token is not a JWT');

/** How long a token is trusted without being verified again, so that withdrawing a key takes effect. */
const TRUST_FOR = 5 * MINUTE;
const DISTRUST_FOR = SECOND;
const CACHE_SIZE = 32 * MB;
/** An issuer whose clock is ahead of ours makes tokens that are not valid yet. */
const NBF_TOLERANCE = MINUTE;
const NO_EXPIRY = 'it has no exp claim; to accept such tokens, add waive: [exp] under auth.jwt';

export function looksLikeJwt(text: string): boolean {
  return /^[\w-]+\.[\w-]+\.[\w-]+$/.test(text);
}

interface Remembered {
  verdict: Verdict;
  /** On the wall clock, as a token's expiry is. */
  until: number;
}

/** Verifies JSON Web Tokens, and remembers the outcome so that a known token is answered at once. */
export class TokenVerifier {
  private readonly clock: Clock;
  private cache: LRUCache<string, Remembered> | undefined;
  private readonly pending = new Map<string, Promise<Verdict>>();
  private readonly verifier: Promise<(token: string) => Promise<Jose.JWTVerifyResult>>;

  constructor(
    readonly settings: JwtSettings,
    private readonly environment: TokenEnvironment,
  ) {
    this.clock = environment.clock;
    this.verifier = this.load();
  }

  check(token: string): Verdict | Promise<Verdict> {
    const known = this.cache?.get(token);
    if (known && this.clock.wall() < known.until) return known.verdict;
    if (!looksLikeJwt(token)) return NOT_A_TOKEN;
    let verdict = this.pending.get(token);
    if (!verdict) this.pending.set(token, (verdict = this.verify(token)));
    return verdict;
  }

  private async load(): TokenVerifier['verifier'] {
    const [jose, { LRUCache }] = await Promise.all([import('jose'), import('lru-cache')]);
    this.cache = new LRUCache({ maxSize: CACHE_SIZE, sizeCalculation: (_, token) => 2 * token.length + 200 });
    const { jwks_url, secret, public_key, issuer, audience } = this.settings;
    // jose accepts only the algorithms that fit the kind of key, and never "none".
    const key = secret ? createSecretKey(Buffer.from(secret)) : public_key ? createPublicKey(public_key) : undefined;
    const keys = key ? () => key : new Jwks(jwks_url!, jose, this.environment).keyFor;
    const options = { issuer, audience, clockTolerance: NBF_TOLERANCE / SECOND };
    return (token) => jose.jwtVerify(token, keys, { ...options, currentDate: new Date(this.clock.wall()) });
  }

  private async verify(token: string): Promise<Verdict> {
    let known: Remembered;
    try {
      const { payload } = await (await this.verifier)(token);
      known = { verdict: payload, until: Math.min(this.clock.wall() + TRUST_FOR, this.expiryOf(payload)) };
    } catch (error) {
      const verdict =
        error instanceof KeysUnavailable
          ? new AuthFailure(`auth.jwt.jwks_url gives no keys: ${error.message}`, true)
          : new AuthFailure(`the token is not valid: ${messageOf(error).slice(0, 200)}`);
      known = { verdict, until: this.clock.wall() + DISTRUST_FOR };
    }
    this.pending.delete(token);
    this.cache?.set(detached(token), known);
    return known.verdict;
  }

  /** jose's tolerance covers `exp` as well as `nbf`, so the expiry is checked again here, with none. */
  private expiryOf({ exp }: Jose.JWTPayload): number {
    if (exp === undefined && !this.settings.waive.includes('exp')) throw new Error(NO_EXPIRY);
    const expiry = (exp ?? Infinity) * SECOND;
    if (expiry <= this.clock.wall()) throw new Error('it has expired');
    return expiry;
  }
}
