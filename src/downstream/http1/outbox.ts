export interface Flushable {
  flush(): void;
}

let due: Flushable[] = [];

/**
 * Flushes at the end of this turn of the event loop. Replies that are written back to back cost the kernel
 * markedly less than the same replies written between reads.
 */
export function flushSoon(item: Flushable): void {
  if (due.push(item) === 1) setImmediate(flushAll);
}

function flushAll(): void {
  const items = due;
  due = [];
  for (const item of items) item.flush();
}
