import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { IpRange } from '../config/schema/http.js';

/** An IP address in its one canonical spelling. One object serves all the requests of a connection. */
export class IpAddress {
  private parsedForm: ipaddr.IPv4 | ipaddr.IPv6 | undefined;
  private bytes: number[] | undefined;
  private network = '';
  private networkBits = 0;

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
    return Object.assign(new IpAddress(name.replaceAll(':', '')), {
      parsedForm: new ipaddr.IPv4([0, 0, 0, 0]),
      bytes: [],
    });
  }

  /** For a peer that has no address, such as one on a unix socket. */
  static readonly UNKNOWN = new IpAddress('0.0.0.0');

  private get parsed(): ipaddr.IPv4 | ipaddr.IPv6 {
    return (this.parsedForm ??= ipaddr.parse(this.text));
  }

  get isPrivate(): boolean {
    return ['private', 'loopback', 'uniqueLocal', 'linkLocal', 'carrierGradeNat'].includes(this.parsed.range());
  }

  isIn(ranges: readonly IpRange[]): boolean {
    const own = (this.bytes ??= this.parsed.toByteArray());
    const sharesPrefix = ({ bytes, bits }: IpRange): boolean =>
      bytes.every((byte, i) => bits <= 8 * i || (byte ^ own[i]!) >> Math.max(0, 8 * i + 8 - bits) === 0);
    return ranges.some((range) => range.bytes.length === own.length && sharesPrefix(range));
  }

  /** What the address is counted as: itself for IPv4, its network for IPv6, where one client has many addresses. */
  key(ipv6Prefix: number): string {
    if (ipv6Prefix === 128 || !this.text.includes(':')) return this.text;
    if (this.networkBits !== ipv6Prefix) {
      const network = ipaddr.IPv6.networkAddressFromCIDR(`${this.text}/${ipv6Prefix}`);
      this.network = `${network.toString()}/${ipv6Prefix}`;
      this.networkBits = ipv6Prefix;
    }
    return this.network;
  }
}
