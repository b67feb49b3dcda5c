import type { Answer } from '../config/model.js';
import { firstHeader } from '../http/headers.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { fillBody } from '../routing/templates.js';
import { headersSetBy } from './filters/header-edits.js';
import type { LocalReply } from './local-reply.js';
import { errorPage, HTML, wantsPage } from './pages.js';

/** The reply of a route that has `redirect` or `respond`. */
export function replyOf(answer: Answer, routed: RoutedRequest): LocalReply {
  const { request, route } = routed;
  // After a 301, a client may turn any method into GET (RFC 9110, section 15.4.2).
  const { status = request.method === 'GET' || request.method === 'HEAD' ? 301 : 308, body, file } = answer;
  const headers = headersSetBy(answer.headers, routed);
  const type = firstHeader(headers, 'content-type');
  if (body?.placeholders.length) headers.push('X-Content-Type-Options', 'nosniff');
  if (type === undefined && status >= 400 && wantsPage(request))
    return { status, headers: [...headers, 'Content-Type', HTML], body: errorPage(route.error_pages, status) };
  return { status, headers, body: file ?? (body ? fillBody(body, type ?? '', routed) : '') };
}
