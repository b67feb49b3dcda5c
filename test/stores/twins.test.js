// The Lua scripts and the TypeScript that they mirror, given the same calls at the same times.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { allot, freshLedger } from '#weir/protect/sharing/ledger';
import { MemoryStore } from '#weir/stores/memory/store';
import { limitOf } from '../support/config.js';
import { seeded } from '../support/random.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { until } from '../support/sockets.js';
import { chargeOf, inRedis } from '../support/stores.js';

const gap = fc.oneof(
  fc.constant(0),
  fc.nat(40),
  fc.double({ min: 0, max: 900, noNaN: true }),
  fc.nat(4000),
  fc.nat(20_000),
);
const rate = fc
  .tuple(fc.integer({ min: 3, max: 9 }), fc.integer({ min: 1, max: 7 }))
  .map(([count, seconds]) => `${count}/${seconds}s`);
const figures = {
  token_bucket: fc.record({ rate, burst: fc.integer({ min: 3, max: 9 }), queue: fc.nat(3) }),
  leaky_bucket: fc.record({ rate, queue: fc.nat(6) }),
  sliding_window: fc.record({ rate, precision: fc.constantFrom('0s', '30ms', '1s') }),
  quota: fc.record({ rate: fc.constantFrom('9/min', '20/min', '30/h', '40/day') }),
  concurrency: fc.record({ max: fc.integer({ min: 1, max: 4 }) }),
};
/** Two versions of one limit, as before and after a reload, or at two gateways during a rolling deploy. */
const versions = fc
  .constantFrom(...Object.keys(figures))
  .chain((algorithm) =>
    fc
      .array(fc.tuple(figures[algorithm], fc.nat(5)), { minLength: 2, maxLength: 2 })
      .map((both) => both.map(([own, dry]) => ({ algorithm, ...own, dry_run: dry === 0 }))),
  );

t.test('limits decide alike', needsRedis, async (t) => {
  const { clock, instance, settle } = inRedis(t, { url: (await startRedis(t)).url });
  const { remote } = await instance();
  const memory = new MemoryStore(clock);
  let runs = 0;
  const step = fc.record({
    gap,
    action: fc.constantFrom('take', 'take', 'take', 'take', 'draw', 'refund', 'refund'),
    cost: fc.integer({ min: 1, max: 3 }),
    pick: fc.nat(7),
  });
  const agree = async (stack, steps) => {
    const limits = stack.map((both, i) => both.map((settings) => limitOf(settings, `limit-${i}`)));
    const key = `key-${++runs}`;
    const paid = [];
    for (const [index, { gap, action, cost, pick }] of steps.entries()) {
      clock.advance(gap);
      await settle();
      if (action === 'refund') {
        for (const [ours, theirs] of paid.splice(-1 - pick, 1)) (memory.giveBack(ours), remote.refund(theirs));
        await settle();
        continue;
      }
      const [ours, theirs] = [0, 1].map(() => {
        const bill = limits.map((both) => chargeOf(both[index > 35 ? pick % 2 : Number(index > 18)], key, cost));
        const draws = action === 'draw' ? bill.filter(({ rule }) => rule.kind !== 'concurrency') : [];
        return {
          bill,
          draws: draws.map((charge) => Object.assign(charge.copy(), { cost: 4, part: 1 / cost, hold: pick * 30 })),
        };
      });
      assert.equal(await remote.decide(theirs.bill, theirs.draws), memory.take(ours.bill));
      for (const draw of ours.draws) memory.draw(draw);
      [...ours.bill, ...ours.draws].forEach((charge, i) => {
        const twin = [...theirs.bill, ...theirs.draws][i];
        for (const field of ['fits', 'paid', 'cost', 'remaining']) assert.equal(twin[field], charge[field], field);
        for (const field of ['wait', 'resetIn'])
          assert.ok(Math.abs(twin[field] - charge[field]) < 0.01, `${field}: ${twin[field]}, ${charge[field]}`);
        if (charge.paid) paid.push([charge, twin]);
      });
    }
    for (const [, theirs] of paid) remote.refund(theirs);
    await settle();
  };
  const property = fc.asyncProperty(
    fc.array(versions, { minLength: 1, maxLength: 3 }),
    fc.array(step, { maxLength: 50, size: 'max' }),
    agree,
  );
  await t.resolves(fc.assert(property, seeded(Number(process.env.RUNS ?? 200))));
});

