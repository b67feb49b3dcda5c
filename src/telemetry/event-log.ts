import { pino } from 'pino';
import type { Log } from '../util/log.js';
import { withoutPasswords } from '../util/secrets.js';
import { printable } from '../util/text.js';
import { LogSink } from './log-sink.js';

export interface EventLog extends Log {
  sink: LogSink;
}

/** Start-up, reloads, health and other events, on stderr: plain on a terminal, JSON elsewhere. */
export function createEventLog(readable = process.stderr.isTTY): EventLog {
  const sink = new LogSink(process.stderr);
  const json = pino(
    { base: undefined, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
    sink,
  );
  const writer =
    (level: keyof Log, prefix: string): Log['info'] =>
    (fields, written) => {
      const message = withoutPasswords(written);
      if (readable) sink.write(`${prefix}${message.split('\n').map(printable).join('\n')}\n`);
      else json[level](fields, message);
    };
  return { sink, info: writer('info', ''), warn: writer('warn', 'warning: '), error: writer('error', 'error: ') };
}
