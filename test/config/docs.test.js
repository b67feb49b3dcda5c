import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import Ajv from 'ajv';
import t from 'tap';
import { parse as parseYaml, stringify } from 'yaml';
import { jsonSchema } from '#weir/config/json-schema';
import { parseConfig } from '#weir/config/load/load';
import { PROBLEMS } from '#weir/http/problems';
import { FAMILIES } from '#weir/telemetry/metrics';
import { REFERENCE, reference } from '../../scripts/reference.js';
import { UPSTREAM } from '../support/config.js';
import { needs } from '../support/programs.js';
import { certificate, folder, ROOT } from '../support/weir.js';

const read = (...path) => readFileSync(join(ROOT, ...path), 'utf8');
const inFolder = (name, ending) =>
  readdirSync(join(ROOT, name)).flatMap((file) => (file.endsWith(ending) ? join(name, file) : []));
const pages = ['README.md', 'examples/README.md', ...inFolder('docs', '.md')];
const fitsSchema = new Ajv({ strict: false }).compile(jsonSchema());

t.test('every YAML example is a valid config, and fits the JSON Schema', needs('openssl'), async (t) => {
  const { cert, key } = certificate();
  const directory = folder({
    'cert.pem': cert,
    'key.pem': key,
    'ca.pem': cert,
    'shop-cert.pem': cert,
    'shop-key.pem': key,
    'limits.yaml': '',
    ...Object.fromEntries(['closed', 'lost', 'sorry'].map((name) => [`${name}.html`, name])),
  });
  const env = {
    REDIS_URL: 'redis://127.0.0.1',
    REDIS_PASSWORD: 'a',
    ACME_KEY: 'a',
    VENDOR_KEY: 'a',
    ADMIN_TOKEN: 'a'.repeat(16),
  };
  const examples = [
    ...['gateway.yaml', ...inFolder('examples', '.yaml')].map((file) => [file, read(file)]),
    ...pages.flatMap((page) => Array.from(read(page).matchAll(/```yaml\n(.*?)```/gs), ([, text]) => [page, text])),
  ];
  for (const [source, text] of examples) {
    // An excerpt may leave out its routes.
    const whole = /^routes:/m.test(text) ? text : text + stringify({ routes: [{ upstream: UPSTREAM }] });
    t.doesNotThrow(() => parseConfig({ source, text: whole, directory }, { env }), source);
    t.ok(fitsSchema(parseYaml(whole, { merge: true })), source, { errors: fitsSchema.errors });
  }
  t.notOk(fitsSchema({ routes: [{ upstream: UPSTREAM, limits: [{ rate: '1/s', brust: 1 }] }] }));
});

t.test('the reference is what the schema makes', async (t) => {
  t.equal(readFileSync(REFERENCE, 'utf8'), await reference(), 'run `npm run reference`');
});

t.test('every error code and metric is documented', async (t) => {
  const names = [...Object.keys(PROBLEMS), ...FAMILIES.map(({ name }) => name)];
  t.same(
    names.filter((name) => !read('docs/operating.md').includes(`\`${name}\``)),
    [],
  );
});

t.test('every link between pages leads somewhere', async (t) => {
  for (const page of pages) {
    for (const [link, file, anchor] of read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const headings = Array.from(
        read(file ? join(page, '..', file) : page).matchAll(/^#+ (.*)/gm),
        ([, heading]) => heading,
      );
      const anchors = headings.map((heading) =>
        heading
          .toLowerCase()
          .replace(/[^\w -]/g, '')
          .replaceAll(' ', '-'),
      );
      t.ok(!anchor || anchors.includes(anchor), `${page} ${link}`);
    }
  }
});
