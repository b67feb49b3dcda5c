import type * as Jose from 'jose';
import type { Clock } from '../util/time/clock.js';
import { codeOf, messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { RemoteText } from '../http/remote-text.js';
import { DAY, MB, MINUTE, SECOND } from '../util/units.js';

const REFRESH_AFTER = 10 * MINUTE;
/** How long the last good keys serve while the issuer cannot be reached. */
const USABLE_FOR = DAY;
/** A token with an unknown key may follow a rotation, but anyone can send one, so it causes a fetch only this often. */
const UNKNOWN_KEY_COOLDOWN = 30 * SECOND;
/** With usable keys in hand, a token waits only this long for newer ones. */
const REFRESH_WAIT = 500;
const FIRST_BACKOFF = SECOND;
const LONGEST_BACKOFF = 30 * SECOND;

/** Nothing is known of a token, because the issuer's keys cannot be fetched. */
export class KeysUnavailable extends Error {}

/** A key set as it was fetched, at a time on the wall clock. */
export interface FetchedKeys {
  url: string;
  text: string;
  at: number;
}

/** Holds the last good keys for those who have not fetched them: the next config, and other workers. */
export interface KeyArchive {
  keep(keys: FetchedKeys): void;
  latest(): MaybePromise<FetchedKeys | undefined>;
}

export class LocalKeyArchive implements KeyArchive {
  private keys: FetchedKeys | undefined;

  keep(keys: FetchedKeys): void {
    this.keys = keys;
  }

  latest(): FetchedKeys | undefined {
    return this.keys;
  }
}

/** What verifying tokens needs from around it. */
export interface TokenEnvironment {
  clock: Clock;
  log: Log;
  keyArchive: KeyArchive;
}

/** The keys that an issuer publishes. One fetch serves all tokens, and the last good keys outlast an outage. */
export class Jwks {
  private readonly remote: RemoteText;
  private readonly clock: Clock;
  private keys: Jose.JWTVerifyGetKey | undefined;
  private fetchedAt = -Infinity;
  private fetching: Promise<void> | undefined;
  private failure: { cause: string; backoff: number; retryAt: number } | undefined;

  constructor(
    url: string,
    private readonly jose: typeof Jose,
    private readonly environment: TokenEnvironment,
  ) {
    this.clock = environment.clock;
    this.remote = new RemoteText(url, MB, 'manual');
  }

  /** @throws KeysUnavailable, or jose's error for a token that fits no key */
  readonly keyFor: Jose.JWTVerifyGetKey = async (...token) => {
    if (this.age >= REFRESH_AFTER) await this.refreshStale();
    try {
      return await this.usableKeys()(...token);
    } catch (error) {
      if (codeOf(error) !== 'ERR_JWKS_NO_MATCHING_KEY' || this.age < UNKNOWN_KEY_COOLDOWN) throw error;
      await this.refresh();
      if (this.failure) throw new KeysUnavailable(this.failure.cause);
      return this.usableKeys()(...token);
    }
  };

  private get age(): number {
    return this.clock.now() - this.fetchedAt;
  }

  private usableKeys(): Jose.JWTVerifyGetKey {
    if (this.keys && this.age < USABLE_FOR) return this.keys;
    throw new KeysUnavailable(this.failure?.cause);
  }

  private adopt({ text, at }: FetchedKeys): void {
    this.keys = this.jose.createLocalJWKSet(JSON.parse(text) as Jose.JSONWebKeySet);
    this.fetchedAt = this.clock.now() - Math.max(0, this.clock.wall() - at);
  }

  private async refreshStale(): Promise<void> {
    const archived = await this.environment.keyArchive.latest();
    if (archived?.url === this.remote.href && this.clock.wall() - archived.at < this.age - SECOND) this.adopt(archived);
    if (this.age < REFRESH_AFTER) return;
    const isUnderway = this.fetching !== undefined;
    const refreshed = this.refresh();
    if (this.age >= USABLE_FOR) return refreshed;
    if (isUnderway || this.failure) return;
    await Promise.race([refreshed, new Promise<void>((resolve) => this.clock.idly(REFRESH_WAIT, resolve))]);
  }

  /** Never rejects. It does nothing while backing off. */
  private async refresh(): Promise<void> {
    if (this.failure && this.clock.now() < this.failure.retryAt) return;
    await (this.fetching ??= this.fetch().finally(() => (this.fetching = undefined)));
  }

  private async fetch(): Promise<void> {
    const { log, keyArchive } = this.environment;
    try {
      const fetched = { url: this.remote.href, text: await this.remote.fetch(), at: this.clock.wall() };
      this.adopt(fetched);
      keyArchive.keep(fetched);
      if (this.failure) log.info({}, 'The keys that verify tokens can be fetched again');
      this.failure = undefined;
    } catch (error) {
      const cause = error instanceof SyntaxError ? `${this.remote.shown} is not JSON` : messageOf(error);
      const outcome = this.age < USABLE_FOR ? 'The last good keys serve for up to a day' : 'Tokens get 503';
      if (!this.failure) log.warn({}, `auth.jwt.jwks_url gives no keys (${cause}). ${outcome}.`);
      const backoff = this.failure ? Math.min(2 * this.failure.backoff, LONGEST_BACKOFF) : FIRST_BACKOFF;
      this.failure = { cause, backoff, retryAt: this.clock.now() + backoff };
    }
  }
}
