import { allHeaders, firstHeader, isNamed, removeHeaders, startsWithName, type RawHeaders } from './headers.js';
import type { IpAddress } from './address.js';

/** Who sent a request, and whether its forwarding headers are trusted. */
export interface Origin {
  /** The client, which behind a trusted proxy is not the peer. */
  address: IpAddress;
  /** `address` as it is counted. */
  ip: string;
  /** Whether the peer is a trusted proxy. */
  isTrusted: boolean;
  /** `client_ip_header`, in lower case. */
  addressHeader: string;
}

/** What Weir itself has seen of a request's last hop. */
export interface LastHop {
  peer: IpAddress;
  scheme: 'http' | 'https';
  authority: string | undefined;
  origin: Origin;
}

/** CGI-style servers treat _ and - in a header's name alike, so both spellings must match. */
const FORWARDING_HEADER = /^(?:x[-_]forwarded[-_]|x[-_]real[-_]ip$|forwarded$)/i;

export function isForwardingHeader(name: string, { addressHeader }: Origin): boolean {
  const mayBe = startsWithName(name, 'x') || startsWithName(name, 'f');
  return (mayBe && FORWARDING_HEADER.test(name)) || isNamed(name, addressHeader);
}

/** Drops an untrusted peer's forwarding headers, and adds Weir's own. Keys, conditions and upstreams all see this. */
export function cleanForwardingHeaders(headers: RawHeaders, { peer, scheme, authority, origin }: LastHop): void {
  const { isTrusted } = origin;
  if (isTrusted) {
    appendHop(headers, peer);
  } else {
    for (let i = 0; i < headers.length; i += 2) {
      if (isForwardingHeader(headers[i]!, origin)) removeHeaders(headers, (name) => isForwardingHeader(name, origin));
    }
    headers.push('X-Forwarded-For', peer.text);
  }
  if (!isTrusted || !firstHeader(headers, 'x-forwarded-proto')) headers.push('X-Forwarded-Proto', scheme);
  if (authority && (!isTrusted || !firstHeader(headers, 'x-forwarded-host'))) {
    headers.push('X-Forwarded-Host', authority);
  }
}

function appendHop(headers: RawHeaders, peer: IpAddress): void {
  const chain = [...allHeaders(headers, 'x-forwarded-for'), peer.text];
  const forwarded = allHeaders(headers, 'forwarded');
  removeHeaders(headers, (name) => name === 'x-forwarded-for' || name === 'forwarded');
  headers.push('X-Forwarded-For', chain.join(', '));
  if (forwarded.length === 0) return;
  // RFC 7239, section 6: an IPv6 address is bracketed and quoted.
  const node = peer.text.includes(':') ? `"[${peer.text}]"` : peer.text;
  headers.push('Forwarded', [...forwarded, `for=${node}`].join(', '));
}
