/** A result that needs no I/O is returned as it is, because a promise for each request is costly. */
export type MaybePromise<T> = T | Promise<T>;

/** Like `then`, but at once if `value` is no promise. */
export function andThen<T, Result>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<Result>,
): MaybePromise<Result> {
  return value instanceof Promise ? value.then(next) : next(value);
}
