import { has, SOURCE_NAMES, type KeyPart } from '../../keys/sources.js';
import { unknownWord } from '../diagnostics/diagnostics.js';
import { TOKEN } from './http.js';
import { reject, scalar, some } from './parts.js';

const NAMED = SOURCE_NAMES.filter((source) => has({ source }, 'named'));
const PLAIN = SOURCE_NAMES.filter((source) => !NAMED.includes(source));

export const KEY_FORMS = [...PLAIN, ...NAMED.map((word) => `${word}.NAME`)];

export function parseKeyPart(value: string): KeyPart {
  const [head = '', ...rest] = value.trim().split('.');
  const name = rest.join('.');
  const plain = PLAIN.find((word) => word === head.toLowerCase());
  if (plain && rest.length === 0) return { source: plain, name, written: plain };

  const source = NAMED.find((word) => word === head.toLowerCase());
  if (!source) {
    const forms = NAMED.map((word) => `${word}.${name || 'NAME'}`);
    reject(unknownWord('key', value, [...PLAIN, ...forms]));
  }
  if (!name) reject(`say which ${source}: ${source}.NAME`);
  if (source === 'header' && !TOKEN.test(name)) reject(`"${name}" is not a valid header name`);
  return { source, name: source === 'header' ? name.toLowerCase() : name, written: `${source}.${name}` };
}

export const keyPart = scalar({ title: 'key', type: 'string' }, parseKeyPart);

export const key = some(keyPart);
