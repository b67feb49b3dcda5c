import t from 'tap';
import { formatDuration, formatRate, parseCount, parseDuration, parseRate, parseSize } from '#weir/util/units';

t.test('rates, however they are written', async (t) => {
  const cases = {
    '10/s': [10, 1000],
    '10 / S': [10, 1000],
    '600/min': [600, 60_000],
    '5/10s': [5, 10_000],
    '0.5/s': [0.5, 1000],
    '15r/m': [15, 60_000],
    '100 per minute': [100, 60_000],
    '100 requests per 2 hours': [100, 7_200_000],
    '1_000/day': [1000, 86_400_000],
  };
  for (const [text, [count, period]] of Object.entries(cases)) t.same(parseRate(text), { count, period }, text);
});

t.test('durations and sizes', async (t) => {
  t.same(
    ['250ms', '10s', '5m', '1h30m', '1h 30 min', '0s', '1.5S'].map(parseDuration),
    [250, 1e4, 3e5, 54e5, 54e5, 0, 1500],
  );
  t.same(['512kb', '10MB', '1 GiB', '100b', '8k'].map(parseSize), [524_288, 10_485_760, 2 ** 30, 100, 8192]);
});

t.test('what is wrong or ambiguous is an error that shows the right form', async (t) => {
  t.throws(() => parseRate('10'), /10\/s or 10\/min/);
  t.throws(() => parseDuration('30'), /30s or 30ms/);
  t.throws(() => parseSize('10'), /10kb or 10MB/);
  t.throws(() => parseRate('1,000/s'), /comma/);
  t.throws(() => parseRate('0/s'), /above zero/);
  t.throws(() => parseRate('-1/s'), /like 10\/s/);
  t.throws(() => parseRate('10/fortnight'), /like 10\/s/);
  t.throws(() => parseDuration('10 s ago'), /like 250ms/);
  t.throws(() => parseCount('1.5'), /whole number/);
  t.throws(() => parseCount('1.000'), /whole number/);
});

t.test('formatting', async (t) => {
  t.same([0, 250, 1500, 90_000, 120_000].map(formatDuration), ['0s', '250ms', '1.5s', '90s', '2min']);
  t.same(['10/s', '1000/h', '5/10min'].map(parseRate).map(formatRate), [
    '10 a second',
    '1,000 an hour',
    '5 every 10min',
  ]);
});
