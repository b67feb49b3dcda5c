import type { SecureVersion } from 'node:tls';
import ipaddr from 'ipaddr.js';
import { z } from 'zod';
import { messageOf } from '../../util/errors.js';
import type { IpRange } from '../../http/address.js';
import { HOP_BY_HOP } from '../../http/headers.js';
import { LinearRegex } from '../../util/linear-regex.js';
import { METHODS } from '../methods.js';
import { hidesDotSegment, toWire } from '../../http/paths.js';
import { unknownWord } from '../diagnostics/diagnostics.js';
import { count, reject, scalar } from './parts.js';

/** Values that belong to HTTP and IP, wherever in the file they stand. */

export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const FRAMING = [...HOP_BY_HOP, 'content-length', 'expect', 'trailer'];

export const headerName = z.string().regex(TOKEN, 'this is not a valid header name');

export const settableHeaderName = headerName
  .refine(
    (name) => !FRAMING.includes(name.toLowerCase()),
    'this header belongs to the connection, so only Weir sets it',
  )
  .refine((name) => name.toLowerCase() !== 'host', "Host is set by the upstream's host_header");

export function parseHeaderValue(value: string): string {
  // A value from a file or a YAML block often ends in a line break.
  const wire = toWire(value.trim());
  return /^[\t -~\x80-\xff]*$/.test(wire) ? wire : reject('a header value cannot hold a line break or control code');
}

export const headerValue = scalar({ title: 'text', type: ['string', 'number', 'boolean'] }, parseHeaderValue);

export const tlsVersion = scalar({ title: '1.0, 1.1, 1.2 or 1.3' }, (value): SecureVersion => {
  const [version, minor = '0'] = /^(?:tls ?v?)?1(?:\.([0-3]))?$/i.exec(value.trim()) ?? [];
  const versions = ['TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3'] as const;
  return (version && versions[Number(minor)]) || reject('must be 1.0, 1.1, 1.2 or 1.3');
});

export const status = count(200, 599);

export const method = scalar({ title: 'method', type: 'string' }, (value) => {
  const upper = value.trim().toUpperCase();
  if (/[ ,|]/.test(upper)) reject(`write several methods as a list: [${upper.split(/[ ,|]+/).join(', ')}]`);
  return METHODS.includes(upper) ? upper : reject(unknownWord('method', value, METHODS));
});

export const path = scalar({ title: 'path', type: 'string' }, (value) => {
  if (!value.startsWith('/')) reject(`a path starts with a slash: /${value}`);
  if (/[?#]/.test(value)) reject('a path cannot hold ? or #; match the query with when: { query: … }');
  if (/\/\*+(\/|$)|\/\*\.|\*$/.test(value)) {
    reject('* is not a wildcard here: path already covers all below it, :name matches one segment, and regex the rest');
  }
  if (/\/\{\w+\}/.test(value)) reject(`write a variable segment as :name: ${value.replace(/\{(\w+)\}/g, ':$1')}`);
  if (hidesDotSegment(toWire(value))) reject('a path cannot hold . or .. segments');
  return value;
});

export const regex = scalar({ title: 'regex', type: 'string' }, (value) => {
  try {
    const parsed = value.startsWith('(?i)') ? new RegExp(value.slice(4), 'i') : new RegExp(value);
    // The config stays plain data, so this only checks that it compiles.
    new LinearRegex(parsed);
    return parsed;
  } catch (error) {
    return reject(messageOf(error));
  }
});

export const ipRange = scalar({ title: 'address or CIDR range', type: 'string' }, (value): IpRange => {
  const [, address = '', bits] = /^([^/]*)(?:\/(\d+))?$/.exec(value.trim()) ?? [];
  if (ipaddr.IPv4.isValidFourPartDecimal(address) || ipaddr.IPv6.isValid(address)) {
    const written = ipaddr.parse(address);
    const base = ipaddr.process(address);
    const width = written.kind() === 'ipv4' ? 32 : 128;
    const length = Number(bits ?? width) - (base.kind() === written.kind() ? 0 : 96);
    if (length >= 0 && Number(bits ?? 0) <= width) return { bytes: base.toByteArray(), bits: length };
  }
  return reject(`"${value}" is not an address or a range such as 10.0.0.0/8; write several as a list`);
});
