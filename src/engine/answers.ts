import type { Answer } from '../config/model.js';
import type { Placeholder } from '../config/schema/templates.js';
import { firstHeader } from '../http/headers.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { fillBody } from '../routing/templates.js';
import { headersSetBy } from './filters/header-edits.js';
import type { LocalReply } from './local-reply.js';
import { errorPage, HTML, wantsPage } from './pages.js';

/** Whether a request with no Host, as HTTP/1.0 allows, is to be redirected to its own host. */
export function lacksHostFor({ headers }: Answer, { request }: RoutedRequest): boolean {
  if (request.host !== '') return false;
  const isHost = (each: Placeholder): boolean =>
    typeof each === 'string' ? each === 'authority' : each.source === 'host';
  return headers.get('Location')?.placeholders.some(isHost) ?? false;
}

/** The reply of a route that has `redirect` or `respond`. */
export function replyOf(answer: Answer, routed: RoutedRequest): LocalReply {
  const { request, route } = routed;
  // After a 301, a client may turn any method into GET (RFC 9110, section 15.4.2).
  const { status = request.method === 'GET' || request.method === 'HEAD' ? 301 : 308, body, file } = answer;
  const headers = headersSetBy(answer.headers, routed);
  // The route's `response_headers` have the last word on how the client reads the body.
  const type = firstHeader([...headersSetBy(route.response_headers, routed), ...headers], 'content-type');
  if (body?.placeholders.length) headers.push('X-Content-Type-Options', 'nosniff');
  if (type === undefined && status >= 400 && wantsPage(request))
    return { status, headers: [...headers, 'Content-Type', HTML], body: errorPage(route.error_pages, status) };
  return { status, headers, body: file ?? (body ? fillBody(body, type ?? '', routed) : '') };
}
