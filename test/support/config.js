import { configFromObject, parseConfig } from '#weir/config/load/load';

export const UPSTREAM = 'http://127.0.0.1:9000';

export const parse = (text, env = {}) => parseConfig({ source: 'gateway.yaml', text, directory: '.' }, { env }).config;

/** The lines that an operator would be shown. */
export function errorsOf(text, env) {
  try {
    parse(text, env);
  } catch (error) {
    if (!error.diagnostics) throw error;
    return error.message.split('\n');
  }
  return [];
}

/** A config whose routes need not name an upstream. */
export const configOf = (settings) =>
  configFromObject({ routes: [{}], ...settings, defaults: { upstream: UPSTREAM, ...settings.defaults } });

export const limitOf = (settings, name = 'limit') => configOf({ limits: { [name]: settings } }).limits[0];
