import { extname } from 'node:path';
import { KB, MB } from '../../util/units.js';
import type { Step } from '../diagnostics/diagnostics.js';
import type { Answer, ErrorPages } from '../model.js';
import type { RouteSettings } from '../schema/routes.js';
import type { Template } from '../schema/templates.js';
import type { ConfigFiles } from './files.js';

const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.htm': 'text/html; charset=utf-8',
  '.txt': 'text/plain; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.json': 'application/json',
  '.xml': 'application/xml',
  '.svg': 'image/svg+xml',
  '.png': 'image/png',
  '.jpg': 'image/jpeg',
  '.gif': 'image/gif',
  '.ico': 'image/x-icon',
};
/** An error page may be sent with every refusal of a flood. */
const LARGEST_ERROR_PAGE = 256 * KB;

/** The reply that these settings make Weir give, if they make it give one. */
export function resolveAnswer(settings: RouteSettings, origin: Step[], files: ConfigFiles): Answer | undefined {
  const { redirect, respond } = settings;
  if (redirect) return { status: redirect.status, headers: new Map([['Location', redirect.to]]) };
  if (!respond) return undefined;
  const { status, headers = new Map<string, Template>(), body, file } = respond;
  const [, stated] = [...headers].find(([name]) => name.toLowerCase() === 'content-type') ?? [];
  const usual = file ? (TYPES[extname(file).toLowerCase()] ?? 'application/octet-stream') : body && TYPES['.txt'];
  const type = stated ?? (usual && { texts: [usual], placeholders: [], strays: [] });
  return {
    status,
    headers: type && !stated ? new Map([['Content-Type', type], ...headers]) : headers,
    body,
    file: file === undefined ? undefined : files.bytes(file, [...origin, 'respond', 'file'], MB),
  };
}

export function resolveErrorPages(
  inherited: ErrorPages,
  written: ReadonlyMap<string, string> | undefined,
  origin: Step[],
  files: ConfigFiles,
): ErrorPages {
  if (!written?.size) return inherited;
  // A class of statuses replaces the single ones that it would otherwise inherit.
  const pages = new Map([...inherited].filter(([status]) => !written.has(`${status[0]}xx`)));
  for (const [status, file] of written)
    pages.set(status, files.page(file, [...origin, 'error_pages', status], LARGEST_ERROR_PAGE));
  return pages;
}
