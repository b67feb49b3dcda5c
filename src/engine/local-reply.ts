import { STATUS_CODES } from 'node:http';
import { INSTANT } from '../util/time/deadline.js';
import { isNamed, removeHeaders, type RawHeaders } from '../http/headers.js';
import { toWire } from '../http/paths.js';
import { PROBLEMS, type ProblemCode } from '../http/problems.js';
import { SECOND } from '../util/units.js';
import type { ErrorPages } from '../config/model.js';
import type { CustomRefusal } from '../config/schema/refusal.js';
import { errorPage, HTML } from './pages.js';

/** A reply that Weir makes itself. */
export interface LocalReply {
  status: number;
  headers: RawHeaders;
  /** A string is bytes, as Latin-1. A Buffer is shared, so that a large page is not copied for each client. */
  body: string | Buffer;
}

/** Why Weir refuses a request, or fails it. */
export interface Problem {
  code: ProblemCode;
  /** For the log alone. */
  cause?: string;
  /** The names of the limits that refused. */
  policies?: string[];
  /** The counter of the first of them. */
  key?: string;
  /** Whether it comes from the upstream's queue. */
  isFromQueue?: boolean;
  /** A 503 always has a Retry-After, of a second if this is not given. */
  retryIn?: number;
  custom?: CustomRefusal;
}

/** Rounded up, so that waiting this long is enough. */
export function wholeSeconds(duration: number): number {
  return Math.max(0, Math.ceil((duration - INSTANT) / SECOND));
}

/**
 * The reply as an RFC 9457 problem, with the operator's overrides.
 * @param pages given if the client is a browser, which then gets a page
 */
export function localReplyTo(problem: Problem, pages?: ErrorPages): LocalReply {
  const { code, policies, custom, retryIn = PROBLEMS[code][0] === 503 ? 0 : undefined } = problem;
  const status = custom?.status ?? PROBLEMS[code][0];
  const isPage = pages && ![...(custom?.headers?.keys() ?? [])].some((name) => isNamed(name, 'content-type'));
  const usualType = isPage ? HTML : 'application/problem+json';
  const headers = ['Content-Type', custom?.body === undefined ? usualType : 'text/plain; charset=utf-8'];
  for (const [name, value] of custom?.headers ?? []) {
    removeHeaders(headers, (other) => other === name.toLowerCase());
    if (retryIn === undefined || name.toLowerCase() !== 'retry-after') headers.push(name, value);
  }
  if (retryIn !== undefined) headers.push('Retry-After', String(Math.max(1, wholeSeconds(retryIn))));
  if (custom?.body !== undefined) return { status, headers, body: toWire(custom.body) };
  const body = isPage ? errorPage(pages, status, code, PROBLEMS[code][1]) : problemBody(code, status, policies);
  return { status, headers, body };
}

let last = { code: '', status: 0, policy: '' as string | undefined, body: '' };

/** A flood is refused with the same words over and over, so the last ones are kept. */
function problemBody(code: ProblemCode, status: number, policies: string[] | undefined): string {
  const policy = policies?.join('\n');
  if (last.code !== code || last.status !== status || last.policy !== policy) {
    const problem = {
      title: STATUS_CODES[status],
      status,
      code,
      detail: PROBLEMS[code][1],
      'violated-policies': policies,
    };
    last = { code, status, policy, body: toWire(JSON.stringify(problem) + '\n') };
  }
  return last.body;
}
