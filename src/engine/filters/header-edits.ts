import { removeHeaders, type RawHeaders } from '../../http/headers.js';
import { toWire } from '../../http/paths.js';
import type { HeaderEdits } from '../../config/schema/routes.js';
import { valueOf } from '../../keys/keys.js';
import type { KeySubject } from '../../keys/sources.js';

/** CGI and its heirs read _ as -, so a client could pass one spelling off as the other. */
const fold = (name: string): string => name.toLowerCase().replaceAll('_', '-');

export function applyEdits(headers: RawHeaders, edits: HeaderEdits, subject: KeySubject): void {
  if (edits.size === 0) return;
  const added = headersSetBy(edits, subject);
  removeHeaders(headers, (name) => isEditedBy(edits, name));
  headers.push(...added);
}

export function isEditedBy(edits: HeaderEdits, name: string): boolean {
  for (const edited of edits.keys()) if (edited.length === name.length && fold(edited) === fold(name)) return true;
  return false;
}

export function headersSetBy(edits: HeaderEdits, subject: KeySubject): RawHeaders {
  const headers: RawHeaders = [];
  for (const [name, edit] of edits) {
    if (typeof edit === 'string') headers.push(name, edit);
    const value = edit && typeof edit === 'object' ? valueOf(edit.from, subject) : undefined;
    if (value) headers.push(name, toWire(value).replace(/[^\t -~\x80-\xff]/g, encodeURIComponent));
  }
  return headers;
}
