import type { Config } from '../config/model.js';
import { digestOfApiKey } from '../config/schema/identity.js';
import type { CustomRefusal } from '../config/schema/refusal.js';
import { claimText, type Claims, type Identity } from '../keys/claims.js';
import { isField } from '../keys/sources.js';
import type { Request } from '../routing/request.js';
import { AuthFailure, looksLikeJwt, type TokenVerifier, type Verdict } from './tokens.js';

/** Undefined if the request offers no credential. */
export type AuthResult = Identity | AuthFailure | undefined;

export const UNKNOWN_KEY = new AuthFailure('the API key is not known');

const BEARER = /^bearer +/i;

/** Finds which consumer, if any, a request's credential belongs to. A bad credential leaves the request anonymous. */
export class Authenticator {
  /** Whether the config has any API keys or JWT settings. */
  readonly isInUse: boolean;
  /** The 401 for an anonymous request on a route that requires authentication. */
  readonly challenge: { code: 'unauthorized'; custom: CustomRefusal };
  private readonly byApiKey = new Map<string, Identity>();
  private readonly byClaims = new WeakMap<Claims, AuthResult>();

  constructor(
    private readonly config: Pick<Config, 'auth' | 'consumers' | 'tiers'>,
    readonly tokens: TokenVerifier | undefined,
  ) {
    for (const [consumer, { api_keys, tier }] of config.consumers) {
      for (const key of api_keys) this.byApiKey.set(key, { consumer, tier, claims: undefined });
    }
    this.isInUse = this.byApiKey.size > 0 || tokens !== undefined;
    const headers = new Map([['WWW-Authenticate', tokens ? 'Bearer' : 'ApiKey']]);
    this.challenge = { code: 'unauthorized', custom: { headers } };
  }

  /** The digest of the request's API key, if it has one. Looking up by digest means that timing reveals nothing. */
  apiKeyOf(request: Request): string | undefined {
    const { api_key } = this.config.auth;
    if (this.byApiKey.size === 0 || !isField(api_key)) return undefined;
    const { source, name } = api_key;
    const key = request.values(source, name)[0]?.replace(BEARER, '');
    if (!key) return undefined;
    // Where keys and tokens share a header, a token is no guess at a key.
    const digest = digestOfApiKey(key);
    const isToken = this.tokens && name === 'authorization' && key.startsWith('eyJ') && looksLikeJwt(key);
    return isToken && !this.byApiKey.has(digest) ? undefined : digest;
  }

  ownerOf(apiKey: string): Identity | undefined {
    return this.byApiKey.get(apiKey);
  }

  /** A promise only for a token that has not been seen lately. It never rejects. */
  checkToken(request: Request): AuthResult | Promise<AuthResult> {
    if (!this.tokens) return undefined;
    const authorization = request.header('authorization') ?? '';
    const scheme = BEARER.exec(authorization);
    if (!scheme) return undefined;
    const verdict = this.tokens.check(authorization.slice(scheme[0].length));
    return verdict instanceof Promise ? verdict.then((settled) => this.resultOf(settled)) : this.resultOf(verdict);
  }

  private resultOf(verdict: Verdict): AuthResult {
    if (verdict instanceof AuthFailure) return verdict;
    if (!this.byClaims.has(verdict)) this.byClaims.set(verdict, this.identityOf(verdict));
    return this.byClaims.get(verdict);
  }

  private identityOf(claims: Claims): AuthResult {
    const { consumer_claim, tier_claim } = this.tokens!.settings;
    const consumer = claimText(claims, consumer_claim);
    if (consumer === undefined) return new AuthFailure(`the token has no ${consumer_claim} claim`);
    const claimed = tier_claim && claimText(claims, tier_claim);
    const tier = claimed && this.config.tiers.has(claimed) ? claimed : this.config.consumers.get(consumer)?.tier;
    return { consumer, tier, claims };
  }
}