t.test('capacity is allotted alike', needsRedis, async (t) => {
  const { clock, instance } = inRedis(t, { url: (await startRedis(t)).url });
  const { coordinator } = await instance();
  let runs = 0;
  const upstream = fc.record({
    slots: fc.nat(6),
    isEstimated: fc.boolean(),
    interval: fc.constantFrom(0, 3.3, 50),
    burst: fc.integer({ min: 1, max: 3 }),
  });
  const owner = fc.constantFrom('a', 'b', 'c');
  const claim = fc.record({
    gap: fc.oneof(gap, fc.nat(100), fc.nat(100)),
    owner,
    renewsIn: fc.constantFrom(1500, 30_500),
    share: fc.nat(2),
    drainsIn: fc.nat(3000),
    frees: fc.nat(3),
    hasHeard: fc.boolean(),
    givesBack: fc.boolean(),
    targets: fc.array(fc.tuple(owner, fc.nat(4)), { maxLength: 3 }),
    asks: fc.oneof(fc.nat(5), fc.nat(300)),
    flow: fc.constantFrom(0, 0, 0, 0.1, 0.7),
    lacks: fc.nat(1),
    spentFor: fc.constantFrom(0, 0, 0, 70),
    piece: fc.constantFrom(1, 1, 7),
    lead: fc.double({ min: 0, max: 30, noNaN: true }),
    isListening: fc.constantFrom(true, true, false),
    weights: fc.array(fc.tuple(owner, fc.constantFrom(0, 0.2, 0.7)), { maxLength: 6 }),
    horizon: fc.constantFrom(0, 20, 250),
    stretch: fc.constantFrom(1, 1, 1.5),
    pauses: fc.array(fc.tuple(fc.constantFrom('x', 'y/"é'), fc.nat(2000)), { maxLength: 1 }),
    report: fc.constantFrom('{}', '{"claims":[]}'),
    news: fc.constantFrom('', '{"regulars":[["/\\\\",true]]}'),
    manner: fc.constantFrom('open', 'open', 'open', 'quiet', 'leaving'),
  });
  const agree = async (figures, claims) => {
    const [ledger, upstream] = [freshLedger(), `upstream-${++runs}`];
    const [known, expected, heard] = [{}, [], []];
    const unwatch = coordinator.watch(upstream, (bulletin) => heard.push(bulletin));
    await until(() => coordinator.isListening);
    for (const [step, { gap, frees, hasHeard, givesBack, ...rest }] of claims.entries()) {
      clock.advance(gap);
      if (hasHeard) known[rest.owner] = { ...ledger.members.find(({ owner }) => owner === rest.owner) };
      const { held = 0, received = 0, dealt = 0 } = known[rest.owner] ?? {};
      const unused = givesBack ? [ledger.paidAt - 10, ledger.paidAt] : undefined;
      const call = { ...figures[Number(step > 20)], ...rest, held: Math.max(0, held - frees), received, dealt, unused };
      const [answer, bulletin] = structuredClone(allot(ledger, call, clock.now()));
      assert.deepEqual(await coordinator.call(upstream, call), answer);
      if (bulletin) expected.push(bulletin);
    }
    await until(() => heard.length === expected.length);
    assert.deepEqual(heard, expected);
    unwatch();
  };
  await t.resolves(
    fc.assert(
      fc.asyncProperty(fc.tuple(upstream, upstream), fc.array(claim, { maxLength: 40, size: 'max' }), agree),
      seeded(150),
    ),
  );
});
