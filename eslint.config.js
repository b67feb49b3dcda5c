import js from '@eslint/js';
import globals from 'globals';
import ts from 'typescript-eslint';

/** The folders of src/. Each may import from those before it, never from those after. */
const layers = [
  'util',
  'http',
  'keys',
  'config',
  'routing',
  'auth',
  'limits',
  'protect',
  'stores',
  'upstream',
  'engine',
  'telemetry',
  'downstream',
  'proxy',
  'runtime',
  'admin',
  'replay',
  'middleware',
  'cli',
];

const NODE_HTTP = {
  regex: '^(node:)?http[s2]?$',
  allowImportNames: ['METHODS', 'STATUS_CODES'],
  message: 'Only downstream/http1/, downstream/http2/ and upstream/transport/ know node:http and node:http2.',
};
const HTTP_CLIENTS = { regex: '^(undici|http-proxy-3)(/|$)', message: 'Only upstream/transport/ knows this package.' };

/** Forbids `files` to import from the folders after `layer`, and from what `banned` names. */
function restrictImports(files, layer, banned) {
  const later = layers.slice(layers.indexOf(layer) + 1);
  const upwards = {
    regex: `^(\\.\\./)+(${later.join('|')})/`,
    message: `${layer}/ may import only from the folders before it (see docs/architecture.md).`,
  };
  return { files: [files], rules: { 'no-restricted-imports': ['error', { patterns: [upwards, ...banned] }] } };
}

const importRules = [
  ...layers.map((layer) => restrictImports(`src/${layer}/**`, layer, [NODE_HTTP, HTTP_CLIENTS])),
  restrictImports('src/downstream/http{1,2}/**', 'downstream', [HTTP_CLIENTS]),
  restrictImports('src/upstream/transport/**', 'upstream', []),
];

/** In these files the types say which phase a request is in, so nothing may overrule them. */
const phasesWithoutCasts = {
  files: [
    'src/engine/request-context.ts',
    'src/engine/permits.ts',
    'src/engine/gated-permit.ts',
    'src/proxy/exchange.ts',
    'src/upstream/upstream-request.ts',
    'src/protect/sharing/shared-capacity.ts',
  ],
  rules: {
    '@typescript-eslint/no-non-null-assertion': 'error',
    '@typescript-eslint/consistent-type-assertions': ['error', { assertionStyle: 'never' }],
  },
};

export default ts.config(
  { ignores: ['dist/', '.tap/', 'coverage/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  {
    files: ['src/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  ...importRules,
  phasesWithoutCasts,
);
