import { isNamed, type RawHeaders } from '../http/headers.js';
import { endOfSegments, joinPaths } from '../http/paths.js';
import type { TargetAddress } from '../config/schema/upstreams.js';
import type { RoutedRequest } from '../routing/routed-request.js';

/** Maps a client's URL to the upstream's, and the upstream's redirects back. */

function matchedPrefix({ request, match }: RoutedRequest): string {
  if (match.route.replace_prefix === undefined) return '';
  return request.wirePath.slice(0, endOfSegments(request.wirePath, match.pattern.steps.length));
}

/** The request target that `target` gets. */
export function pathForUpstream(routed: RoutedRequest, target: TargetAddress): string {
  const { wirePath, search } = routed.request;
  const { replace_prefix } = routed.route;
  const path = replace_prefix ? joinPaths(replace_prefix, wirePath.slice(matchedPrefix(routed).length)) : wirePath;
  return target.basePath + path + search;
}

export interface Sent {
  target: TargetAddress;
  /** The Host header that it was sent. */
  host: string;
  /** Where the client believes that it is. */
  scheme: string;
  authority: string | undefined;
}

export function mapLocations(headers: RawHeaders, routed: RoutedRequest, sent: Sent): void {
  for (let i = 0; i < headers.length; i += 2) {
    if (isNamed(headers[i]!, 'location') || isNamed(headers[i]!, 'content-location')) {
      headers[i + 1] = mapLocation(headers[i + 1]!, routed, sent);
    }
  }
}

function mapLocation(location: string, routed: RoutedRequest, sent: Sent): string {
  const [, written, authority, rest = ''] = /^(?:(https?):)?\/\/([^/?#]*)(.*)$/is.exec(location) ?? [];
  if (authority === undefined) return location.startsWith('/') ? mapPath(location, routed, sent.target) : location;

  const ownScheme = sent.target.secure ? 'https' : 'http';
  const scheme = written?.toLowerCase() ?? ownScheme;
  const bare = (name: string): string => name.toLowerCase().replace(scheme === 'http' ? /:80$/ : /:443$/, '');
  const isPublic = bare(authority) === bare(sent.authority ?? '');
  const ownNames = [sent.host, ...routed.route.upstream.url.map((target) => target.authority)];
  // Servers often join the name that they were asked by to the port that they listen on.
  if ('port' in sent.target.socket) ownNames.push(`${sent.host.replace(/:\d+$/, '')}:${sent.target.socket.port}`);
  if (!isPublic && !ownNames.some((name) => bare(name) === bare(authority))) return location;

  const path = mapPath(rest.startsWith('/') ? rest : `/${rest}`, routed, sent.target);
  if (!sent.authority) return path;
  // A redirect to https that the upstream means is kept; it is never turned back into http.
  const wantsTls = written?.toLowerCase() === 'https' && (isPublic || !sent.target.secure);
  return `${wantsTls ? 'https' : sent.scheme}://${sent.authority}${path}`;
}

function mapPath(path: string, routed: RoutedRequest, target: TargetAddress): string {
  const prefix = target.basePath + (routed.route.replace_prefix ?? '').replace(/\/$/, '');
  const rest = path.slice(prefix.length);
  if (!path.startsWith(prefix) || !/^($|[/?#;])/.test(rest)) return path;
  const mapped = matchedPrefix(routed) + rest;
  // Two leading slashes would name another host.
  return mapped === path ? path : mapped.replace(/^[/\\]*/, '/');
}
