import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { Deadline } from '#weir/util/time/deadline';
import { RankedSet } from '#weir/util/collections/ranked-set';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { seeded } from '../support/random.js';

t.test('a RankedSet agrees with a sorted array', async (t) => {
  const agrees = (steps) => {
    const set = new RankedSet();
    const nodes = [];
    steps.forEach(([rank, removes], tie) => {
      if (removes && nodes.length > 0) set.delete(nodes.splice(rank % nodes.length, 1)[0]);
      else nodes.push(set.add(tie, rank, tie));
      const sorted = nodes.toSorted((a, b) => a.rank - b.rank || a.tie - b.tie);
      assert.deepEqual(
        [set.size, set.first()?.item, set.last()?.item],
        [nodes.length, sorted[0]?.item, sorted.at(-1)?.item],
      );
      assert.equal(
        set.sumCappedAt(rank),
        nodes.reduce((sum, node) => sum + Math.min(node.rank, rank), 0),
      );
    });
  };
  const steps = fc.array(fc.tuple(fc.nat(30), fc.boolean()), { maxLength: 200, size: 'max' });
  t.doesNotThrow(() => fc.assert(fc.property(steps, agrees), seeded(100)));
});

t.test('a RankedSet stays shallow when items come in order', async (t) => {
  const set = new RankedSet();
  for (let i = 0; i < 20_000; i++) set.add(i, i, i);
  const depth = (node) => (node ? 1 + Math.max(depth(node.left), depth(node.right)) : 0);
  t.ok(depth(set.root) < 4 * Math.log2(20_000));
});

t.test('a Deadline fires once, at the last time that it was set to', async (t) => {
  const clock = new VirtualClock();
  const fired = [];
  const deadline = new Deadline(clock, () => fired.push(clock.now()));
  for (const due of [100, 300, 200]) deadline.set(due);
  clock.advance(1000);
  deadline.set(1100);
  deadline.suspend();
  clock.advance(1000);
  t.same(fired, [200]);
  t.equal(clock.pendingTimers, 0);
});
