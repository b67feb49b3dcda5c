// The real command, in a folder of its own.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { send, until } from './sockets.js';

export const ROOT = fileURLToPath(new URL('../../', import.meta.url));
export const MAIN = join(ROOT, 'dist/cli/main.js');

/** A process that is killed writes no coverage, so while that is measured, a gateway is ended by a signal that it heeds. */
const IS_MEASURED = Boolean(process.env.NODE_V8_COVERAGE);
const EXIT_ON_SIGNAL = ['--import', 'data:text/javascript,process.on("SIGWINCH", () => process.exit())'];

/** tap puts its loader into the NODE_OPTIONS of whatever a test starts, which doubles the time that a start takes. */
const nodeWith = (env) => ['env', `NODE_OPTIONS=${env?.NODE_OPTIONS ?? ''}`, process.execPath];

async function end(child, exited) {
  if (IS_MEASURED && child.kill('SIGWINCH')) await Promise.race([exited, sleep(5000, undefined, { ref: false })]);
  child.kill('SIGKILL');
  return exited;
}

const folders = [];
process.on('exit', () => folders.forEach((dir) => rmSync(dir, { recursive: true, force: true })));

export function folder(files = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'weir-test-'));
  folders.push(dir);
  for (const [name, content] of Object.entries(files)) writeFileSync(join(dir, name), content);
  return dir;
}

export function certificate(name = 'localhost', type = 'ec -pkeyopt ec_paramgen_curve:prime256v1') {
  const dir = folder();
  const options = `-x509 -newkey ${type} -nodes -days 2 -out cert.pem -keyout key.pem`;
  const names = `subjectAltName=DNS:${name}${name === 'localhost' ? ',IP:127.0.0.1' : ''}`;
  execFileSync('openssl', ['req', ...options.split(' '), '-subj', `/CN=${name}`, '-addext', names], {
    cwd: dir,
    stdio: 'ignore',
  });
  const files = { cert: join(dir, 'cert.pem'), key: join(dir, 'key.pem') };
  return { files, cert: readFileSync(files.cert), key: readFileSync(files.key) };
}

/** Runs a command to its end. */
export async function weir(args, { input, env, cwd } = {}) {
  const [command, ...rest] = [...nodeWith(env), MAIN, ...args];
  const child = spawn(command, rest, { cwd, env: { ...process.env, ...env }, timeout: 60_000 });
  const result = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (result[name] += text));
  child.stdin.on('error', () => {}).end(input);
  [result.status] = await once(child, 'close');
  return result;
}

/** A config file's text, on ports of the system's choosing. */
export const yamlOf = (config) => stringify({ listen: '127.0.0.1:0', admin: '127.0.0.1:0', ...config });

/** Starts `weir run` on `config`, and stops it when the test ends. */
export async function startWeir(t, config, options = {}) {
  const { dir = folder(), args = ['run'], env, main = MAIN, readLog = true, openFiles } = options;
  const file = join(dir, 'gateway.yaml');
  if (config) writeFileSync(file, yamlOf(config));
  const limited = openFiles ? ['sh', '-c', `ulimit -n ${openFiles} && exec "$0" "$@"`] : [];
  const [command, ...rest] = [...limited, ...nodeWith(env), ...(IS_MEASURED ? EXIT_ON_SIGNAL : []), main, ...args];
  const child = spawn(command, rest, { cwd: dir, env: { ...process.env, ...env } });
  const exited = once(child, 'exit').then(([code]) => code);
  t.teardown(() => end(child, exited));
  const linesOf = (stream, lines = []) => {
    createInterface(stream).on('line', (line) => lines.push(line.startsWith('{') ? JSON.parse(line) : { msg: line }));
    return lines;
  };
  const events = linesOf(child.stderr);
  const log = readLog ? linesOf(child.stdout) : [];
  const event = (pattern) =>
    until(() => {
      const found = events.find(({ msg }) => pattern.test(msg));
      if (!found && child.stderr.closed) throw new Error(`Weir ended:\n${events.map(({ msg }) => msg).join('\n')}`);
      return found;
    }, pattern);
  const { urls, admin } = await event(/is listening/);

  const gateway = {
    child,
    exited,
    dir,
    file,
    urls,
    admin,
    events,
    event,
    log,
    url: urls[0],
    port: Number(new URL(urls[0]).port),
    send: (path = '/', options) => send(urls[0], { path, ...options }),
    api: (method, path) => send(admin + path, { method }),
    /** Resolves to the admin API's answer. */
    reload: (next) => (writeFileSync(file, yamlOf(next)), send(`${admin}/api/reload`, { method: 'POST' })),
    stop: () => (child.kill('SIGTERM'), exited),
    workerPids: () => events.flatMap(({ worker, pid }) => (worker ? pid : [])),
    logged: (matches) => until(() => log.find(matches), matches),
    /** The sum of the samples whose line starts with `name` and has each of `labels`. */
    metric: async (name, ...labels) => {
      const lines = (await send(`${admin}/metrics`)).text.split('\n');
      const wanted = lines.filter(
        (line) => new RegExp(`^weir_${name}[{ ]`).test(line) && labels.every((label) => line.includes(label)),
      );
      return wanted.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
    },
    reaches: (name, value, ...labels) =>
      until(async () => (await gateway.metric(name, ...labels)) === value, `${name} = ${value}`),
    /** Resolves once no slot, waiter, buffer or upstream request is held. */
    settles: async () => {
      for (const name of ['slots_in_use', 'waiting_requests', 'buffered_bytes', 'spooled_bytes', 'target_requests'])
        await gateway.reaches(name, 0);
      return true;
    },
  };
  return gateway;
}

/** A gateway with one route to one upstream. */
export function proxyTo(t, url, { upstream, route, ...config } = {}, options) {
  const upstreams = { service: { url, ...upstream } };
  return startWeir(t, { upstreams, routes: [{ name: 'main', upstream: 'service', ...route }], ...config }, options);
}
