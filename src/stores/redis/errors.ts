import { ReplyError } from 'ioredis';
import { messageOf } from '../../util/errors.js';

/** Replies by which a Redis says that it can serve nobody just now. */
const UNAVAILABLE =
  /\b(OOM|READONLY|LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|MISCONF|NOREPLICAS|NOAUTH|WRONGPASS|MOVED|LATE)\b/;

/** Whether Redis works, and only refused this call. */
export function isCallError(error: unknown): boolean {
  return error instanceof ReplyError && !UNAVAILABLE.test(messageOf(error));
}

/** The call did not run, because its keys are on different shards. */
export function isCrossSlot(error: unknown): boolean {
  return isCallError(error) && /CROSSSLOT/.test(messageOf(error));
}

/** The call did not run, because its keys are on their way from one node of a Cluster to another. */
export function isMigrating(error: unknown): boolean {
  return /^TRYAGAIN|^Too many Cluster redirections.*\b(TRYAGAIN|ASK|MOVED)\b/.test(messageOf(error));
}

export function isOutOfMemory(cause: string | undefined): boolean {
  return /\bOOM\b/.test(cause ?? '');
}

export function isMissingDatabase(error: unknown): boolean {
  return /DB index is out of range|SELECT is not allowed/.test(messageOf(error));
}
