import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import type { Applicant } from '../protect/queue/ticket.js';
import type { Request } from '../routing/request.js';
import type { Clock } from '../util/time/clock.js';
import { HOUR, SECOND } from '../util/units.js';
import { wholeSeconds, type Problem } from './local-reply.js';
import { HTML, htmlPage, wantsPage } from './pages.js';

const COOKIE = 'weir_wait';
/** The cookie's format: its version, the time of first arrival, a random id and a signature. */
const FORMAT = /^(1\.([0-9a-z]{1,10})\.([\w-]{16}))\.([\w-]{22})$/;
const LIFETIME = HOUR;
const LONGEST_RELOAD = 10 * SECOND;

const PAGE = htmlPage(
  'One moment, please',
  'This site is busy just now. You have a place in line, and this page will reload by itself in a few seconds.',
);

/** Gives a refused browser a page that reloads itself, and a signed cookie by which it is known when it does. */
export class WaitingRoom {
  constructor(
    private readonly secret: string,
    private readonly clock: Clock,
  ) {}

  /** Takes the cookie out of the request, so that nothing passes it on, and returns whom it proves. */
  takeVisitor(request: Request): Applicant['visitor'] {
    const [, signed = '', time = '', id = '', signature] = FORMAT.exec(request.takeCookie(COOKIE) ?? '') ?? [];
    if (!signature || !timingSafeEqual(Buffer.from(signature), Buffer.from(this.sign(signed)))) return undefined;
    const age = this.clock.wall() - parseInt(time, 36);
    return age < LIFETIME ? { id, since: this.clock.now() - Math.max(0, age) } : undefined;
  }

  /** `problem` as the page, if this is a browser asking for one. */
  receive(request: Request, problem: Problem, page: string | undefined, hasCookie: boolean): Problem {
    if (request.method !== 'GET' || !wantsPage(request)) return problem;
    const retryIn = Math.max(SECOND, Math.min(problem.retryIn ?? 0, LONGEST_RELOAD));
    const headers = new Map([
      ['Content-Type', HTML],
      ['Refresh', String(wholeSeconds(retryIn))],
    ]);
    if (!hasCookie) headers.set('Set-Cookie', this.newCookie(request));
    return { ...problem, retryIn, custom: { headers, body: page ?? PAGE } };
  }

  private newCookie({ scheme }: Request): string {
    const signed = `1.${Math.floor(this.clock.wall()).toString(36)}.${randomBytes(12).toString('base64url')}`;
    const attributes = `Max-Age=${LIFETIME / SECOND}; Path=/; HttpOnly; SameSite=Lax${scheme === 'https' ? '; Secure' : ''}`;
    return `${COOKIE}=${signed}.${this.sign(signed)}; ${attributes}`;
  }

  private sign(text: string): string {
    return createHmac('sha256', this.secret).update(text).digest('base64url').slice(0, 22);
  }
}
