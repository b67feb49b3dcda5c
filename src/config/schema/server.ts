import { availableParallelism } from 'node:os';
import { z } from 'zod';
import {
  count,
  countBetween,
  duration,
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

const tls = section("under a listener's tls", {
  cert: text.describe('A PEM file with the certificate and its chain.'),
  key: text.describe('A PEM file with the private key.'),
}).meta({ id: 'Listener-TLS', description: 'Files are relative to the config file.' });

const listener = section('in a listener', {
  address: address.describe('A bare port listens on every interface.'),
  tls: tls.optional().describe('Serve https.'),
}).meta({ id: 'Listener', description: 'An address that clients connect to.' });

export const listen = some(z.union([address.transform((address) => ({ address, tls: undefined })), listener]));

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
}).meta({ id: 'Shutdown', description: 'What happens on SIGTERM or SIGINT.' });

export const clients = section('under clients', {
  max_connections: count(1, 10_000_000)
    .prefault(20_000)
    .describe('Open connections in one process, if it has the descriptors and memory.'),
  max_header_size: size
    .refine((bytes) => bytes >= 1024 && bytes <= 2 ** 20, 'must be from 1kb to 1MB')
    .prefault('64kb')
    .describe("A request's line and headers together. More gets 431."),
  header_timeout: positiveDuration.prefault('10s').describe("The time to send a request's headers. More gets 408."),
  body_timeout: positiveDuration
    .prefault('30s')
    .describe('How long a client may stall while it sends a body (408) or takes a reply (it is cut).'),
}).meta({ id: 'Clients', description: 'What one connection may cost.' });
