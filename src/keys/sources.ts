import { digest } from '../util/text.js';
import { claimText, type Identity } from './claims.js';
import { consumerKey, showable } from './syntax.js';

export type FieldSource = 'header' | 'query' | 'cookie';

/** A request on its route: all that a key can be made from. */
export interface KeySubject {
  readonly request: {
    readonly address: { readonly text: string };
    /** The address as it is counted. */
    readonly ip: string;
    readonly identity: Identity | undefined;
    readonly method: string;
    readonly host: string;
    readonly path: string;
    readonly foldedPath: string;
    values(source: FieldSource, name: string): readonly string[];
  };
  readonly route: { readonly name: string; readonly strict_path: boolean };
  param(name: string): string | undefined;
}

type Trait =
  /** It is written with a name, as in `header.X-Tenant`. */
  | 'named'
  /** A header, query parameter or cookie, which may hold a secret. */
  | 'field'
  /** It depends on the request's authenticated identity. */
  | 'identity'
  /** For an authenticated request, its value is the consumer. */
  | 'consumer'
  /** For an anonymous request, its value is the address. */
  | 'address'
  /** Many clients have the same value. */
  | 'common'
  /** No request lacks it. */
  | 'always'
  /** Every access log has it. */
  | 'logged';

/** Whether a route accepts only one host, and only one path. */
export interface RouteExactness {
  host: boolean;
  path: boolean;
}

interface Source {
  traits: readonly Trait[];
  /** The value as it stands in the request. An empty value is a missing one. */
  read(subject: KeySubject, name: string): string | undefined;
  /** The value as part of a key. By default, `showable`. */
  spell?(value: string, subject: KeySubject): string;
  /** Whether a client can get a fresh counter by sending another value. By default it cannot. */
  isChosen?(exact: RouteExactness): boolean;
}

export function clientKey({ identity, ip }: KeySubject['request']): string {
  return identity ? consumerKey(identity.consumer) : ip;
}

/** Only the first value counts, so that repeating a field with others earns no fresh allowance. */
const field = (source: FieldSource): Source => ({
  traits: ['named', 'field'],
  read: ({ request }, name) => request.values(source, name)[0] || undefined,
  spell: digest,
  isChosen: () => true,
});

const TABLE = {
  client: {
    traits: ['identity', 'consumer', 'address', 'always', 'logged'],
    read: ({ request }) => request.identity?.consumer ?? request.address.text,
    spell: (_, { request }) => clientKey(request),
  },
  ip: {
    traits: ['address', 'always', 'logged'],
    read: ({ request }) => request.address.text,
    spell: (_, { request }) => request.ip,
  },
  consumer: { traits: ['identity', 'consumer'], read: ({ request }) => request.identity?.consumer, spell: consumerKey },
  global: { traits: ['common', 'always', 'logged'], read: () => 'global' },
  route: { traits: ['common', 'always', 'logged'], read: ({ route }) => route.name },
  host: { traits: ['common'], read: ({ request }) => request.host || undefined, isChosen: (exact) => !exact.host },
  method: { traits: ['common', 'always', 'logged'], read: ({ request }) => request.method },
  path: {
    traits: ['common', 'always', 'logged'],
    read: ({ request, route }) => (route.strict_path ? request.path : request.foldedPath),
    isChosen: (exact) => !exact.path,
  },
  header: field('header'),
  query: field('query'),
  cookie: field('cookie'),
  param: {
    traits: ['named', 'logged'],
    read: (subject, name) => subject.param(name) || undefined,
    spell: (value, { route }) => showable(route.strict_path ? value : value.toLowerCase()),
    isChosen: () => true,
  },
  jwt: { traits: ['named', 'identity'], read: ({ request }, name) => claimText(request.identity?.claims, name) },
} satisfies Record<string, Source>;

export type SourceName = keyof typeof TABLE;

/** Everything that Weir knows of each thing that a key can be made from. */
export const SOURCES: Record<SourceName, Source> = TABLE;
export const SOURCE_NAMES = Object.keys(TABLE) as SourceName[];

/** One fact about a request, such as `ip` or `header.X-Tenant`. */
export interface KeyPart {
  source: SourceName;
  /** Empty for a source that is not named; in lower case for a header. */
  name: string;
  written: string;
}

export function has({ source }: Pick<KeyPart, 'source'>, trait: Trait): boolean {
  return SOURCES[source].traits.includes(trait);
}

export function isField(part: KeyPart): part is KeyPart & { source: FieldSource } {
  return has(part, 'field');
}
