import t from 'tap';
import { Charge } from '#weir/limits/charge';
import { limitOf } from '../support/config.js';
import { randomFrom } from '../support/random.js';
import { needsRedis, startCluster, startRedis } from '../support/redis.js';
import { chargeOf, inPrimary, inRedis } from '../support/stores.js';

async function callsFor(t, settings, send) {
  const { instance, clock, settle } = inPrimary();
  const { store, remote } = instance();
  const calls = t.capture(remote, 'decide', remote.decide);
  const limit = limitOf(settings);
  await send(
    () => store.take([chargeOf(limit)]),
    async (duration) => (clock.advance(duration), settle()),
  );
  return calls();
}

const oneByOne = (count, gap) => async (take, advance) => {
  for (let i = 0; i < count; i++) {
    await take();
    if (gap) await advance(gap);
  }
};

t.test('a busy key needs few calls, and is then decided at once', async (t) => {
  const answers = [];
  const calls = await callsFor(t, { rate: '1000000/s' }, async (take) => {
    for (let i = 0; i < 5000; i++) await answers[answers.push(take()) - 1];
  });
  t.ok(calls.length < 20, `${calls.length} calls`);
  t.equal(answers.filter((answer) => answer === true).length, 5000 - calls.length);
});

t.test('a busy key waits for no call, though the remote is 40 ms away', async (t) => {
  for (const gap of [2, 40]) {
    const { instance, clock, settle } = inPrimary();
    const { store, remote } = instance();
    const decide = remote.decide.bind(remote);
    remote.decide = (...args) => new Promise((resolve) => clock.after(40, resolve)).then(() => decide(...args));
    const [limit, answers] = [limitOf({ rate: '100000/s' }), []];
    while (answers.length < 1500 / gap) {
      answers.push(store.take([chargeOf(limit)]));
      clock.advance(gap);
      await settle();
    }
    t.same(new Set(answers.slice(500 / gap)), new Set([true]), `one request in ${gap} ms`);
  }
});

t.test('leases stay within a tenth of the burst, for all processes together', async (t) => {
  const calls = await callsFor(t, { rate: '1000/s' }, oneByOne(500));
  t.equal(Math.max(...calls.flatMap(({ args }) => args[1].map(({ cost }) => cost))), 50);
});

t.test('a quiet key, a small limit and lease: false are decided one request at a time', async (t) => {
  t.equal((await callsFor(t, { rate: '1000/s' }, oneByOne(30, 100))).length, 30);
  t.equal((await callsFor(t, { rate: '15/h' }, oneByOne(15))).length, 15);
  t.equal((await callsFor(t, { rate: '100/h', lease: false }, oneByOne(200))).length, 200);
});

t.test('a refusal is remembered until it can change, for at most a second', async (t) => {
  t.equal((await callsFor(t, { rate: '1/h' }, oneByOne(300, 10))).length, 1 + 3);
  t.equal((await callsFor(t, { rate: '1/100ms' }, oneByOne(30, 10))).length, 3 + 3);
});

t.test('concurrent requests on a key share calls', async (t) => {
  const calls = await callsFor(t, { rate: '15/h' }, (take) => Promise.all(Array.from({ length: 200 }, take)));
  t.equal(calls.length, 3);
});

t.test('a sharded key gives a lone instance exactly the whole limit', needsRedis, async (t) => {
  const [single, { cluster, nodes }] = [await startRedis(t), await startCluster(t)];
  for (const where of [{ url: single.url }, { cluster }]) {
    const { instance, clock } = inRedis(t, where);
    const { store } = await instance();
    for (const algorithm of ['token_bucket', 'sliding_window', 'quota']) {
      const limit = limitOf({ algorithm, rate: '203/h', shards: 8 });
      const charges = Array.from({ length: 300 }, () => chargeOf(limit, 'global'));
      const answers = await Promise.all(charges.slice(0, 100).map((charge) => store.take([charge])));
      for (const charge of charges.slice(100)) answers.push(await store.take([charge]));
      t.equal(answers.filter(Boolean).length, 203, algorithm);
      clock.advance(Math.ceil(charges.at(-1).wait));
      t.ok(await store.take([chargeOf(limit, 'global')]), 'and a true wait');
    }
  }
  t.equal((await single.client.keys('*bucket*')).length, 8);
  t.ok((await Promise.all(nodes.map(({ client }) => client.keys('*bucket*')))).every((keys) => keys.length > 0));
});

