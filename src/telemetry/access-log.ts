import { fromWire, stripParameters } from '../http/paths.js';
import { PROBLEMS } from '../http/problems.js';
import { withoutPasswords } from '../util/secrets.js';
import { printable } from '../util/text.js';
import { round } from '../util/units.js';
import { LogSink } from './log-sink.js';
import type { ConnectionRefusal, RequestRecord } from '../engine/record.js';
import { clientKey } from '../keys/sources.js';
import { effectOf } from '../limits/verdicts.js';

const LONGEST_PATH = 2048;

/** One line of the access log. `weir replay` reads these too. */
export interface AccessEntry {
  level: 'info';
  time: string;
  id: string;
  ip: string;
  client: string;
  tier: string | undefined;
  method: string;
  host: string | undefined;
  /** Without the query, which may hold secrets. */
  path: string;
  route: string | undefined;
  status: number;
  grpc_status: string | undefined;
  decision: string | undefined;
  code: string | undefined;
  limit: string | undefined;
  key: string | undefined;
  dry_run: string[] | undefined;
  standing: string | undefined;
  waited_for: string | undefined;
  queued_ms: number;
  target: string | undefined;
  upstream_ms: number | undefined;
  duration_ms: number;
  bytes: number;
  error: string | undefined;
}

/** A line for each request: readable on a terminal, JSON elsewhere. */
export class AccessLog {
  readonly sink: LogSink;
  private readonly isReadable: boolean;

  /** @param destination "stdout" or a path */
  constructor(
    readonly destination: string,
    mustOpen = true,
  ) {
    this.sink = new LogSink(destination === 'stdout' ? process.stdout : destination, mustOpen);
    this.isReadable = destination === 'stdout' && process.stdout.isTTY;
  }

  /** The lines are in pino's format, but JSON.stringify makes them in half the time. */
  write(record: RequestRecord): void {
    const entry = entryOf(record);
    this.sink.write(this.isReadable ? readable(entry) : JSON.stringify(entry) + '\n');
  }

  writeRefusal({ ip, code, cause }: ConnectionRefusal): void {
    const [status] = PROBLEMS[code];
    const entry = { level: 'info', time: timestamp(), ip, status, decision: 'rejected', code, error: cause };
    const line = this.isReadable
      ? printable(`${timeOfDay()} ${status} ${ip}  ${code}  ${cause}`)
      : JSON.stringify(entry);
    this.sink.write(line + '\n');
  }
}

let stampedAt = 0;
let stamp = '';

/** Formatting a date costs as much as the rest of a line, so it is done once a millisecond. */
function timestamp(): string {
  const now = Date.now();
  if (now !== stampedAt) [stampedAt, stamp] = [now, new Date(now).toISOString()];
  return stamp;
}

function entryOf({
  outcome,
  id,
  status,
  grpcCode,
  bytes,
  duration,
  target,
  upstreamTime,
  resetCause,
}: RequestRecord): AccessEntry {
  const { request, route, decision, problem, charges, waited, authFailure, queueing } = outcome;
  const dryRuns = charges.filter((charge) => effectOf(charge, decision === 'limited') === 'wouldRefuse');
  return {
    level: 'info',
    time: timestamp(),
    id,
    ip: request.address.text,
    client: clientKey(request),
    tier: request.identity?.tier,
    method: request.method,
    host: request.authority && withoutPasswords(request.authority).slice(0, 255),
    // Parameters go the way of the query: ;jsessionid is a secret.
    path: fromWire(stripParameters(withoutPasswords(request.wirePath).slice(0, LONGEST_PATH))),
    route: route?.name,
    status,
    grpc_status: grpcCode,
    decision,
    code: problem?.code,
    limit: problem?.policies?.[0],
    key: problem?.key,
    dry_run: dryRuns.length > 0 ? dryRuns.map((charge) => charge.limit.name) : undefined,
    standing: queueing?.standing,
    waited_for: queueing?.waitedFor,
    queued_ms: round(waited),
    target,
    upstream_ms: upstreamTime && round(upstreamTime),
    duration_ms: round(duration),
    bytes,
    error: resetCause ?? problem?.cause ?? (route?.auth === 'required' ? authFailure : undefined),
  };
}

function timeOfDay(): string {
  return new Date().toTimeString().slice(0, 8);
}

function readable(entry: AccessEntry): string {
  const notes = [
    entry.grpc_status,
    entry.queued_ms > 0 && `queued ${Math.round(entry.queued_ms)}ms`,
    entry.waited_for && `${entry.standing}, held by ${entry.waited_for}`,
    entry.limit ? `refused by ${entry.limit}` : entry.code,
    entry.dry_run && `would be refused by ${entry.dry_run.join(', ')}`,
    entry.error,
  ];
  const line = `${timeOfDay()} ${entry.status} ${entry.client} ${entry.method} ${entry.path} ${Math.round(entry.duration_ms)}ms`;
  return printable([line, ...notes.filter(Boolean)].join('  ')) + '\n';
}
