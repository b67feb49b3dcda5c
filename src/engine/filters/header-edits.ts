import { removeHeaders, type RawHeaders } from '../../http/headers.js';
import type { HeaderEdits } from '../../config/schema/routes.js';
import type { RoutedRequest } from '../../routing/routed-request.js';
import { fillHeader } from '../../routing/templates.js';

/** CGI and its heirs read _ as -, so a client could pass one spelling off as the other. */
const fold = (name: string): string => name.toLowerCase().replaceAll('_', '-');

export function applyEdits(headers: RawHeaders, edits: HeaderEdits, routed: RoutedRequest): void {
  if (edits.size === 0) return;
  const added = headersSetBy(edits, routed);
  removeHeaders(headers, (name) => isEditedBy(edits, name));
  headers.push(...added);
}

export function isEditedBy(edits: HeaderEdits, name: string): boolean {
  for (const edited of edits.keys()) if (edited.length === name.length && fold(edited) === fold(name)) return true;
  return false;
}

export function headersSetBy(edits: HeaderEdits, routed: RoutedRequest): RawHeaders {
  const headers: RawHeaders = [];
  for (const [name, template] of edits) {
    const value = template ? fillHeader(name, template, routed) : undefined;
    if (value !== undefined) headers.push(name, value);
  }
  return headers;
}
