/** Fills in templates. Each value is escaped for the place where it lands, so that what a client sent stays text. */
import type { Placeholder, Template } from '../config/schema/templates.js';
import { isNamed } from '../http/headers.js';
import { fromWire, toWire } from '../http/paths.js';
import { valueOf } from '../keys/keys.js';
import { escapeHtml } from '../util/text.js';
import type { RoutedRequest } from './routed-request.js';

const HAS_HOST = /^([a-z][\w+.-]*:)?\/\//i;
const ENDS_IN_HOST = /^([a-z][\w+.-]*:)?\/\/[^/]*$/i;

/** Each of these matches the bytes that must be percent-encoded. */
const UNSAFE = {
  inComponent: /[^\w.~-]/g,
  inHost: /[^\w.:[\]-]/g,
  inPath: /[^\w.~/!$&'()*+,=:@-]/g,
  /** In a part of a URL that is encoded already. */
  inUrl: /[^!-~]|["#<>\\]/g,
  inHeader: /[^\t -~\x80-\xff]/g,
};

const encode = (bytes: string, unsafe: RegExp): string =>
  bytes.replace(unsafe, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`);

type Spell = (value: string, placeholder: Placeholder, before: string) => string;

function fill({ texts, placeholders }: Template, routed: RoutedRequest, spell: Spell): string {
  let text = texts[0]!;
  for (let i = 0; i < placeholders.length; i++)
    text += spell(bytesOf(placeholders[i]!, routed), placeholders[i]!, text) + texts[i + 1];
  return text;
}

function bytesOf(placeholder: Placeholder, routed: RoutedRequest): string {
  const { request } = routed;
  switch (placeholder) {
    case 'scheme':
      return request.publicScheme;
    case 'authority':
      return request.publicAuthority ?? '';
    case 'uri':
      return request.wirePath + request.search;
    case 'path':
      return request.wirePath;
    case 'query':
      return request.search.slice(1);
    case 'rest':
      return request.wirePath.slice(routed.matchedPrefix.length) + request.search;
    default:
      return toWire(valueOf(placeholder, routed) ?? '');
  }
}

/** Unless the template itself starts with a host, the result is a path, which no value can turn into another host. */
export function fillUrl(template: Template, routed: RoutedRequest): string {
  const [start = ''] = template.texts;
  const url = fill(template, routed, spellInUrl);
  const isAbsolute = HAS_HOST.test(start) || (start === '' && template.placeholders[0] === 'scheme');
  const hasEmptyQuery = template.placeholders.at(-1) === 'query' && url.endsWith('?');
  return (isAbsolute ? url : url.replace(/^\/*/, '/')).slice(0, hasEmptyQuery ? -1 : undefined);
}

function spellInUrl(value: string, placeholder: Placeholder, before: string): string {
  const source = typeof placeholder === 'string' ? placeholder : `key ${placeholder.source}`;
  if (/[?#]/.test(before)) return encode(value, source === 'query' ? UNSAFE.inUrl : UNSAFE.inComponent);
  if (source === 'authority' || source === 'key host') return encode(value, UNSAFE.inHost);
  const isInHost = ENDS_IN_HOST.test(before);
  if (isInHost && /[/.:-]$/.test(before)) return encode(value, UNSAFE.inComponent);
  const isSpelt = source === 'uri' || source === 'path' || source === 'rest';
  const text = encode(value, isSpelt ? UNSAFE.inUrl : source === 'key param' ? UNSAFE.inPath : UNSAFE.inComponent);
  // A value that follows a whole host starts the path, and so cannot lengthen that host.
  if (isInHost && !/^($|[/?])/.test(text)) return `/${text}`;
  return before.endsWith('/') && text.startsWith('/') ? text.slice(1) : text;
}

/** Undefined if it has nothing but placeholders, and they have no values. */
export function fillHeader(name: string, template: Template, routed: RoutedRequest): string | undefined {
  if (template.placeholders.length === 0) return template.texts[0];
  if (isNamed(name, 'location')) return fillUrl(template, routed);
  const isCookie = (isNamed(name, 'set-cookie') || isNamed(name, 'cookie')) && template.texts[0] !== '';
  return fill(template, routed, (value) => encode(value, isCookie ? UNSAFE.inComponent : UNSAFE.inHeader)) || undefined;
}

export function fillBody(template: Template, contentType: string, routed: RoutedRequest): string {
  if (/html|xml/i.test(contentType)) return fill(template, routed, (value) => escapeHtml(asUtf8(value)));
  if (/json|script/i.test(contentType)) return fill(template, routed, (value) => escapeString(asUtf8(value)));
  return fill(template, routed, asUtf8);
}

function asUtf8(bytes: string): string {
  return toWire(fromWire(bytes));
}

/** For a string in JSON, or in JavaScript with any kind of quotes. */
function escapeString(bytes: string): string {
  return bytes.replace(/[^ -\xff]|["'`$<\\]/g, (byte) => `\\u${byte.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
