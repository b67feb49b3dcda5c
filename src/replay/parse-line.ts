import { toWire, fromWire } from '../http/paths.js';
import { MINUTE, SECOND } from '../util/units.js';
import type { AccessEntry } from '../telemetry/access-log.js';
import type { Entry } from './entry.js';

/** Why a line cannot be replayed. */
export type Unreadable = 'not in a known log format' | 'no valid time' | 'no HTTP request' | 'longer than 64KB';

const MONTHS = ['jan', 'feb', 'mar', 'apr', 'may', 'jun', 'jul', 'aug', 'sep', 'oct', 'nov', 'dec'];
const CLF_TIME = /^(\d\d?)\/(\w{3})\/(\d{4}):(\d\d):(\d\d):(\d\d)(\.\d+)? ([+-])(\d\d):?(\d\d)$/;
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$/;
/** Indentation, and what `docker compose logs` and `kubectl logs` put before each line. */
const PREFIX = /^[ \t]*(?:(?:[\w.-]+ +\||\[pod\/\S+\]) )?(?:\d{4}-\d\d-\d\dT\S+ )?/;
const HOST = /^[\w.:[\]*%-]+$/;
const REQUEST_LINE = /^([A-Z-]+) (\/\S*|https?:\/\/\S+)(?: HTTP\/[\d.]+)?$/;
const ADDRESS_LIST = /^[\da-f.:]*[.:][\da-f.:]*(, ?[\w.:]+)*$/i;
/** nginx's times are seconds with three decimals. A bare whole number could be anything, so it is not guessed at. */
const SERVICE_TIMES = [
  /\b(?:urt|upstream_response_time)[=:]"?(\d+\.\d+)/,
  /\b(?:rt|request_time)[=:]"?(\d+\.\d+)/,
  /(?:^|[ "])(\d+\.\d{3})(?:$|[ "])/,
];

/** @param line its bytes, as Latin-1 */
export function parseLine(written: string): Entry | Unreadable {
  const line = written.replace(PREFIX, '');
  return line.startsWith('{') ? parseOwn(line) : parseCommon(line);
}

/** nginx's and Apache's common and combined formats, with or without a virtual host before and more fields after. */
function parseCommon(line: string): Entry | Unreadable {
  const timeStart = line.indexOf(' [');
  const timeEnd = line.indexOf('] "', timeStart);
  const requestEnd = timeStart < 0 || timeEnd < 0 ? -1 : closingQuote(line, timeEnd + 3);
  const status = Number(line.slice(requestEnd + 2, requestEnd + 5));
  if (requestEnd < 0 || !(status >= 100)) return 'not in a known log format';

  const writtenTime = line.slice(timeStart + 2, timeEnd);
  const time = timeOf(writtenTime);
  if (Number.isNaN(time)) return 'no valid time';
  const request = REQUEST_LINE.exec(unescape(line.slice(timeEnd + 3, requestEnd)));
  if (!request) return 'no HTTP request';

  const sender = senderOf(line.slice(0, timeStart));
  if (!sender) return 'not in a known log format';
  const entry: Entry = {
    time,
    isCoarse: !writtenTime.includes('.'),
    address: sender.address,
    method: request[1]!,
    url: request[2]!,
    headers: sender.headers,
    consumer: sender.consumer,
    tier: undefined,
    status,
    serviceTime: undefined,
  };
  readTail(line, line.indexOf(' ', requestEnd + 6), entry);
  return entry;
}

/** The fields before the time: perhaps a virtual host, then an address or a list of them, an ident and a user. */
function senderOf(text: string): Pick<Entry, 'address' | 'headers' | 'consumer'> | undefined {
  const usual = text.endsWith(' - -') ? text.slice(0, -4) : '';
  if (HOST.test(usual)) return { address: usual, headers: [], consumer: undefined };

  const fields = text.replaceAll(', ', ',').split(' ');
  const host = fields.length > 3 && fields[1] !== '-' ? fields.shift() : undefined;
  const chain = fields[0]!.split(',');
  const address = chain.pop()!;
  // Beyond three fields there can only be a user's name with spaces, so anything else would be read wrongly.
  const hasShape = fields.length === 3 || (fields.length > 3 && fields[1] === '-');
  if (!hasShape || !HOST.test(address) || !HOST.test(host ?? 'none')) return undefined;
  const headers = host ? ['Host', host] : [];
  if (chain.length > 0) headers.push('X-Forwarded-For', chain.join(', '));
  const user = fields.slice(2).join(' ');
  return { address, headers, consumer: user === '-' || user === '""' ? undefined : fromWire(user) };
}

