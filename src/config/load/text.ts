import { readFileSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { InputError } from '../../util/errors.js';
import { whyUnreadable } from '../../util/files.js';
import { MB } from '../../util/units.js';
import { ConfigError } from '../diagnostics/diagnostics.js';

export const MAX_CONFIG_SIZE = 16 * MB;

export interface ConfigText {
  /** The file or URL, for messages. */
  source: string;
  text: string;
  /** What relative paths in the config start from. */
  directory: string;
}

export function readConfigFile(file: string): ConfigText {
  try {
    if (statSync(file).size > MAX_CONFIG_SIZE) throw new InputError('it is larger than 16MB');
    return { source: file, text: new TextDecoder().decode(readFileSync(file)), directory: dirname(file) };
  } catch (error) {
    throw new ConfigError(file, [{ message: `cannot be read: ${whyUnreadable(error)}` }]);
  }
}
