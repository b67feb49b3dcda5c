import { constants } from 'node:crypto';
import type { SecureContextOptions, SecureVersion } from 'node:tls';
import { KB } from '../../util/units.js';
import type { Finding, Step } from '../diagnostics/diagnostics.js';
import type { ClientTls, Upstream } from '../model.js';
import { DEFAULT_TIMEOUTS, type ClientTlsSettings, type UpstreamSettings } from '../schema/upstreams.js';
import type { ConfigFiles } from './files.js';

/** The waiting room's page is sent with every refusal, in an overload. */
const LARGEST_PAGE = 64 * KB;

export function resolveUpstream(
  name: string,
  settings: UpstreamSettings,
  origin: Step[],
  files: ConfigFiles,
  findings: Finding[],
): Upstream {
  const { tls, url } = settings;
  return {
    ...settings,
    name,
    id: name,
    url: url.map((target) =>
      'path' in target.socket ? { ...target, socket: { path: files.resolve(target.socket.path, origin) } } : target,
    ),
    tls: tls && resolveClientTls(tls, [...origin, 'tls'], files),
    timeout: { ...DEFAULT_TIMEOUTS, ...settings.timeout },
    waiting_room: resolveWaitingRoom(settings, [...origin, 'protect', 'waiting_room'], files, findings),
  };
}

export function resolveClientTls(tls: ClientTlsSettings, path: Step[], files: ConfigFiles): ClientTls {
  const version = optionsFor(tls.min_version);
  // A server that old may also lack secure renegotiation (RFC 5746).
  const legacy = version.ciphers ? { secureOptions: constants.SSL_OP_LEGACY_SERVER_CONNECT } : {};
  return { ...files.tls(tls, path), ...version, ...legacy, servername: tls.servername };
}

/** Versions before 1.2 sign with SHA-1, which OpenSSL allows only at its lowest security level. */
export function optionsFor(minVersion: SecureVersion | undefined): SecureContextOptions {
  if (!minVersion) return {};
  return minVersion < 'TLSv1.2'
    ? { minVersion, ciphers: `${constants.defaultCoreCipherList}:@SECLEVEL=0` }
    : { minVersion };
}

function resolveWaitingRoom(
  { protect }: UpstreamSettings,
  path: Step[],
  files: ConfigFiles,
  findings: Finding[],
): Upstream['waiting_room'] {
  if (!protect?.waiting_room) return undefined;
  if (protect.fair_by.every(({ source }) => source === 'global'))
    findings.push({ path, message: 'cannot keep anyone a place, as fair_by: global is first come, first served' });
  if (protect.waiting_room === true) return { page: undefined };
  return { page: files.page(protect.waiting_room.page, [...path, 'page'], LARGEST_PAGE).toString() };
}
