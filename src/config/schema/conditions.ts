import { z } from 'zod';
import { digest } from '../../util/text.js';
import { headerName, ipRange, method, path, regex } from './http.js';
import { anyText, choice, flag, many, named, section, some, text } from './parts.js';

const valueTest = z.union([
  anyText,
  section('in a test of a header, query or cookie', {
    regex: regex.optional().describe('Holds if the value matches, anywhere unless anchored. `(?i)` ignores case.'),
    present: flag.optional().describe('Holds if the value is there (`true`) or is not (`false`).'),
  })
    .refine((test) => (test.regex === undefined) !== (test.present === undefined), 'give either regex or present')
    .meta({ id: 'Value-test', description: 'In place of an exact value.' }),
]);

const onRequest = {
  headers: named(valueTest, headerName).optional().describe('Header values, by name.'),
  query: named(valueTest).optional().describe('Query parameters, by name.'),
  cookies: named(valueTest).optional().describe('Cookies, by name.'),
  ip: some(ipRange).optional().describe("The client's address is in one of these ranges."),
  methods: some(method).optional().describe('The method is one of these. GET includes HEAD.'),
  path: some(path).optional().describe('The path is at or below one of these.'),
  scheme: choice('http', 'https')
    .optional()
    .describe("The client's scheme, as a trusted proxy reports it if there is one."),
  listener: some(text).optional().describe('The request came in on a listener with one of these names.'),
};

const hasEntries = (clause: object): boolean =>
  Object.values(clause).some((entry) => !(entry instanceof Map) || entry.size > 0);
const EMPTY = 'a condition needs at least one entry';

const clause = section('in a condition', onRequest).refine(hasEntries, EMPTY).meta({
  id: 'Condition',
  description: 'All entries of a map must hold. Of a list of maps, one must.',
});

const limitClause = section('in a condition', {
  ...onRequest,
  consumer: some(text).optional().describe('The request proves one of these consumers.'),
  tier: some(text).optional().describe("The request's consumer has one of these tiers."),
})
  .refine(hasEntries, EMPTY)
  .meta({ id: 'Limit-condition', description: 'A condition that can also test who the client is.' });

export const condition = some(clause);
export const conditions = many(clause);
export const limitCondition = some(limitClause);

/** Equal for equal conditions, and free of the values that they test for, which may be secret. */
export function fingerprint(condition: Clause | Clause[]): string {
  const plain = (_: string, value: unknown): unknown =>
    value instanceof Map ? [...value] : value instanceof RegExp ? value.source : value;
  return digest(JSON.stringify(condition, plain));
}

export type ValueTest = z.output<typeof valueTest>;
export type Clause = z.output<typeof limitClause>;
