import { setImmediate as settled } from 'node:timers/promises';
import t from 'tap';
import { createLimiter, RateLimitError } from 'weir-gateway';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { limitFromObject } from '#weir/config/load/load';
import { MemoryLimiter } from '#weir/middleware/limiter';

function virtual(settings) {
  const clock = new VirtualClock();
  const limiter = new MemoryLimiter(limitFromObject(settings), clock);
  const outcomes = [];
  const wait = (name, cost, signal) =>
    limiter.wait('key', cost, signal).then(
      () => outcomes.push(`${name} at ${clock.now()}`),
      (error) => outcomes.push(`${name}: ${error.name}`),
    );
  const run = async (duration) => {
    for (let left = duration; left >= 0; left -= 100) await settled().then(() => clock.advance(100));
    return outcomes;
  };
  return { limiter, wait, run };
}

t.test('allow', async (t) => {
  const limiter = createLimiter({ rate: '1/h', burst: 3 });
  t.same(
    [limiter.allow('a', 2), limiter.allow('a', 2), limiter.allow('a'), limiter.allow('a'), limiter.allow('b')],
    [true, false, true, false, true],
  );
  t.same([Math.round(limiter.retryAfter('a') / 3_600_000), limiter.retryAfter('b', 2)], [1, 0]);
  const leaky = createLimiter({ algorithm: 'leaky_bucket', rate: '1/h' });
  t.same([leaky.allow('a'), leaky.allow('a')], [true, false], 'it never queues');
});

t.test('mistakes are errors', async (t) => {
  t.throws(() => createLimiter({ rate: 10 }), /10\/s/);
  t.throws(() => createLimiter({ rate: '1/s', key: 'ip' }), /only in the middleware/);
  const limiter = createLimiter({ rate: '2/s' });
  for (const cost of [0, -1, 1.5, NaN, 3]) t.throws(() => limiter.allow('a', cost), RangeError);
  t.throws(() => limiter.allow(undefined), TypeError);
  await t.rejects(limiter.wait('a', 1, AbortSignal.abort()), { name: 'AbortError' });
});

t.test('wait goes in order, and one that is aborted costs nothing', async (t) => {
  const expected = { token_bucket: ['c at 1000', 'd at 1500'], sliding_window: ['c at 1000', 'd at 2000'] };
  for (const algorithm of ['token_bucket', 'sliding_window']) {
    const { limiter, wait, run } = virtual({ algorithm, rate: '2/s' });
    const abort = new AbortController();
    void wait('a', 2);
    void wait('b', 1, abort.signal);
    abort.abort();
    void wait('c', 2);
    void wait('d', 1);
    t.same([limiter.allow('key'), limiter.retryAfter('key') > 0], [false, true]);
    t.same(await run(3000), ['a at 0', 'b: AbortError', ...expected[algorithm]]);
  }
});

t.test("wait keeps to a bucket's queue and max_wait", async (t) => {
  for (const bound of [{ queue: 1 }, { max_wait: '1500ms' }]) {
    const { wait, run } = virtual({ algorithm: 'leaky_bucket', rate: '1/s', ...bound });
    for (const name of 'abc') void wait(name);
    t.same(await run(2000), ['a at 0', `c: ${RateLimitError.name}`, 'b at 1000']);
  }
});
