import { existsSync } from 'node:fs';
import { delimiter, isAbsolute, join } from 'node:path';

/** What the tests need besides Node, with its package's name where that differs. */
export const PROGRAMS = {
  'systemd-analyze': { 'apt-get': 'systemd', dnf: 'systemd' },
  openssl: {},
  'redis-server': { dnf: 'redis', apk: 'redis', brew: 'redis' },
  chromium: {},
  curl: {},
  h2load: { 'apt-get': 'nghttp2-client', dnf: 'nghttp2', apk: 'nghttp2', brew: 'nghttp2' },
  promtool: { 'apt-get': 'prometheus', dnf: 'golang-github-prometheus', apk: 'prometheus', brew: 'prometheus' },
};

export function findProgram(name) {
  if (isAbsolute(name)) return existsSync(name) ? name : undefined;
  return process.env.PATH.split(delimiter)
    .map((directory) => join(directory, name))
    .find(existsSync);
}
