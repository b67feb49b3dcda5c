import js from '@eslint/js';
import globals from 'globals';
import ts from 'typescript-eslint';

/** The folders of src/. Each may import from those before it, never from those after. */
const layers = [
  'util',
  'http',
  'config',
  'routing',
  'keys',
  'auth',
  'limits',
  'protect',
  'stores',
  'engine',
  'upstream',
  'telemetry',
  'downstream',
  'proxy',
  'runtime',
  'admin',
  'replay',
  'middleware',
  'cli',
];

const importsPointOneWay = layers.slice(0, -1).map((layer, index) => ({
  files: [`src/${layer}/**`],
  rules: {
    'no-restricted-imports': [
      'error',
      {
        patterns: [
          {
            regex: `^(\\.\\./)+(${layers.slice(index + 1).join('|')})/`,
            message: `${layer}/ may import only from the folders before it (see docs/architecture.md).`,
          },
        ],
      },
    ],
  },
}));

export default ts.config(
  { ignores: ['dist/', '.tap/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  {
    files: ['src/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  ...importsPointOneWay,
);
