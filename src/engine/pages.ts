import { STATUS_CODES } from 'node:http';
import type { ErrorPages } from '../config/model.js';
import type { Request } from '../routing/request.js';

/** The pages that people see in their browsers. */

export const HTML = 'text/html; charset=utf-8';

/** Java's own client lists HTML first unless it is told otherwise, and shows it to nobody. */
const NOT_A_BROWSER = /json|text\/html\s*;\s*q=0(?![.\d]*[1-9])|image\/jpeg, \*;/i;

export function wantsPage(request: Request): boolean {
  const accept = request.header('accept');
  return accept !== undefined && /text\/html/i.test(accept) && !NOT_A_BROWSER.test(accept);
}

/** All three are Weir's own words, and so need no escaping. */
export function htmlPage(title: string, text: string, smallPrint?: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>${title}</title>
<body style="font: 1.1rem/1.5 system-ui, sans-serif; max-width: 30rem; margin: 20vh auto 0; padding: 0 1.5rem">
<h1 style="font-size: 1.5rem">${title}</h1>
<p>${text}</p>
${smallPrint ? `<p style="font-size: 0.85rem; opacity: 0.7">${smallPrint}</p>\n` : ''}</body>
</html>
`;
}

export function errorPage(pages: ErrorPages, status: number, code?: string, detail = ''): string | Buffer {
  const own = pages.get(String(status)) ?? pages.get(status < 500 ? '4xx' : '5xx');
  if (own) return own;
  const advice = status === 429 || (status >= 502 && status <= 504) ? 'Please try again in a little while.' : '';
  const text = status === 404 ? 'There is no page at this address.' : status === 429 ? advice : `${detail} ${advice}`;
  return htmlPage(STATUS_CODES[status] ?? 'Error', text.trim(), `Error ${status}${code ? ` (${code})` : ''}`);
}
