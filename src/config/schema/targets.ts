import { z } from 'zod';
import { count, flag, reject, scalar, section } from './parts.js';

export const MAX_SLOTS = 10_000;

export interface TargetAddress {
  /** As shown in logs and metrics. */
  url: string;
  secure: boolean;
  /** The Host header that names this target. */
  authority: string;
  /** Put before each request's path; empty or without a final slash. */
  basePath: string;
  socket: { host: string; port: number } | { path: string };
}

function parseAddress(written: string): TargetAddress {
  const value = written.trim();
  const unix = /^unix:(?:\/\/(?=\/))?(.+)$/i.exec(value);
  if (unix) return { url: value, secure: false, authority: 'localhost', basePath: '', socket: { path: unix[1]! } };

  if (!/^[a-z][\w+.-]*:\/\//i.test(value)) reject(`an upstream's URL needs a scheme: http://${value}`);
  if (!URL.canParse(value)) reject('is not a valid URL; write it like http://127.0.0.1:9000');
  const url = new URL(value);
  const secure = url.protocol === 'https:';
  if (!secure && url.protocol !== 'http:') reject('the scheme must be http, https or unix; WebSockets need no other');
  if (url.username || url.password) reject('a URL cannot hold a password; set Authorization in request_headers');
  if (url.search || url.hash) reject("an upstream's URL cannot have a query or a fragment");
  const basePath = url.pathname.replace(/\/+$/, '');
  const socket = { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || (secure ? 443 : 80)) };
  return { url: url.origin + basePath, secure, authority: url.host, basePath, socket };
}

export interface TargetSettings extends TargetAddress {
  weight: number;
  backup: boolean;
  concurrency: number | undefined;
}

export function parseTarget(written: string): TargetSettings {
  return { ...parseAddress(written), weight: 1, backup: false, concurrency: undefined };
}

export function isCapped({ concurrency }: TargetSettings): boolean {
  return concurrency !== undefined;
}

/** Infinity unless each has a cap. */
export function slotsOf(targets: readonly TargetSettings[]): number {
  return targets.reduce((sum, { concurrency = Infinity }) => sum + concurrency, 0);
}

const url = scalar({ title: 'URL', type: 'string' }, parseTarget);

const targetSection = section('in a target', {
  url: url.describe('If it has a host name, the other settings are for each address of that.'),
  weight: count(0, 10_000)
    .prefault(1)
    .describe('Its share of the requests. With 0 it keeps only its `sticky` cookies.'),
  backup: flag.prefault(false).describe('It is used only while no other target can be.'),
  concurrency: count(1, MAX_SLOTS).optional().describe('The most requests that it works on at once. The rest queue.'),
}).meta({ id: 'Target', description: 'One server of an upstream.' });

export const target = z.union([
  url,
  targetSection.transform(({ url, ...rest }): TargetSettings => ({ ...url, ...rest })),
]);
