/** Fills in templates. Each value is escaped for the place where it lands, so that what a client sent stays text. */
import type { Placeholder, Template } from '../config/schema/templates.js';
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

/** The headers in which a value is not just text. */
const SYNTAX_OF = new Map([
  ['location', 'url'],
  ['content-location', 'url'],
  ['refresh', 'has urls'],
  ['link', 'has urls'],
  ['cookie', 'cookie'],
  ['set-cookie', 'cookie'],
]);

type Spell = (value: string, index: number, before: string) => string;

function fill({ texts, placeholders }: Template, routed: RoutedRequest, spell: Spell): string {
  let text = texts[0]!;
  for (let i = 0; i < placeholders.length; i++)
    text += spell(bytesOf(placeholders[i]!, routed), i, text) + texts[i + 1];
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

/**
 * Unless the template itself starts with a host, the result is a path, which no value can turn into another host. The
 * query that comes with `{uri}` or `{rest}` follows the template's own, and a final "?" drops it.
 * @param keepsQuery whether the query is added even to a template that does not mention it
 */
export function fillUrl(template: Template, routed: RoutedRequest, keepsQuery = false): string {
  const { texts, placeholders } = template;
  let addsQuery = keepsQuery && !placeholders.some((each) => each === 'uri' || each === 'rest' || each === 'query');
  const filled = fill(template, routed, (value, index, before) => {
    const placeholder = placeholders[index]!;
    if (/[?#]/.test(before)) return encode(value, placeholder === 'query' ? UNSAFE.inUrl : UNSAFE.inComponent);
    const hasQuery = placeholder === 'uri' || placeholder === 'rest';
    addsQuery ||= hasQuery;
    return spellBeforeQuery(
      hasQuery ? value.replace(/\?.*/s, '') : value,
      placeholder,
      before,
      texts.slice(index + 1).join(''),
    );
  });
  const isAbsolute = HAS_HOST.test(texts[0]!) || (texts[0] === '' && placeholders[0] === 'scheme');
  const url = isAbsolute ? filled : filled.replace(/^\/*/, '/');
  if (url.endsWith('?')) return url.slice(0, -1);
  const query = addsQuery ? encode(routed.request.search.slice(1), UNSAFE.inUrl) : '';
  return query ? url.replace(/^[^#]*/, (start) => start + (start.includes('?') ? '&' : '?') + query) : url;
}

/** @param after the template's own text that follows */
function spellBeforeQuery(value: string, placeholder: Placeholder, before: string, after: string): string {
  const source = typeof placeholder === 'string' ? placeholder : `key ${placeholder.source}`;
  if (source === 'authority' || source === 'key host') return encode(value, UNSAFE.inHost);
  const isInHost = ENDS_IN_HOST.test(before);
  const isLabel = /[/.:-]$/.test(before) || (!isPath(placeholder) && /^[\w.-]/.test(after));
  if (isInHost && isLabel) return encode(value, UNSAFE.inComponent);
  const unsafe = isPath(placeholder) ? UNSAFE.inUrl : source === 'key param' ? UNSAFE.inPath : UNSAFE.inComponent;
  const text = encode(value, unsafe);
  // A value that follows a whole host starts the path, and so cannot lengthen that host.
  if (isInHost && !/^($|\/)/.test(text)) return `/${text}`;
  return before.endsWith('/') && text.startsWith('/') ? text.slice(1) : text;
}

function isPath(placeholder: Placeholder): boolean {
  return placeholder === 'uri' || placeholder === 'path' || placeholder === 'rest';
}

/** Undefined if it has nothing but placeholders, and they have no values. */
export function fillHeader(name: string, template: Template, routed: RoutedRequest): string | undefined {
  const { texts, placeholders } = template;
  if (placeholders.length === 0) return texts[0];
  const syntax = SYNTAX_OF.get(name.toLowerCase());
  if (syntax === 'url') return fillUrl(template, routed);
  // A placeholder alone passes on a whole value, such as another header's.
  const isWhole = texts.length === 2 && texts.join('') === '';
  const spell: Spell = (value, index, before) => {
    const placeholder = placeholders[index]!;
    if (!syntax || isWhole) return encode(value, UNSAFE.inHeader);
    if (syntax === 'cookie') return encode(value, UNSAFE.inComponent);
    if (!isPath(placeholder)) return encode(value, placeholder === 'authority' ? UNSAFE.inHost : UNSAFE.inComponent);
    return encode(value, UNSAFE.inUrl).replace(/^\/+/, before.endsWith('/') ? '' : '/');
  };
  return fill(template, routed, spell) || undefined;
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
