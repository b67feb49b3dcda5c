import { z } from 'zod';
import { toWire } from '../../http/paths.js';
import type { KeyPart } from '../../keys/sources.js';
import { InputError } from '../../util/errors.js';
import { unknownWord } from '../diagnostics/diagnostics.js';
import { parseHeaderValue } from './http.js';
import { KEY_FORMS, keyPart, parseKeyPart } from './keys.js';
import { reject, scalar, section } from './parts.js';

/** Parts of the request's URL, as the client spelt them. A key can stand in a template too. */
export const URL_PARTS = ['scheme', 'authority', 'uri', 'path', 'query', 'rest'] as const;
export type Placeholder = (typeof URL_PARTS)[number] | KeyPart;

/** Text with placeholders, such as `https://{host}{uri}`. */
export interface Template {
  /** As bytes. There is one more of these than of placeholders, which stand between them. */
  texts: string[];
  placeholders: Placeholder[];
  /** Words in braces that are no placeholders, and so have stayed text. */
  strays: string[];
}

/** Other braces are text, so JSON needs no escapes. `{{word}}` stands for `{word}`. */
const BRACES = /\{(\{\w[\w.:/-]{0,199}\})\}|\{(\w+(?:\.[\w.:/-]{1,200})?)\}/g;
const NGINX_VARIABLE = /\$(\d|(?:http_)?host|(?:request_)?uri|scheme|server_name|(?:is_)?args|query_string)\b/;

function parseTemplate(written: string): Template {
  const template: Template = { texts: [], placeholders: [], strays: [] };
  let [text, end] = ['', 0];
  for (const { 0: whole, 1: escaped, 2: word, index } of written.matchAll(BRACES)) {
    const placeholder = word && placeholderFor(word);
    text += written.slice(end, index);
    end = index + whole.length;
    if (placeholder) {
      template.texts.push(text);
      template.placeholders.push(placeholder);
    } else if (word) {
      template.strays.push(word);
    }
    text = placeholder ? '' : text + (escaped ?? whole);
  }
  template.texts.push(text + written.slice(end));
  return template;
}

export function placeholderFor(word: string): Placeholder | undefined {
  try {
    return URL_PARTS.find((part) => part === word) ?? parseKeyPart(/^\d+$/.test(word) ? `param.${word}` : word);
  } catch (error) {
    if (error instanceof InputError) return undefined;
    throw error;
  }
}

export function unknownPlaceholder(word: string): string {
  return unknownWord('placeholder', word, [...new Set([...URL_PARTS, ...KEY_FORMS])]);
}

export function spellTemplate({ texts, placeholders }: Template): string {
  const words = placeholders.map((each) => (typeof each === 'string' ? each : each.written));
  return texts.map((text, i) => (i < words.length ? `${text}{${words[i]}}` : text)).join('');
}

export function keysIn(templates: Iterable<Template | null | undefined>): KeyPart[] {
  return [...templates].flatMap((template) => template?.placeholders.filter((each) => typeof each !== 'string') ?? []);
}

function parseUrl(written: string, start: RegExp, example: string): Template {
  const value = written.trim();
  const variable = NGINX_VARIABLE.exec(value)?.[0];
  if (variable) reject(`${variable} is not filled in; write placeholders in braces, as in '${example}'`);
  if (!start.test(value)) reject(`write it like '${example}'`);
  const template = parseTemplate(value.replace(/[^!-~]+/g, (text) => encodeURIComponent(Buffer.from(text).toString())));
  return template.strays[0] ? reject(unknownPlaceholder(template.strays[0])) : template;
}

export const urlTemplate = scalar({ title: 'template', type: 'string' }, (value) =>
  parseUrl(value, /^([a-z][\w+.-]*:\/\/|[/{])/i, 'https://{host}{uri}'),
);

export const pathTemplate = scalar({ title: 'template', type: 'string' }, (value) =>
  parseUrl(value, /^(?!\{scheme\})[/{][^#]*$/, '/items/{1}'),
);

export const bodyTemplate = scalar({ title: 'template', type: ['string', 'number', 'boolean'] }, (value) =>
  parseTemplate(toWire(value)),
);

const headerSource = section('in a header that Weir sets', {
  from: keyPart.describe('Any one key, such as `consumer`, `ip` or `param.id`.'),
}).meta({ id: 'Header-source', description: 'Sets a header from the request, or removes it if there is no value.' });

export const headerTemplate = z.union([
  scalar({ title: 'template', type: ['string', 'number', 'boolean'] }, (value) =>
    parseTemplate(parseHeaderValue(value)),
  ),
  headerSource.transform(({ from }): Template => ({ texts: ['', ''], placeholders: [from], strays: [] })),
]);
