/** The header by which a TCP load balancer names the client (HAProxy's PROXY protocol, versions 1 and 2). */
import { isIPv4, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';
import { IpAddress } from './address.js';

const V1 = { start: Buffer.from('PROXY '), longest: 107 };
const V2 = { start: Buffer.from('\r\n\r\n\0\r\nQUIT\n'), fixed: 16, local: 0x20, proxy: 0x21 };
/** By the address family, which is the upper half of byte 13. */
const ADDRESS_BYTES = [0, 4, 16, 0];
/** The protocol allows 64KB. Load balancers add a few hundred bytes at most, or a client's certificate. */
const LONGEST = 16 * 1024;

export type ProxyHeader =
  /** `source` is undefined for the balancer's own connections, such as health checks. */
  | { outcome: 'whole'; length: number; source: IpAddress | undefined }
  | { outcome: 'partial'; needs: number }
  | { outcome: 'invalid'; cause: string };

const invalid = (cause: string): ProxyHeader => ({ outcome: 'invalid', cause });

/** @param bytes all that the connection has sent so far */
export function parseProxyHeader(bytes: Buffer): ProxyHeader {
  const fits = (start: Buffer): boolean => bytes.subarray(0, start.length).equals(start.subarray(0, bytes.length));
  if (fits(V1.start)) return parseLine(bytes);
  return fits(V2.start)
    ? parseBinary(bytes)
    : invalid('it does not start with a PROXY header, which this listener needs');
}

function parseLine(bytes: Buffer): ProxyHeader {
  const end = bytes.subarray(0, V1.longest).indexOf('\r\n');
  if (end < 0)
    return bytes.length < V1.longest
      ? { outcome: 'partial', needs: bytes.length + 1 }
      : invalid('its PROXY line is too long');
  const [, family, source = '', destination = '', ...ports] = bytes.toString('latin1', 0, end).split(' ');
  if (family === 'UNKNOWN') return { outcome: 'whole', length: end + 2, source: undefined };
  const isAddress = family === 'TCP4' ? isIPv4 : family === 'TCP6' ? isIPv6 : undefined;
  const arePorts = ports.length === 2 && ports.every((port) => /^\d{1,5}$/.test(port) && Number(port) <= 65535);
  const address = isAddress?.(source) && isAddress(destination) && arePorts && IpAddress.parse(source);
  return address ? { outcome: 'whole', length: end + 2, source: address } : invalid('its PROXY line is malformed');
}

function parseBinary(bytes: Buffer): ProxyHeader {
  if (bytes.length < V2.fixed) return { outcome: 'partial', needs: V2.fixed };
  const command = bytes[12];
  const length = V2.fixed + bytes.readUInt16BE(14);
  const size = command === V2.local ? 0 : command === V2.proxy ? ADDRESS_BYTES[bytes.readUInt8(13) >> 4] : undefined;
  if (size === undefined || (size > 0 && length < V2.fixed + 2 * size + 4))
    return invalid('its PROXY header is malformed');
  if (length > LONGEST) return invalid('its PROXY header is over 16KB');
  if (bytes.length < length) return { outcome: 'partial', needs: length };
  const written = size > 0 ? ipaddr.fromByteArray([...bytes.subarray(V2.fixed, V2.fixed + size)]).toString() : '';
  return { outcome: 'whole', length, source: IpAddress.parse(written) };
}
