/** The path that an upstream is sent. */
import type { TargetAddress } from '../config/schema/targets.js';
import { hidesDotSegment, joinPaths } from '../http/paths.js';
import type { RoutedRequest } from '../routing/routed-request.js';
import { fillUrl } from '../routing/templates.js';

/** The request target that `target` gets. */
export function pathForUpstream(routed: RoutedRequest, target: TargetAddress): string {
  const { wirePath, search } = routed.request;
  const { replace_prefix, rewrite } = routed.route;
  if (rewrite) return target.basePath + fillUrl(rewrite, routed, true);
  const path = replace_prefix ? joinPaths(replace_prefix, wirePath.slice(routed.matchedPrefix.length)) : wirePath;
  return target.basePath + path + search;
}

/** Whether its `rewrite` would make a dot segment of what the client sent, as `/files/{1}` does of `/files..`. */
export function escapesUpwards(routed: RoutedRequest): boolean {
  const { rewrite } = routed.route;
  return rewrite !== undefined && hidesDotSegment(fillUrl(rewrite, routed).split('?', 1).join());
}
