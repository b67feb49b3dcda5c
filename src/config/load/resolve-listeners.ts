import type { Finding, Step } from '../diagnostics/diagnostics.js';
import type { Listener, ListenerTls } from '../model.js';
import type { FileSettings } from '../schema/file.js';
import type { ListenerSettings } from '../schema/server.js';
import type { ConfigFiles, PemFiles } from './files.js';
import { optionsFor } from './resolve-upstreams.js';

export function resolveListeners({ listen, admin }: FileSettings, files: ConfigFiles, findings: Finding[]): Listener[] {
  const taken = admin ? [admin.address] : [];
  return listen.map(({ address, name, tls, http2 = false, proxy_protocol = false }, index) => {
    const { host, port } = address;
    if (port && taken.some((other) => other.port === port && (other.host === host || !other.host || !host))) {
      findings.push({ path: ['listen', index], message: `port ${port} is also used by admin or another listener` });
    }
    taken.push(address);
    return { address, name, http2, proxy_protocol, tls: tls && resolveTls(tls, ['listen', index, 'tls'], files) };
  });
}

function resolveTls(tls: NonNullable<ListenerSettings['tls']>, path: Step[], files: ConfigFiles): ListenerTls {
  const read = (names: PemFiles, ...steps: Step[]): ListenerTls['certificates'][number] => {
    const { cert = '', key = '' } = files.tls(names, [...path, ...steps]);
    return { cert, key };
  };
  if (Array.isArray(tls)) return { certificates: tls.map((names, i) => read(names, i)), options: {} };
  const listed = (tls.certificates ?? []).map((names, i) => read(names, 'certificates', i));
  return { certificates: tls.cert ? [read(tls), ...listed] : listed, options: optionsFor(tls.min_version) };
}
