import { hash } from 'node:crypto';
import { z } from 'zod';
import { listed } from '../../util/text.js';
import { isField } from '../../keys/sources.js';
import { keyPart } from './keys.js';
import { choice, complain, many, rate, reject, scalar, section, some, text } from './parts.js';
import { priority } from './routes.js';

const url = scalar({ title: 'URL', type: 'string' }, (value) =>
  /^https?:\/\//i.test(value) && URL.canParse(value) ? value : reject('must be an http or https URL'),
);

const KEY_SOURCES = ['jwks_url', 'secret', 'public_key'] as const;
/** RFC 7518, section 3.2. A shorter secret can be found by trying guesses against any one token. */
const MIN_SECRET_BYTES = 32;

const secret = text.refine(
  (value) => Buffer.byteLength(value) >= MIN_SECRET_BYTES,
  `needs at least ${MIN_SECRET_BYTES} characters (256 bits), or it can be guessed; make one with: openssl rand -hex 32`,
);

/** What to add for each check that a shared issuer's keys need, and who gets in without it. */
const NEEDED_WITH_JWKS = {
  issuer: ['issuer: ISSUER, the iss claim of your tokens', 'any issuer that uses these keys'],
  audience: ['audience: NAME, the aud claim of tokens for this API', 'any other application'],
} as const;

const jwt = section('under auth.jwt', {
  jwks_url: url.optional().describe("Where the issuer's keys are published."),
  secret: secret.optional().describe('A shared secret of at least 32 bytes, for HS256, HS384 and HS512.'),
  public_key: text.optional().describe('A PEM public key or certificate: its text, or a file.'),
  issuer: some(text).optional().describe('`iss` must be one of these. Needed with `jwks_url`.'),
  audience: some(text).optional().describe('`aud` must include one of these. Needed with `jwks_url`.'),
  waive: many(choice('issuer', 'audience', 'exp'))
    .prefault([])
    .describe('Checks to do without. With `exp`, a token that has no expiry is accepted.'),
  consumer_claim: text.prefault('sub').describe('The claim that names the consumer. `a.b` reaches into an object.'),
  tier_claim: text.optional().describe('The claim that names the tier.'),
})
  .superRefine((settings, context) => {
    if (KEY_SOURCES.filter((name) => settings[name]).length !== 1) {
      return complain(context, [], `give exactly one of ${listed(KEY_SOURCES, 'or')}`);
    }
    for (const name of ['issuer', 'audience'] as const) {
      const isWaived = settings.waive.includes(name);
      const [addition, intruder] = NEEDED_WITH_JWKS[name];
      if (settings[name] && isWaived) complain(context, ['waive'], `${name} is both given and waived; remove one`);
      if (settings[name] || isWaived || !settings.jwks_url) continue;
      complain(context, [], `jwks_url needs ${addition}; or add waive: [${name}] to accept tokens of ${intruder}`);
    }
  })
  .meta({ id: 'JWT', description: 'Verifies `Authorization: Bearer` tokens.' });

export const auth = section('under auth', {
  api_key: keyPart
    .refine(isField, 'must be a header, query or cookie')
    .prefault('header.X-Api-Key')
    .describe('Where clients put their API key. In a header, a leading `Bearer ` is ignored.'),
  wrong_keys: rate
    .prefault('100/min')
    .describe("How many wrong API keys an address may try, besides what each route's limits allow it."),
  jwt: jwt.optional().describe('Also accept JSON Web Tokens.'),
}).meta({ id: 'Auth', description: 'How a request proves a consumer.' });

export function digestOfApiKey(key: string): string {
  return hash('sha256', key, 'hex');
}

/** Only the digest is kept. */
const apiKey = scalar({ title: 'key or sha256:HEX' }, (written) => {
  const key = written.trim() || reject('must not be empty');
  if (!/^sha256:/i.test(key)) return digestOfApiKey(key);
  return /^.{7}[0-9a-f]{64}$/i.test(key) ? key.slice(7).toLowerCase() : reject('sha256: needs 64 hex digits after it');
});

export const consumer = section('in a consumer', {
  api_keys: many(apiKey).prefault([]).describe('Its keys. With none, it is proved only by a token.'),
  tier: text.optional().describe('Its tier, unless its token names one.'),
}).meta({ id: 'Consumer', description: 'A known client.' });

const tierSettings = section('in a tier', {
  priority: priority.optional().describe("Its consumers' place in an upstream's queue, unless the route has one."),
}).meta({ id: 'Tier', description: 'A class of consumers. Limits can give each tier its own figures.' });

export const tier = z.union([tierSettings, z.null()]);

export type JwtSettings = z.output<typeof jwt>;
