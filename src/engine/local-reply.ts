import { STATUS_CODES } from 'node:http';
import { INSTANT } from '../util/time/deadline.js';
import { removeHeaders, type RawHeaders } from '../http/headers.js';
import { toWire } from '../http/paths.js';
import { PROBLEMS, type ProblemCode } from '../http/problems.js';
import { SECOND } from '../util/units.js';
import type { CustomRefusal } from '../config/schema/refusal.js';

/** A reply that Weir makes itself. */
export interface LocalReply {
  status: number;
  headers: RawHeaders;
  /** Bytes, as Latin-1. */
  body: string;
}

export interface Refusal {
  code: ProblemCode;
  /** For the log alone. */
  cause?: string;
  /** The names of the limits that refused. */
  policies?: string[];
  retryIn?: number;
  custom?: CustomRefusal;
}

/** Rounded up, so that waiting this long is enough. */
export function wholeSeconds(duration: number): number {
  return Math.max(0, Math.ceil((duration - INSTANT) / SECOND));
}

/** A refusal as an RFC 9457 problem, with the operator's overrides. */
export function localReplyTo({ code, policies, retryIn, custom }: Refusal): LocalReply {
  const status = custom?.status ?? PROBLEMS[code][0];
  const headers = [
    'Content-Type',
    custom?.body === undefined ? 'application/problem+json' : 'text/plain; charset=utf-8',
  ];
  for (const [name, value] of custom?.headers ?? []) {
    removeHeaders(headers, (other) => other === name.toLowerCase());
    if (retryIn === undefined || name.toLowerCase() !== 'retry-after') headers.push(name, value);
  }
  if (retryIn !== undefined) headers.push('Retry-After', String(Math.max(1, wholeSeconds(retryIn))));
  return {
    status,
    headers,
    body: custom?.body === undefined ? problemBody(code, status, policies) : toWire(custom.body),
  };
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
