import { availableParallelism } from 'node:os';
import { z } from 'zod';
import { tlsVersion } from './http.js';
import {
  complain,
  count,
  countBetween,
  duration,
  flag,
  isNo,
  positiveDuration,
  reject,
  scalar,
  section,
  size,
  some,
  text,
} from './parts.js';

export interface Address {
  /** Undefined for every interface. */
  host: string | undefined;
  port: number;
}

export function parseAddress(value: string, defaultHost?: string): Address {
  const [, host, port] = /^(?:(\[[\da-f:.]+\]|[\w.*-]*):)?(\d+)$/i.exec(value.trim()) ?? [];
  if (!port) reject(`"${value}" is not a port or host:port, such as 8080, 127.0.0.1:8080 or "[::1]:8080"`);
  return {
    host: host === '*' ? undefined : host?.replace(/^\[|\]$/g, '') || defaultHost,
    port: countBetween(port, 0, 65535),
  };
}

const address = scalar({ title: 'port or host:port' }, parseAddress);

const cert = text.describe('A PEM file with the certificate and its chain.');
const key = text.describe('A PEM file with the private key.');

const certificate = section("under a listener's tls", { cert, key }).meta({
  id: 'Certificate',
  description: 'It serves the names that it is valid for.',
});

const tls = section("under a listener's tls", {
  cert: cert.optional(),
  key: key.optional(),
  certificates: some(certificate)
    .optional()
    .describe('Several, chosen by the name that the client asks for. The first serves any other name.'),
  min_version: tlsVersion.optional().describe('The oldest version of TLS to accept. By default 1.2.'),
})
  .superRefine(({ cert, key, certificates }, context) => {
    if (!cert && (key || !certificates)) complain(context, ['cert'], 'is missing');
    if (!key && (cert || !certificates)) complain(context, ['key'], 'is missing');
  })
  .meta({ id: 'Listener-TLS', description: 'Files are relative to the config file. A list alone is `certificates`.' });

export type ListenerTlsSettings = z.output<typeof tls>;

const listener = section('in a listener', {
  address: address.describe('A bare port listens on every interface.'),
  name: text.optional().describe('For conditions to test. Several listeners may have one name.'),
  tls: z
    .union([tls, z.array(certificate).min(1, 'is empty; give a certificate')])
    .optional()
    .describe('Serve https.'),
  http2: flag.optional().describe('Serve HTTP/2 beside HTTP/1.1: by ALPN with TLS, and by prior knowledge without.'),
  proxy_protocol: flag
    .optional()
    .describe('Every connection starts with a PROXY header, whose address is believed from `trusted_proxies`.'),
}).meta({ id: 'Listener', description: 'An address that clients connect to.' });

export type ListenerSettings = z.output<typeof listener>;

export const listen = some(z.union([address.transform((address): ListenerSettings => ({ address })), listener]));

const adminAddress = (value: string): Address => parseAddress(value, '127.0.0.1');

const adminSection = section('under admin', {
  address: scalar({ title: 'port or host:port' }, adminAddress)
    .prefault('127.0.0.1:9901')
    .describe('A bare port listens on loopback.'),
  token: text
    .refine((token) => /^[!-~]{16,}$/.test(token), 'needs at least 16 characters, and no spaces')
    .optional()
    .describe('Needed for the dashboard and the API, which off loopback are shut without it.'),
}).meta({ id: 'Admin', description: 'The port for metrics, health checks, the API and the dashboard.' });

export const admin = z.union([
  scalar({ title: 'port, host:port or false', type: ['string', 'number', 'boolean'] }, (value) =>
    isNo(value) ? (false as const) : { address: adminAddress(value), token: undefined },
  ),
  adminSection,
]);

export const workers = scalar({ title: 'number or auto' }, (value) =>
  value.trim().toLowerCase() === 'auto' ? availableParallelism() : countBetween(value, 1, 256),
);

export const accessLog = scalar({ title: 'stdout, a path or false', type: ['string', 'boolean'] }, (value) => {
  if (/^(true|on|yes|-|\/dev\/stdout)$/i.test(value)) return 'stdout';
  return isNo(value) ? false : value || reject('must not be empty');
});

export const shutdown = section('under shutdown', {
  delay: duration.prefault('0s').describe('The time between "not ready" and closing the listeners.'),
  timeout: duration.prefault('25s').describe('How long requests in progress may take to finish after that.'),
  upgrade_timeout: duration
    .prefault('10min')
    .describe('After an upgrade, how long the old process may go on with its downloads and streams.'),
}).meta({ id: 'Shutdown', description: 'What happens on SIGTERM or SIGINT, and after SIGUSR2.' });

export const clients = section('under clients', {
  max_connections: count(1, 10_000_000)
    .prefault(20_000)
    .describe('Open connections in one process, if it has the descriptors and memory.'),
  max_streams: count(1, 10_000).prefault(128).describe('Requests in progress on one HTTP/2 connection.'),
  max_header_size: size
    .refine((bytes) => bytes >= 1024 && bytes <= 2 ** 20, 'must be from 1kb to 1MB')
    .prefault('64kb')
    .describe("A request's line and headers together. More gets 431."),
  header_timeout: positiveDuration.prefault('10s').describe("The time to send a request's headers. More gets 408."),
  body_timeout: positiveDuration
    .prefault('30s')
    .describe('How long a client may stall while it sends a body (408) or takes a reply (it is cut).'),
}).meta({ id: 'Clients', description: 'What one connection may cost.' });