t.test('keys of version 1 are read', needsRedis, async (t) => {
  const { url, client } = await startRedis(t);
  const { instance, clock } = inRedis(t, { url });
  const { store, link } = await instance();
  const doubles = (...values) => Buffer.from(new Float64Array(values).buffer);
  const [now, hour] = [clock.now(), 3_600_000];
  const key = (kind) => `${link.config.prefix}:v1:${kind}:limit:{client}`;
  await client.set(key('bucket'), doubles(3, now, hour / 10, 10));
  await client.rpush(key('window'), doubles(3, hour), doubles(now, 3));
  await client.set(key('quota'), doubles(3, now + hour));
  await client.zadd(key('concurrency'), now + 1, 'a:1', now + 1, 'a:2', now + 1, 'a:3');
  for (const settings of [
    ...['token_bucket', 'sliding_window', 'quota'].map((algorithm) => ({ algorithm, rate: '10/h' })),
    { algorithm: 'concurrency', max: 10 },
  ]) {
    const charge = chargeOf(limitOf(settings));
    await store.inspect(charge, false);
    t.equal(charge.remaining, 7, settings.algorithm);
  }
});

t.test('sharded limits in one bill are each searched for room', needsRedis, async (t) => {
  const { store } = await inRedis(t, { url: (await startRedis(t)).url }).instance();
  const [a, b] = ['a', 'b'].map((name) =>
    limitOf({ algorithm: 'quota', rate: '2/day', shards: 2, lease: false }, name),
  );
  const take = (...limits) => store.take(limits.map((limit) => chargeOf(limit)));
  t.same(
    [await take(a), await take(b), await take(a, b), await take(a), await take(b)],
    [true, true, true, false, false],
  );
});

t.test('tiers that share a key leave no lease behind', async (t) => {
  const { instance, clock, settle } = inPrimary();
  const { store } = instance();
  const limit = limitOf({ algorithm: 'quota', rate: '100000/day' });
  const rules = [limit.rule, { ...limit.rule, capacity: 200_000 }];
  for (let round = 0; round < 20; round++) {
    await Promise.all(
      Array.from({ length: 24 }, (_, i) => store.take([new Charge(limit, rules[Number(i % 12 === 11)], 'client', 1)])),
    );
  }
  clock.advance(250);
  await settle();
  const balance = chargeOf(limit);
  await store.inspect(balance, false);
  t.equal(balance.remaining, 100_000 - 480);
});

t.test('a lease is not spent after its time, even if the sweep is late', async (t) => {
  const { instance, clock } = inPrimary();
  const { store } = instance();
  const limit = limitOf({ rate: '1000000/s' });
  const take = () => store.take([chargeOf(limit)]);
  for (let i = 0; i < 10; i++) await take();
  t.equal(take(), true);
  const late = clock.now() + 201;
  clock.now = () => late;
  t.type(take(), Promise);
});

t.test('bursts that stay within a quota are never refused, however their calls overlap', async (t) => {
  const refused = [];
  for (let seed = 1; seed <= 100; seed++) {
    const { instance, clock, settle } = inPrimary();
    const [random, limit, answers] = [randomFrom(seed), limitOf({ algorithm: 'quota', rate: '40/month' }), []];
    const stores = [instance(), instance(), instance()].map(({ store, remote }) => {
      const decide = remote.decide.bind(remote);
      remote.decide = (...args) =>
        decide(...args).then((answer) => new Promise((end) => clock.after(5, () => end(answer))));
      return store;
    });
    for (let step = 0; step < 100; step++, clock.advance(1), await settle()) {
      while (answers.length < 34 && random() < 0.7)
        answers.push(stores[Math.floor(3 * random() ** 3)].take([chargeOf(limit)]));
    }
    if ((await Promise.all(answers)).includes(false)) refused.push(seed);
  }
  t.same(refused, []);
});
