/** The path that an upstream is sent. */
import type { TargetAddress } from '../config/schema/targets.js';
import type { Template } from '../config/schema/templates.js';
import { hidesDotSegment, joinPaths } from '../http/paths.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { fillUrl } from '../routing/templates.js';

/** The request target that `target` gets. */
export function pathForUpstream(routed: RoutedRequest, target: TargetAddress): string {
  const { wirePath, search } = routed.request;
  const { replace_prefix, rewrite } = routed.route;
  if (rewrite) return target.basePath + rewritten(rewrite, routed);
  const path = replace_prefix ? joinPaths(replace_prefix, wirePath.slice(routed.matchedPrefix.length)) : wirePath;
  return target.basePath + path + search;
}

/** Whether its `rewrite` would make a dot segment of what the client sent, as `/files/{1}` does of `/files..`. */
export function escapesUpwards(routed: RoutedRequest): boolean {
  const { rewrite } = routed.route;
  return rewrite !== undefined && hidesDotSegment(fillUrl(rewrite, routed).split('?', 1).join());
}

/** The client's query follows the template's own, unless the template places it, or ends in "?". */
function rewritten(template: Template, routed: RoutedRequest): string {
  const url = fillUrl(template, routed);
  if (template.texts.at(-1)?.endsWith('?')) return url.slice(0, -1);
  const { search } = routed.request;
  const placesQuery = template.placeholders.some((each) => each === 'uri' || each === 'rest' || each === 'query');
  return placesQuery || search === '' ? url : url + (url.includes('?') ? `&${search.slice(1)}` : search);
}
