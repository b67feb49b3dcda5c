type Write = (fields: Record<string, unknown>, message: string) => void;

/** Where events that an operator should know of go. A pino logger fits. */
export interface Log {
  info: Write;
  warn: Write;
  error: Write;
}

const ignore: Write = () => {};

export const silentLog: Log = { info: ignore, warn: ignore, error: ignore };
