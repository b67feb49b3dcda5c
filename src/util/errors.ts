/** Something a user wrote cannot be understood. The message says why and shows the right form. */
export class InputError extends Error {
  override name = 'InputError';
}

/** An expected failure, such as a port in use, whose message is all that an operator needs. */
export class Failure extends Error {
  override name = 'Failure';
}

export function messageOf(error: unknown): string {
  // A failed connect to a name with several addresses has no message of its own.
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message : String(error);
}

export function codeOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}
