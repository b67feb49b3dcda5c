import { guard, type Guarded } from './guard.js';

export interface Flushable extends Guarded {
  flush(): void;
}

let due: Flushable[] = [];

/**
 * Flushes at the end of this iteration of the event loop, with one timer for all. Replies that are written back to
 * back also cost the kernel markedly less than the same replies written between reads.
 */
export function flushSoon(item: Flushable): void {
  if (due.push(item) === 1) setImmediate(flushAll);
}

function flushAll(): void {
  const items = due;
  due = [];
  for (const item of items) guard(item, flush);
}

function flush(item: Flushable): void {
  item.flush();
}
