import type { Step } from './diagnostics/diagnostics.js';
import { treeOf, type LoadedConfig } from './load/load.js';

const HIDDEN = '(hidden)';
const SECRET_SETTINGS = ['api_keys', 'secret', 'password', 'token'];
/** Maps whose values are matched against a request or sent to an upstream, and so may be credentials. */
const SECRET_MAPS = ['request_headers', 'headers', 'query', 'cookies'];

/** A config as it is written, with its files merged, its variables unfilled and whatever could be a secret hidden. */
export function redactedConfig(loaded: LoadedConfig): unknown {
  return redact(treeOf(loaded).data, []);
}

function redact(value: unknown, path: Step[]): unknown {
  if (Array.isArray(value)) return value.map((item) => redact(item, path));
  if (typeof value === 'object' && value !== null) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, redact(item, [...path, key])]));
  }
  if (typeof value !== 'string' || /^\$\{\w+\}$/.test(value)) return value;
  const [setting = '', parent = '', grandparent = ''] = path.map(String).reverse();
  const isSecret =
    SECRET_SETTINGS.includes(setting) ||
    SECRET_MAPS.includes(parent) ||
    (setting === 'regex' && SECRET_MAPS.includes(grandparent));
  if (isSecret) return HIDDEN;
  return value.includes('://') || (setting === 'path' && parent === 'health')
    ? value.replace(/\/\/.*@/s, `//${HIDDEN}@`).replace(/\?.*/s, `?${HIDDEN}`)
    : value;
}
