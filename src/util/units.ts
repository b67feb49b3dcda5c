import { InputError } from './errors.js';

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const KB = 1024;
export const MB = 1024 * KB;
export const GB = 1024 * MB;

/** Outside a quota, which follows the calendar, a month is 30 days. */
const TIME_UNITS = {
  month: { length: 30 * DAY, spellings: ['month', 'months', 'mo'] },
  week: { length: 7 * DAY, spellings: ['w', 'wk', 'week', 'weeks'] },
  day: { length: DAY, spellings: ['d', 'day', 'days'] },
  hour: { length: HOUR, spellings: ['h', 'hr', 'hrs', 'hour', 'hours'] },
  minute: { length: MINUTE, spellings: ['min', 'm', 'mins', 'minute', 'minutes'] },
  second: { length: SECOND, spellings: ['s', 'sec', 'secs', 'second', 'seconds'] },
  millisecond: { length: 1, spellings: ['ms', 'millisecond', 'milliseconds'] },
};

export type TimeUnit = keyof typeof TIME_UNITS;

/** `count` per `period` milliseconds. */
export interface Rate {
  count: number;
  period: number;
}

const LENGTHS = new Map(Object.values(TIME_UNITS).flatMap((unit) => unit.spellings.map((s) => [s, unit.length])));
const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;
const BARE_NUMBER = new RegExp(`^${NUMBER}$`);
const DURATION_PART = new RegExp(`${NUMBER} ?([a-z]+) ?`, 'y');
const RATE = new RegExp(`^${NUMBER} ?(?:r|reqs?|requests?)? ?(?:/|per ) ?(.+)$`);
const SIZE = new RegExp(`^${NUMBER} ?(b|bytes?|[kmg](?:i?b)?)$`);

/** Lower case, single spaces, and no underscores between digits. */
function tidy(text: string): string {
  if (/\d,\d/.test(text)) {
    throw new InputError(`the comma in "${text}" is ambiguous: write 1000 for a thousand and 0.5 for a half`);
  }
  return text
    .toLowerCase()
    .replace(/\s+/g, ' ')
    .replace(/(?<=\d)_(?=\d)/g, '')
    .trim();
}

function readDuration(text: string): number | undefined {
  let total = 0;
  DURATION_PART.lastIndex = 0;
  do {
    const part = DURATION_PART.exec(text);
    const length = part && LENGTHS.get(part[2]!);
    if (!length) return undefined;
    total += Number(part[1]) * length;
  } while (DURATION_PART.lastIndex < text.length);
  return Number.isFinite(total) ? total : undefined;
}

export function parseCount(text: string): number {
  const digits = tidy(text);
  if (!/^\d{1,15}(\.0)?$/.test(digits)) throw new InputError(`"${text}" is not a whole number`);
  return Number(digits);
}

export function parseDuration(text: string): number {
  const clean = tidy(text);
  if (BARE_NUMBER.test(clean)) throw new InputError(`${clean} needs a unit, such as ${clean}s or ${clean}ms`);
  const duration = readDuration(clean);
  if (duration === undefined) throw new InputError(`"${text}" is not a duration; write it like 250ms, 10s or 1h30m`);
  return duration;
}

export function parseRate(text: string): Rate {
  const clean = tidy(text);
  if (BARE_NUMBER.test(clean)) throw new InputError(`${clean} needs a period, such as ${clean}/s or ${clean}/min`);
  if (/^[1-9]\d{0,2}\.\d{3}(?!\d)/.test(clean)) {
    throw new InputError(`the dot in "${text}" is ambiguous: write 1000 for a thousand and 1.5 for one and a half`);
  }
  if (/\/\s*M\s*$/.test(text)) throw new InputError(`the M in "${text}" is ambiguous: write min or month`);
  const [, digits, per = ''] = RATE.exec(clean) ?? [];
  const period = LENGTHS.get(per) ?? readDuration(per);
  if (period === undefined) throw new InputError(`"${text}" is not a rate; write it like 10/s, 600/min or 5/10s`);
  const count = Number(digits);
  if (count === 0 || period === 0) throw new InputError('a rate must be above zero; to shut requests out, use deny');
  if (count > 1e15) throw new InputError(`"${text}" is too large`);
  return { count, period };
}

export function parseSize(text: string): number {
  const clean = tidy(text);
  if (clean === '0') return 0;
  if (BARE_NUMBER.test(clean)) throw new InputError(`${clean} needs a unit, such as ${clean}kb or ${clean}MB`);
  const size = SIZE.exec(clean);
  const bytes = size && Math.floor(Number(size[1]) * KB ** 'bkmg'.indexOf(size[2]![0]!));
  if (bytes === null || !Number.isFinite(bytes)) {
    throw new InputError(`"${text}" is not a size; write it like 512kb or 10MB`);
  }
  return bytes;
}

/** The unit that `duration` is exactly one of. */
export function unitOf(duration: number): TimeUnit | undefined {
  return (Object.keys(TIME_UNITS) as TimeUnit[]).find((unit) => TIME_UNITS[unit].length === duration);
}

/** In the largest unit that leaves a whole number: "90s", "2min". */
export function formatDuration(duration: number): string {
  const unit = Object.values(TIME_UNITS).find(({ length }) => duration >= length && duration % length === 0);
  if (unit && unit.length > 1) return `${duration / unit.length}${unit.spellings[0]}`;
  return duration === 0 || duration >= SECOND ? `${round(duration / SECOND)}s` : `${round(duration)}ms`;
}

/** "10 a second", "5 every 10min". */
export function formatRate({ count, period }: Rate): string {
  const unit = unitOf(period);
  const per = unit ? `${unit === 'hour' ? 'an' : 'a'} ${unit}` : `every ${formatDuration(period)}`;
  return `${count.toLocaleString('en-US')} ${per}`;
}

/** To two decimal places. */
export function round(value: number): number {
  return Math.round(value * 100) / 100;
}