function readTail(line: string, start: number, entry: Entry): void {
  let at = start;
  for (const name of ['Referer', 'User-Agent', 'X-Forwarded-For']) {
    const end = at >= 0 && line.startsWith(' "', at) ? closingQuote(line, at + 2) : -1;
    const value = end < 0 ? '' : line.slice(at + 2, end);
    if (end < 0 || (name === 'X-Forwarded-For' && !ADDRESS_LIST.test(value.slice(0, 500)))) break;
    if (value !== '-') entry.headers.push(name, unescape(value));
    at = end + 1;
  }
  if (at < 0 || at === line.length) return;
  const extra = line.slice(at, at + 1000);
  const seconds = SERVICE_TIMES.reduce<string | undefined>(
    (found, pattern) => found ?? pattern.exec(extra)?.[1],
    undefined,
  );
  if (seconds) entry.serviceTime = Number(seconds) * SECOND;
}

function closingQuote(line: string, from: number): number {
  for (let quote = line.indexOf('"', from); quote >= 0; quote = line.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (line[quote - 1 - backslashes] === '\\') backslashes++;
    if (backslashes % 2 === 0) return quote;
  }
  return -1;
}

function unescape(text: string): string {
  if (!text.includes('\\')) return text;
  return text.replace(
    /\\(?:x([\da-f]{2})|(["\\]))/gi,
    (_, hex?: string, char?: string) => char ?? String.fromCharCode(parseInt(hex!, 16)),
  );
}

const recentTimes = new Map<string, number>();

function timeOf(written: string): number {
  let time = recentTimes.get(written);
  if (time === undefined) {
    if (recentTimes.size >= 200) recentTimes.clear();
    recentTimes.set(written, (time = readTime(written)));
  }
  return time;
}

function readTime(written: string): number {
  const parts = CLF_TIME.exec(written);
  if (!parts) return ISO_TIME.test(written) ? Date.parse(written) : NaN;
  const [, day, , year, hour, minute, second, fraction, , zoneHours, zoneMinutes] = parts.map(Number);
  const month = MONTHS.indexOf(parts[2]!.toLowerCase());
  if (month < 0 || day! > 31 || hour! > 23 || minute! > 59 || second! > 60) return NaN;
  const zone = (parts[8] === '-' ? -1 : 1) * (60 * zoneHours! + zoneMinutes!) * MINUTE;
  return Date.UTC(year!, month, day, hour, minute, second) + (fraction || 0) * SECOND - zone;
}

function parseOwn(line: string): Entry | Unreadable {
  let logged: Partial<Record<keyof AccessEntry, unknown>>;
  try {
    logged = JSON.parse(fromWire(line)) as typeof logged;
  } catch {
    return 'not in a known log format';
  }
  const [time, ip, client, tier, method, host, path] = (
    ['time', 'ip', 'client', 'tier', 'method', 'host', 'path'] as const
  ).map((name) => (typeof logged[name] === 'string' ? logged[name] : undefined));
  const [status, duration = 0, serviceTime] = (['status', 'duration_ms', 'upstream_ms'] as const).map((name) =>
    typeof logged[name] === 'number' && logged[name] >= 0 && logged[name] < 1e12 ? logged[name] : undefined,
  );
  if (!ip || !method || !status) return 'not in a known log format';
  if (!path?.startsWith('/')) return 'no HTTP request';
  // The line is written when the request ends.
  const arrival = Date.parse(time ?? '') - duration;
  if (Number.isNaN(arrival)) return 'no valid time';
  const consumer = client?.startsWith('consumer:') ? client.slice('consumer:'.length) : undefined;
  return {
    time: arrival,
    isCoarse: false,
    address: ip,
    method,
    url: toWire(path),
    headers: host ? ['Host', host] : [],
    consumer,
    tier,
    status,
    serviceTime,
  };
}
