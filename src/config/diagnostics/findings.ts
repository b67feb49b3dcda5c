import type { z } from 'zod';
import { listed } from '../../util/text.js';
import { placeholderFor } from '../schema/templates.js';
import type { Finding, Step } from './diagnostics.js';

type Issue = z.core.$ZodIssue;

const SHAPES: Record<string, string> = { string: 'a single value', array: 'a list', object: 'a map', record: 'a map' };

/** zod's issues in an operator's words. They must have been parsed with `reportInput`. */
export function findingsOf(issues: readonly Issue[], base: Step[] = []): Finding[] {
  return issues.flatMap((issue): Finding[] => {
    const path = [...base, ...(issue.path as Step[])];
    const expected = expectedShapes(issue);
    if (expected) return [{ path, message: wrongShape(expected, issue.input) }];
    switch (issue.code) {
      case 'invalid_union':
        // Alternatives differ in shape, so the one that the user meant is the one whose shape fits.
        return findingsOf(issue.errors.find((branch) => !shapesOfBranch(branch)) ?? [], path);
      case 'unrecognized_keys':
        if (isPlaceholder(issue.input))
          return [{ path, message: `to YAML, {${issue.keys[0]}} is a map; if it is a placeholder, put it in quotes` }];
        return issue.message.split('\n').map((message, i) => ({ path: [...path, issue.keys[i]!], message, at: 'key' }));
      case 'invalid_key':
        return issue.issues.map(({ message }) => ({ path, message, at: 'key' }));
      default:
        return [{ path, message: issue.message }];
    }
  });
}

/** As YAML reads `{ip}`. */
function isPlaceholder(input: Record<string, unknown> = {}): boolean {
  const [[key, value] = [], more] = Object.entries(input);
  return value === null && !more && placeholderFor(key ?? '') !== undefined;
}

/** What would have fitted, if the issue is only that the value has the wrong shape. */
function expectedShapes(issue: Issue): string[] | undefined {
  if (issue.code === 'invalid_type') return [issue.expected];
  if (issue.code !== 'invalid_union') return undefined;
  const shapes = issue.errors.map(shapesOfBranch);
  return shapes.every((shape) => shape !== undefined) ? shapes.flat() : undefined;
}

function shapesOfBranch([issue]: readonly Issue[]): string[] | undefined {
  return issue?.path.length === 0 ? expectedShapes(issue) : undefined;
}

function wrongShape(expected: string[], input: unknown): string {
  if (input === undefined) return 'is missing';
  const wanted = listed([...new Set(expected.flatMap((shape) => SHAPES[shape] ?? []))], 'or');
  if (input === null) return `is empty; give it ${wanted}, and check the indentation of the lines below`;
  if (typeof input === 'object') return `expected ${wanted}, not ${Array.isArray(input) ? 'a list' : 'a map'}`;
  const unspaced = typeof input === 'string' && /^\w+:\S/.test(input) && !input.includes('://');
  return `expected ${wanted}, not a single value${unspaced ? '; a key needs a space after its colon' : ''}`;
}
