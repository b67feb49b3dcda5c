import { createPublicKey } from 'node:crypto';
import { messageOf } from '../../util/errors.js';
import { has } from '../../keys/sources.js';
import type { Finding } from '../diagnostics/diagnostics.js';
import type { ConfigFiles } from './files.js';
import type { Config, Route } from '../model.js';
import type { FileSettings } from '../schema/file.js';
import type { HeaderEdits } from '../schema/routes.js';
import { keysIn, type Template } from '../schema/templates.js';

/** `auth`, with the text of its public key in place of a file's name. */
export function resolveAuth({ auth }: FileSettings, files: ConfigFiles, findings: Finding[]): Config['auth'] {
  const written = auth.jwt?.public_key;
  if (!auth.jwt || !written) return auth;
  const path = ['auth', 'jwt', 'public_key'];
  const pem = written.includes('-----BEGIN') ? written : files.text(written, path);
  try {
    if (pem !== undefined) createPublicKey(pem);
  } catch (error) {
    findings.push({ path, message: `is not a PEM public key: ${messageOf(error)}` });
  }
  return { ...auth, jwt: { ...auth.jwt, public_key: pem } };
}

export function* identityMisfits({ auth, consumers, routes, limits }: Config): Generator<Finding> {
  const owners = new Map<string, string>();
  for (const [name, { api_keys }] of consumers) {
    for (const [index, key] of api_keys.entries()) {
      const owner = owners.get(key) ?? name;
      owners.set(key, owner);
      if (owner !== name) yield { path: ['consumers', name, 'api_keys', index], message: `${owner} has this key too` };
    }
  }
  if (auth.jwt) return;
  for (const { key, origin } of limits) {
    if (key.some(({ source }) => source === 'jwt')) yield { path: [...origin, 'key'], message: 'needs auth.jwt' };
  }
  const locked = owners.size === 0 && routes.find((route) => route.auth === 'required');
  if (locked) yield { path: [...locked.origin, 'auth'], message: 'nobody could pass; add consumers or auth.jwt' };
}

export function showsIdentity(templates: Iterable<Template | null | undefined>): boolean {
  return keysIn(templates).some((part) => has(part, 'identity'));
}

/** The names of the headers that are set from the client's authenticated identity. */
export function identityHeadersOf(...edits: (HeaderEdits | undefined)[]): string[] {
  return edits
    .flatMap((each) => [...(each ?? [])])
    .filter(([, edit]) => showsIdentity([edit]))
    .map(([name]) => name);
}

/** A header that one route sets from the identity is removed on all others, or a client could forge it there. */
export function guardIdentityHeaders(routes: readonly Route[]): void {
  const written = routes.flatMap((route) => identityHeadersOf(route.request_headers));
  const names = new Map(written.map((name) => [name.toLowerCase(), name]));
  if (names.size === 0) return;
  const removals = Array.from(names.values(), (name) => [name, null] as const);
  for (const route of routes) route.request_headers = new Map([...removals, ...route.request_headers]);
}
