import { isNamed, type RawHeaders } from '../http/headers.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Target } from './targets/target.js';

const ABSOLUTE_URL = /^(?:(https?):)?\/\/([^/?#]*)(.*)$/is;

type MapUrl = (url: string) => string;
/** Applies a mapping to each URL in a header's value. */
type Syntax = (value: string, map: MapUrl) => string;

const whole: Syntax = (value, map) => map(value);
const inBrackets: Syntax = (value, map) =>
  value.replace(/"[^"]*"|<([^<>]*)>/g, (all, url?: string) => (url ? `<${map(url)}>` : all));
const afterDelay: Syntax = (value, map) =>
  value.replace(/^([\d.]+ *[;,] *(?:url *= *)?['"]?)([^'"]+)/i, (_, start: string, url: string) => start + map(url));

const IN_REPLIES = new Map([
  ['location', whole],
  ['content-location', whole],
  ['refresh', afterDelay],
  ['link', inBrackets],
]);

/** Destination and If are WebDAV's (RFC 4918). */
const IN_REQUESTS = new Map([
  ['referer', whole],
  ['destination', whole],
  ['content-location', whole],
  ['if', inBrackets],
]);

/** The reply headers that `toClient` may change. */
export const CARRY_URLS = [...IN_REPLIES.keys(), 'set-cookie', 'access-control-allow-origin'];

/** A client and a target know the same pages by other hosts and prefixes. This maps the URLs in headers between them. */
export class UrlMapping {
  /** The Host that the target is sent. */
  private readonly host: string;
  /** What stands at the start of the client's paths, and in its place in the target's. */
  private readonly prefixes: { outer: string; inner: string };

  constructor(
    private readonly routed: ForwardedRequest,
    private readonly target: Target,
  ) {
    const { replace_prefix } = routed.route;
    const inner = target.settings.basePath + (replace_prefix ?? '').replace(/\/$/, '');
    this.host = target.hostFor(routed.request.authority);
    this.prefixes = { outer: replace_prefix === undefined ? '' : routed.matchedPrefix, inner };
  }

  /** Whether the target gets another host or prefix than the client asked for. */
  static isNeeded({ request, route }: ForwardedRequest, target: Target, host: string): boolean {
    return host !== request.authority || target.settings.basePath !== '' || route.replace_prefix !== undefined;
  }

  /** @param isSetByRoute whether the operator has chosen a header's value */
  toUpstream(headers: RawHeaders, isSetByRoute: (name: string) => boolean): RawHeaders {
    return headers.map((value, i) => {
      const name = i % 2 === 1 ? headers[i - 1]!.toLowerCase() : '';
      const syntax = IN_REQUESTS.get(name);
      if ((!syntax && name !== 'origin') || isSetByRoute(name)) return value;
      return syntax ? syntax(value, (url) => this.inward(url)) : this.inwardOrigin(value);
    });
  }

  toClient(headers: RawHeaders): void {
    for (let i = 0; i < headers.length; i += 2) {
      const [name, value] = [headers[i]!, headers[i + 1]!];
      const syntax = IN_REPLIES.get(name.toLowerCase());
      if (syntax) headers[i + 1] = syntax(value, (url) => this.outward(url));
      else if (isNamed(name, 'set-cookie')) headers[i + 1] = this.outwardCookie(value);
      else if (isNamed(name, 'access-control-allow-origin')) headers[i + 1] = this.outwardOrigin(value);
    }
  }

  private get innerScheme(): string {
    return this.target.settings.secure ? 'https' : 'http';
  }

  private inward(url: string): string {
    const { outer, inner } = this.prefixes;
    const [, , authority, rest = url] = ABSOLUTE_URL.exec(url) ?? [];
    if (authority === undefined) return url.startsWith('/') ? replacePrefix(url, outer, inner) : url;
    const origin = url.slice(0, url.length - rest.length);
    return this.isPublic(origin) ? this.inwardOrigin(origin) + replacePrefix(rest || '/', outer, inner) : url;
  }

  /** A target that checks where a request came from compares that with its Host. */
  private inwardOrigin(origin: string): string {
    const isRenamed = this.host !== this.routed.request.authority && this.isPublic(origin);
    return isRenamed ? `${this.innerScheme}://${this.host}` : origin;
  }

  private outwardOrigin(allowed: string): string {
    const origin = this.routed.request.header('origin');
    return origin !== undefined && allowed === this.inwardOrigin(origin) ? origin : allowed;
  }

  private isPublic(origin: string): boolean {
    const { publicScheme, publicAuthority } = this.routed.request;
    const [, scheme = publicScheme, authority] = ABSOLUTE_URL.exec(origin) ?? [];
    if (authority === undefined || !publicAuthority || scheme.toLowerCase() !== publicScheme) return false;
    return bare(authority, publicScheme) === bare(publicAuthority, publicScheme);
  }

  private outward(url: string): string {
    const { outer, inner } = this.prefixes;
    const { publicScheme, publicAuthority } = this.routed.request;
    const [, written, authority, rest = ''] = ABSOLUTE_URL.exec(url) ?? [];
    if (authority === undefined) return url.startsWith('/') ? replacePrefix(url, inner, outer) : url;

    const scheme = written?.toLowerCase() ?? this.innerScheme;
    const isIt = (name: string): boolean => bare(name, scheme) === bare(authority, scheme);
    const isPublic = isIt(publicAuthority ?? '');
    if (!isPublic && !this.ownNames.some(isIt)) return url;

    const path = replacePrefix(rest.startsWith('/') ? rest : `/${rest}`, inner, outer);
    if (!publicAuthority) return path;
    // A redirect to https that the upstream means is kept; it is never turned back into http.
    const wantsTls = written?.toLowerCase() === 'https' && (isPublic || !this.target.settings.secure);
    return `${wantsTls ? 'https' : publicScheme}://${publicAuthority}${path}`;
  }

  /** Servers often join the name that they were asked by, or their address, to the port that they listen on. */
  private get ownNames(): string[] {
    const { host, routed, target } = this;
    const { socket } = target.settings;
    const withPort =
      'port' in socket ? [withoutPort(host), ...target.hosts].map((name) => `${name}:${socket.port}`) : [];
    return [host, ...routed.route.upstream.url.map(({ authority }) => authority), ...withPort];
  }

  private outwardCookie(cookie: string): string {
    const hasPrefix = this.prefixes.inner !== this.prefixes.outer;
    if (!hasPrefix && !/domain/i.test(cookie)) return cookie;
    return cookie.replace(/; *(path|domain) *=([^;]*)/gi, (attribute, name: string, value: string) => {
      if (name.toLowerCase() === 'domain') return this.isOwnDomain(value.trim()) ? '' : attribute;
      return hasPrefix ? `; ${name}=${this.outwardCookiePath(value.trim())}` : attribute;
    });
  }

  /** Whether a cookie's Domain covers the target but not the client's host, so that a browser would refuse the cookie. */
  private isOwnDomain(written: string): boolean {
    const domain = written.toLowerCase().replace(/^\.?/, '.');
    const covers = (authority: string): boolean => `.${withoutPort(authority).toLowerCase()}`.endsWith(domain);
    const { publicAuthority } = this.routed.request;
    return publicAuthority !== undefined && !covers(publicAuthority) && this.ownNames.some(covers);
  }

  /** A cookie for the whole site stays so, as a `__Host-` cookie must. */
  private outwardCookiePath(path: string): string {
    const { outer, inner } = this.prefixes;
    if (path === '/' || !path.startsWith('/')) return path;
    const isAbove = inner.startsWith(path.replace(/\/?$/, '/'));
    // The client has spelt the outer prefix, and a semicolon there would start another attribute.
    return replacePrefix(isAbove ? inner : path, inner, outer.replace(/;[^/]*/g, ''));
  }
}

function replacePrefix(path: string, from: string, to: string): string {
  const rest = path.slice(from.length);
  if (!path.startsWith(from) || !/^($|[/?#;])/.test(rest)) return path;
  // Two leading slashes would name another host.
  return to + rest === path ? path : (to + rest).replace(/^[/\\]*/, '/');
}

function bare(authority: string, scheme: string): string {
  return authority.toLowerCase().replace(scheme === 'http' ? /:80$/ : /:443$/, '');
}

function withoutPort(authority: string): string {
  return authority.replace(/:\d+$/, '');
}
