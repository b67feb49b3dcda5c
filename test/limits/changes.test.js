// Counters under two configs at once, through a rollback, and under a date that jumps.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { MemoryStore } from '#weir/stores/memory/store';
import { limitOf } from '../support/config.js';
import { seeded } from '../support/random.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { chargeOf, epochClock, inMemory, inRedis } from '../support/stores.js';

const [MINUTE, DAY] = [60_000, 86_400_000];

async function passing(store, limit, count) {
  let passed = 0;
  for (let i = 0; i < count; i++) passed += await store.take([chargeOf(limit)]);
  return passed;
}

async function staysSpent(t, { instance, clock }, dump) {
  const { store } = await instance();
  for (const algorithm of ['token_bucket', 'sliding_window', 'quota']) {
    const version = (rate, name) => limitOf({ algorithm, rate, lease: false }, name);
    const [loose, tight] = [version('100/h', 'rolling'), version('10/h', 'rolling')];
    t.equal(await passing(store, loose, 101), 100);
    const before = await dump?.();
    for (let round = 0; round < 5; round++)
      t.equal((await passing(store, tight, 20)) + (await passing(store, loose, 20)), 0);
    if (dump) t.same(await dump(), before, 'a refusal writes nothing');

    const [long, short] = [version('20/week', 'rollback'), version('20/min', 'rollback')];
    t.equal(await passing(store, long, 21), 20);
    t.equal(await passing(store, short, 1), 0);
    clock.advance(3 * MINUTE);
    t.equal(await passing(store, long, 1), 0, `${algorithm} is still used up after a refusal`);
    for (let minute = 0; minute < 3; minute++, clock.advance(MINUTE)) t.equal(await passing(store, short, 21), 20);
    t.equal(await passing(store, long, 21), 0, 'and after the other config has spent');
  }
}

t.test('in memory', (t) => staysSpent(t, inMemory()));

t.test('in Redis', needsRedis, async (t) => {
  const { url, client } = await startRedis(t);
  const dump = async () => Promise.all((await client.keys('*rolling*')).sort().map((key) => client.dumpBuffer(key)));
  await staysSpent(t, inRedis(t, { url }), dump);
});

t.test('two configs that share a bucket admit no more than the looser figures', async (t) => {
  const figures = fc.record({ count: fc.integer({ min: 1, max: 20 }), burst: fc.integer({ min: 1, max: 20 }) });
  const steps = fc.array(fc.tuple(fc.oneof(fc.constant(0), fc.nat(400)), fc.nat(1)), { maxLength: 200, size: 'max' });
  const holds = (both, steps) => {
    const clock = epochClock();
    const store = new MemoryStore(clock);
    const limits = both.map(({ count, burst }) => limitOf({ rate: `${count}/s`, burst }));
    const times = steps.flatMap(
      ([gap, which]) => (clock.advance(gap), store.take([chargeOf(limits[which])]) ? clock.now() : []),
    );
    const [count, burst] = ['count', 'burst'].map((name) => Math.max(...both.map((each) => each[name])));
    times.forEach((start, i) =>
      times.slice(i).forEach((end, n) => assert.ok(n + 1 <= burst + ((end - start) * count) / 1000 + 0.01)),
    );
  };
  t.doesNotThrow(() => fc.assert(fc.property(fc.tuple(figures, figures), steps, holds), seeded(150)));
});

t.test('a date that is wrong for a while leaves a spent quota spent', async (t) => {
  for (const jump of [-DAY, DAY, -400 * DAY, 400 * DAY]) {
    const clock = epochClock();
    const [store, limit] = [new MemoryStore(clock), limitOf({ algorithm: 'quota', rate: '5/day' })];
    await passing(store, limit, 5);
    clock.epoch += jump;
    clock.advance(MINUTE);
    await passing(store, limit, 1);
    clock.epoch -= jump;
    t.equal(await passing(store, limit, 5), 0);
    clock.advance(2 * DAY);
    t.equal(await passing(store, limit, 6), 5);
  }
});
