/* eslint-disable @typescript-eslint/explicit-function-return-type -- a builder's type is the schema that it builds */
import { z } from 'zod';
import { InputError } from '../../util/errors.js';
import { listed, nearest } from '../../util/text.js';
import { DAY, parseCount, parseDuration, parseRate, parseSize } from '../../util/units.js';
import { unknownWord } from '../diagnostics/diagnostics.js';

/** What the JSON Schema says of a value. `title` is its kind in the reference, such as "duration". */
type Form = { title: string } & Record<string, unknown>;

/** Lets an editor accept `${NAME}` where the value is not otherwise text. */
const VARIABLE = { type: 'string', pattern: '\\$\\{' };

/** A single value, read from its text. `parse` throws an InputError for text that it cannot use. */
export function scalar<T>(form: Form, parse: (text: string) => T) {
  return z
    .unknown()
    .meta('anyOf' in form ? form : { type: ['string', 'number'], ...form })
    .transform((input, context): T => {
      if (typeof input !== 'string' && typeof input !== 'number' && typeof input !== 'boolean') {
        context.issues.push({ code: 'invalid_type', expected: 'string', input });
        return z.NEVER;
      }
      try {
        return parse(String(input));
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        context.issues.push({ code: 'custom', message: withoutUserInfoOf(String(input), error.message), input });
        return z.NEVER;
      }
    });
}

/**
 * Hides the value's `user:password` wherever `message` quotes it. The password may hold any character, even a space.
 */
function withoutUserInfoOf(value: string, message: string): string {
  const userInfo = value.trim().slice(0, Math.max(0, value.trim().lastIndexOf('@')));
  return userInfo.includes(':') ? message.replaceAll(userInfo, '(hidden)') : message;
}

export function reject(message: string): never {
  throw new InputError(message);
}

export const text = scalar({ title: 'text' }, (value) => value || reject('must not be empty'));
export const anyText = scalar({ title: 'text', type: ['string', 'number', 'boolean'] }, (value) => value);
export const rate = scalar({ title: 'rate', type: 'string' }, parseRate);
export const size = scalar({ title: 'size', type: 'string' }, parseSize);

export const duration = scalar({ title: 'duration', type: 'string' }, (value) => {
  const length = parseDuration(value);
  return length <= 7 * DAY ? length : reject('must be at most 7d');
});

export const positiveDuration = duration.refine((length) => length > 0, 'must be above zero');

export function isNo(value: string): boolean {
  return /^(false|no|off)$/i.test(value.trim());
}

export function isYes(value: string): boolean {
  return /^(true|yes|on)$/i.test(value.trim());
}

export const givenName = z
  .string()
  .refine((text) => /^[\p{L}\p{N}_][\p{L}\p{N}_.-]{0,99}$/u.test(text), 'a name has letters, digits, _, . and -');

export const flag = scalar({ title: 'true or false', anyOf: [{ type: 'boolean' }, VARIABLE] }, (value) => {
  return isYes(value) || (isNo(value) ? false : reject(`"${value}" is not true or false`));
});

export function countBetween(value: string, least: number, most: number): number {
  const number = parseCount(value);
  if (number < least) reject(`must be at least ${least}`);
  if (number > most) reject(`must be at most ${most.toLocaleString('en-US')}`);
  return number;
}

export function count(least: number, most = 1e15) {
  const anyOf = [{ type: 'integer', minimum: least, maximum: most }, VARIABLE];
  return scalar({ title: 'number', anyOf }, (value) => countBetween(value, least, most));
}

/** One of `words`, in any case and with - or _ alike. */
export function choice<const Word extends string>(...words: Word[]) {
  const fold = (word: string): string => word.trim().toLowerCase().replace(/[- ]/g, '_');
  return scalar({ title: listed(words, 'or'), anyOf: [{ enum: words }, VARIABLE] }, (value) => {
    return words.find((word) => fold(word) === fold(value)) ?? reject(unknownWord('value', value, words));
  });
}

/** A list, or one value alone, or nothing. */
export function many<Item extends z.ZodType>(item: Item) {
  return z
    .union([z.array(item), z.null(), item])
    .transform((value) => (value === null ? [] : Array.isArray(value) ? value : [value]) as z.output<Item>[]);
}

/** Like `many`, where an empty list could be read as either "all" or "none". */
export function some<Item extends z.ZodType>(item: Item) {
  return many(item).refine((items) => items.length > 0, 'is empty; give a value or remove the setting');
}

/** A map whose keys the user chooses. */
export function named<Value extends z.ZodType>(value: Value, key: z.ZodType<string, string> = z.string()) {
  return z
    .union([z.record(key, value), z.null()])
    .transform((entries) => new Map(Object.entries(entries ?? {}) as [string, z.output<Value>][]));
}

const homesOfKeys = new Map<string, Set<string>>();

/**
 * A map with fixed keys. The message for unknown keys has one line for each.
 * @param home how to tell a user that a stray key belongs here, such as "under protect"
 */
export function section<Shape extends z.ZodRawShape>(home: string, shape: Shape) {
  const keys = Object.keys(shape);
  for (const key of keys) homesOfKeys.set(key, (homesOfKeys.get(key) ?? new Set<string>()).add(home));

  const explain = (key: string): string => {
    const homes = homesOfKeys.get(key);
    if (!homes) return unknownWord('key', JSON.stringify(key).slice(1, -1), keys);
    const similar = nearest(key, keys);
    const mend = similar ? `did you mean "${similar}"?` : 'check its indentation';
    return `"${key}" does not go here but ${listed([...homes], 'or')}; ${mend}`;
  };
  return z.strictObject(shape, {
    error: (issue) => (issue.code === 'unrecognized_keys' ? issue.keys.map(explain).join('\n') : undefined),
  });
}

export function complain(context: z.RefinementCtx, path: string[], message: string): void {
  context.addIssue({ code: 'custom', path, message });
}
