import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { parseConfig } from '#weir/config/load/load';
import { readConfigFile } from '#weir/config/load/text';
import { redactedConfig } from '#weir/config/redact';
import { warningsIn } from '#weir/engine/warnings';
import { until } from '../support/sockets.js';
import { folder, startWeir } from '../support/weir.js';

function write(dir, files) {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, name)), { recursive: true });
    writeFileSync(join(dir, name), text);
  }
  return dir;
}

const load = (files) =>
  parseConfig(readConfigFile(join(write(folder(), files), 'gateway.yaml')), { env: { KEY: 'k' } });
const answering = (name) => `routes: [{ name: ${name}, path: /${name}, respond: { body: ${name} } }]`;

function errorsOf(files) {
  try {
    load(files);
  } catch (error) {
    return error.message.replaceAll(/\S*weir-test-\w+\//g, '').split('\n');
  }
}

t.test('files are merged in the order of their names, each once, with paths relative to itself', async (t) => {
  const loaded = load({
    'gateway.yaml': `include: ['sites/**/*.yaml', '*.yaml', 'none/*.yml']\nlimits: { a: { rate: 1/s } }\n${answering('main')}`,
    'sites/b/site.yaml': '\ufeffroutes:\r\n  name: b\r\n  respond: { file: page.txt }\r\n  limits: [a, b]\r\n',
    'sites/b/page.txt': 'of b',
    'sites/a.yaml': `include: ../more/*\n${answering('a')}`,
    'sites/.a.yaml': 'not: [yaml',
    'sites/empty.yaml': '# nothing yet',
    'more/limits':
      'limits: { b: { rate: 2/s }, unused: { rate: 2/s } }\nconsumers: { acme: { api_keys: [secret-key] } }',
  });
  t.same(
    loaded.config.routes.map(({ name }) => name),
    ['main', 'a', 'b'],
  );
  t.equal(String(loaded.config.routes[2].answer.file), 'of b');
  t.match(warningsIn(loaded), [{ file: /more\/limits$/, line: 1, setting: 'limits.unused' }]);
  t.same(redactedConfig(loaded).consumers, { acme: { api_keys: ['(hidden)'] } });
});

t.test('x- keys hold anchors, and are otherwise ignored', async (t) => {
  const loaded = load({
    'gateway.yaml': 'x-ok: &ok { respond: 204 }\nx-token: secret\nroutes: [{ <<: *ok, path: /a }]',
  });
  t.equal(loaded.config.routes[0].answer.status, 204);
  t.same(Object.keys(redactedConfig(loaded)), ['routes']);
});

t.test('an error names the file and the line that it is in', async (t) => {
  const main = `include: a.yaml\nlimits:\n  one: { rate: 1/s }\nworkers: 1\n${answering('main')}`;
  for (const [included, message] of [
    [
      'routes:\n  - respond: 200\n  - { path: nope, respond: 200 }',
      'a.yaml:3:13: routes[1].path: a path starts with a slash',
    ],
    ['routes: [{ upstream: "${NONE}" }]', 'a.yaml:1:22: the environment variable NONE is not set'],
    ['\nlimits: { one: { rate: 1/s } }', 'a.yaml:2:11: limits: "one" is repeated; it is also at gateway.yaml:3'],
    ['workers: 2', 'a.yaml:1:1: "workers" is repeated; it is also at gateway.yaml:4'],
    ['rotes: []', 'a.yaml:1:1: unknown key "rotes"'],
    ['defaults: {}', 'a.yaml:1:1: defaults are for the routes of all files'],
    ['- respond: 200', 'a.yaml:1:1: an included file is a map of settings'],
    ['routes: [', 'a.yaml:1:'],
    ['include: [gone.yaml]', 'a.yaml:1:11: include[0]: gone.yaml: cannot be read: there is no such file'],
  ]) {
    t.match(errorsOf({ 'gateway.yaml': main, 'a.yaml': included }), [message]);
  }
});

t.test('a file that is added, mended or removed is reloaded', async (t) => {
  const dir = write(folder(), { 'sites/a/site.yaml': answering('a') });
  const weir = await startWeir(t, { include: 'sites/*/site.yaml' }, { dir });
  const answers = (path, status) => until(async () => (await weir.send(path)).status === status, `${path}: ${status}`);
  mkdirSync(join(dir, 'sites/b'));
  await sleep(1500);
  write(dir, { 'sites/b/site.yaml': 'routes: [' });
  await weir.event(/not reloaded.*sites\/b\/site.yaml:1/s);
  write(dir, { 'sites/b/site.yaml': answering('b') });
  t.ok(await answers('/b', 200));
  rmSync(join(dir, 'sites/a/site.yaml'));
  t.ok(await answers('/a', 404));
  write(dir, { 'sites/a/site.yaml': answering('c') });
  t.ok(await answers('/c', 200));
});
