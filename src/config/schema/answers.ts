import { z } from 'zod';
import { settableHeaderName, status } from './http.js';
import { complain, count, countBetween, isNo, named, reject, scalar, section, text } from './parts.js';
import { bodyTemplate, headerTemplate, urlTemplate } from './templates.js';

/** The settings by which Weir answers in an upstream's place. */

const REDIRECT_STATUSES = [301, 302, 303, 307, 308];

const redirectSection = section('under redirect', {
  to: urlTemplate.describe('A URL or a path.'),
  status: count(301, 308)
    .refine((code) => REDIRECT_STATUSES.includes(code), 'must be 301, 302, 303, 307 or 308')
    .optional()
    .describe('By default 301 for GET and HEAD, and 308 for other methods, which keeps their bodies.'),
}).meta({ id: 'Redirect', description: 'A redirect with a status of your choice.' });

export const redirect = z.union([urlTemplate.transform((to) => ({ to, status: undefined })), redirectSection]);

const respondSection = section('under respond', {
  status: status.prefault(200).describe('From 200 to 599.'),
  headers: named(headerTemplate, settableHeaderName).optional().describe('Headers, by name.'),
  body: bodyTemplate.optional().describe('Plain text, unless `headers` sets Content-Type.'),
  file: text.optional().describe('A file of up to 1MB, in place of `body`. It is sent as it is.'),
})
  .superRefine(({ status, body, file }, context) => {
    if (body && file) complain(context, ['file'], 'give body or file, not both');
    else if ((body ?? file) && [204, 205, 304].includes(status)) complain(context, ['status'], 'cannot have a body');
  })
  .meta({ id: 'Respond', description: 'A fixed reply.' });

export type RespondSettings = z.output<typeof respondSection>;

export const respond = z.union([
  scalar({ title: 'status or false', type: ['string', 'number', 'boolean'] }, (value): RespondSettings | false => {
    if (isNo(value)) return false;
    if (!/^\s*\d+\s*$/.test(value)) reject('give a status, or a map such as { status: 200, body: ok }');
    return { status: countBetween(value, 200, 599) };
  }),
  respondSection,
]);

export const errorPages = named(
  text,
  z.string().regex(/^[45](\d\d|xx)$/, 'give one status from 400 to 599, or 4xx or 5xx'),
);
