import { LinearRegex } from '../util/linear-regex.js';
import type { Clause, ValueTest } from '../config/schema/conditions.js';
import { inRanges } from '../http/address-set.js';
import type { FieldSource } from '../keys/sources.js';
import { PathPattern } from './path-pattern.js';
import type { Request } from './request.js';

export type Test = (request: Request) => boolean;

export interface ValueEntry {
  source: FieldSource;
  name: string;
  test: ValueTest;
}

/** One condition in `defaults` may serve thousands of routes. */
const compiledConditions = new WeakMap<readonly Clause[], Test>();

/** Holds if all the entries of any one clause do. */
export function compileCondition(clauses: readonly Clause[]): Test {
  const known = compiledConditions.get(clauses);
  if (known) return known;
  const compiled = withAddressesJoined(clauses).map((clause) => [...compileEntries(clause).values()]);
  const holds: Test = (request) => compiled.some((tests) => tests.every((test) => test(request)));
  compiledConditions.set(clauses, holds);
  return holds;
}

/** A clause for each of thousands of addresses then costs no more than one list of them. */
function withAddressesJoined(clauses: readonly Clause[]): readonly Clause[] {
  const isPlain = (clause: Clause): boolean => Object.keys(clause).join() === 'ip';
  const plain = clauses.filter(isPlain);
  if (plain.length < 2) return clauses;
  return [{ ip: plain.flatMap(({ ip = [] }) => ip) }, ...clauses.filter((clause) => !isPlain(clause))];
}

/** A clause's tests, each under a label such as "header x-format". */
export function compileEntries(clause: Clause): Map<string, Test> {
  const tests = new Map<string, Test>();
  const { ip, methods, path, scheme, listener, consumer, tier } = clause;
  if (scheme) tests.set('scheme', ({ publicScheme }) => publicScheme === scheme);
  if (listener) tests.set('listener', (request) => listener.includes(request.listener ?? ''));
  if (methods) tests.set('methods', ({ method }) => allowsMethod(methods, method));
  if (ip) {
    const isListed = inRanges(ip);
    tests.set('ip', ({ address }) => isListed(address));
  }
  if (consumer) tests.set('consumer', ({ identity }) => consumer.includes(identity?.consumer ?? ''));
  if (tier) tests.set('tier', ({ identity }) => tier.includes(identity?.tier ?? ''));
  if (path) {
    const patterns = path.map((prefix) => new PathPattern({ kind: 'path', path: prefix }, false));
    tests.set('path', (request) => patterns.some((pattern) => pattern.matches(request)));
  }
  for (const { source, name, test } of valueEntries(clause)) {
    const passes = compileValueTest(test);
    tests.set(`${source} ${name}`, (request) => passes(request.values(source, name)));
  }
  return tests;
}

export function valueEntries({ headers, query, cookies }: Clause): ValueEntry[] {
  return [
    ...Array.from(headers ?? [], ([name, test]) => ({ source: 'header' as const, name: name.toLowerCase(), test })),
    ...Array.from(query ?? [], ([name, test]) => ({ source: 'query' as const, name, test })),
    ...Array.from(cookies ?? [], ([name, test]) => ({ source: 'cookie' as const, name, test })),
  ];
}

/** Servers answer HEAD with their GET handler, so it must not escape GET's limits. */
export function allowsMethod(methods: readonly string[], method: string): boolean {
  return methods.includes(method) || (method === 'HEAD' && methods.includes('GET'));
}

function compileValueTest(test: ValueTest): (values: readonly string[]) => boolean {
  if (typeof test === 'string') return (values) => values.includes(test);
  if (!test.regex) return (values) => values.length > 0 === test.present;
  const regex = new LinearRegex(test.regex);
  return (values) => values.some((value) => regex.test(value));
}
