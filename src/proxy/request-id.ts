import { randomBytes } from 'node:crypto';

const LENGTH = 32;
const USABLE = /^[!-~]{1,200}$/;

let digits = '';
let used = 0;

/** The client's own id if it is fit for a log, and otherwise 128 random bits in hex. */
export function requestId(given: string | undefined): string {
  if (given !== undefined && USABLE.test(given)) return given;
  if (used === digits.length) [digits, used] = [randomBytes(128 * LENGTH).toString('hex'), 0];
  return digits.slice(used, (used += LENGTH));
}
