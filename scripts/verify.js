// Installs what is missing, then runs every check. It needs nothing but Node to start.
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';
import { findProgram, PROGRAMS } from './programs.js';

/** Node's current long-term release. */
const LTS = 26;
/** The end-to-end tests that rest on Node's own behaviour. */
const ON_BOTH_VERSIONS =
  'clients forwarding grpc http2 internals listeners malformed protocols rewriting streams transparency upgrade upstreams'.split(
    ' ',
  );

function run(...command) {
  console.log(`\n> ${command.join(' ')}`);
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  const { status } = spawnSync(command[0], command.slice(1), {
    stdio: 'inherit',
    env,
    shell: process.platform === 'win32',
  });
  if (status !== 0) process.exit(status ?? 1);
}

function installPackages() {
  const installed = 'node_modules/.package-lock.json';
  if (existsSync(installed) && statSync(installed).mtimeMs >= statSync('package-lock.json').mtimeMs) return;
  run('npm', 'ci', '--ignore-scripts');
}

function installPrograms() {
  const missing = Object.keys(PROGRAMS).filter((name) => !findProgram(name));
  if (missing.length === 0) return;
  const manager = ['apt-get', 'dnf', 'apk', 'brew'].find(findProgram);
  if (!manager)
    return console.log(`The tests also use ${missing.join(', ')}. Install them, or those tests are skipped.`);
  const packages = missing.map((name) => PROGRAMS[name][manager] ?? name);
  console.log(`The tests need ${missing.join(', ')}. Installing ${packages.join(', ')} with ${manager}.`);
  const asRoot = manager === 'brew' || process.getuid() === 0 ? [manager] : ['sudo', manager];
  if (manager === 'apt-get') run(...asRoot, 'update', '-qq');
  const install = {
    'apt-get': ['install', '-y', '-qq', '--no-install-recommends'],
    dnf: ['install', '-y'],
    apk: ['add'],
    brew: ['install'],
  };
  run(...asRoot, ...install[manager], ...packages);
}

/** Weir leans on some of Node's internals, so some tests run on a second version. */
function testOnLts() {
  if (process.versions.node.startsWith(`${LTS}.`)) return;
  if (!findProgram('micromamba')) return console.log(`\nWith micromamba, the tests would also run on Node ${LTS}.`);
  const prefix = resolve(`node_modules/.cache/node-${LTS}`);
  if (!existsSync(`${prefix}/bin/node`)) {
    run('micromamba', 'create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', `nodejs=${LTS}`);
  }
  process.env.PATH = `${prefix}/bin${delimiter}${process.env.PATH}`;
  const files = [...ON_BOTH_VERSIONS.map((name) => `test/e2e/${name}.test.js`), 'test/middleware'];
  run('node', '--version');
  run('node', 'node_modules/.bin/tap', ...files);
}

installPackages();
installPrograms();
for (const script of ['format:check', 'lint', 'typecheck', 'test']) run('npm', 'run', '--silent', script);
testOnLts();
