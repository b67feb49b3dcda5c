import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';

export interface IpRange {
  /** 4 or 16. */
  bytes: number[];
  bits: number;
}

type Parsed = ipaddr.IPv4 | ipaddr.IPv6;

/** An IP address in its one canonical spelling. One object serves all the requests of a connection. */
export class IpAddress {
  /** Null for a host name. */
  private parsedForm: Parsed | null | undefined;
  private prefix = '';
  private prefixBits = 0;
  private knownNetwork: string | undefined;
  private knownNumber: number | bigint | null | undefined;

  private constructor(readonly text: string) {}

  /** Accepts what proxies write: with a port, in brackets, with a zone, IPv4-mapped. */
  static parse(written: string): IpAddress | undefined {
    if (written.length > 64) return undefined;
    if (isIPv4(written)) return new IpAddress(written);
    const v4 = /^(?:::ffff:)?([\d.]+)(?::\d+)?$/i.exec(written)?.[1];
    if (v4) return isIPv4(v4) ? new IpAddress(v4) : undefined;
    const v6 = (/^\[(.*)\](?::\d+)?$/.exec(written)?.[1] ?? written).replace(/%.*/, '');
    return isIPv6(v6) && ipaddr.isValid(v6) ? new IpAddress(ipaddr.process(v6).toString()) : undefined;
  }

  /** For a log that gives a host name in place of an address. It is in no range. */
  static named(name: string): IpAddress {
    const address = new IpAddress(name.replaceAll(':', ''));
    address.parsedForm = address.knownNumber = null;
    return address;
  }

  /** For a peer that has no address, such as one on a unix socket. */
  static readonly UNKNOWN = new IpAddress('0.0.0.0');

  get parsed(): Parsed | null {
    if (this.parsedForm === undefined) this.parsedForm = ipaddr.parse(this.text);
    return this.parsedForm;
  }

  /** A bigint for IPv6, and null for a host name. */
  get number(): number | bigint | null {
    if (this.knownNumber !== undefined) return this.knownNumber;
    const { text } = this;
    return (this.knownNumber = text.includes(':')
      ? ipaddr.IPv6.parse(text).parts.reduce((sum, part) => (sum << 16n) | BigInt(part), 0n)
      : text.split('.').reduce((sum, byte) => sum * 256 + Number(byte), 0));
  }

  get isPrivate(): boolean {
    return ['private', 'loopback', 'uniqueLocal', 'linkLocal', 'carrierGradeNat'].includes(this.parsed?.range() ?? '');
  }

  /** The /16 or, for IPv6, the /32 that it is in: about what one provider has. */
  get network(): string {
    const { text } = this;
    if (text.includes(':')) return (this.knownNetwork ??= text.split(':', 2).join(':') || '::');
    return (this.knownNetwork ??= text.slice(0, text.indexOf('.', text.indexOf('.') + 1) + 1) || text || '.');
  }

  /** What the address is counted as: itself for IPv4, its network for IPv6, where one client has many addresses. */
  key(ipv6Prefix: number): string {
    if (ipv6Prefix === 128 || !this.text.includes(':')) return this.text;
    if (this.prefixBits !== ipv6Prefix) {
      const network = ipaddr.IPv6.networkAddressFromCIDR(`${this.text}/${ipv6Prefix}`);
      this.prefix = `${network.toString()}/${ipv6Prefix}`;
      this.prefixBits = ipv6Prefix;
    }
    return this.prefix;
  }
}

/** A host as it stands before a port, which for an IPv6 address is in brackets. */
export function bracketed(host: string): string {
  return host.includes(':') ? `[${host}]` : host;
}
