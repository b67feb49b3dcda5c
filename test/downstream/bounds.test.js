import t from 'tap';
import { StalledReplies } from '#weir/downstream/stalled-replies';
import { BoundConnections } from '#weir/upstream/targets/bound-connections';

t.test('past the bound, the reply that has stalled longest is cut', async (t) => {
  const cut = [];
  const [a, b, c, d] = ['a', 'b', 'c', 'd'].map((name) => ({ cut: () => cut.push(name) }));
  const stalled = new StalledReplies(2);
  stalled.add(a);
  stalled.add(b);
  stalled.delete(a);
  stalled.add(c);
  t.same(cut, []);
  stalled.add(d);
  t.same(cut, ['b']);
});

t.test('past the bound, the signed-in connection that has been idle longest is closed', async (t) => {
  const [closed, target] = [[], {}];
  const pool = {};
  const bound = new BoundConnections(2);
  const [a, b, c] = ['a', 'b', 'c'].map((name) => ({
    session: { isClosed: false },
    binding: { target, client: name, connection: { isReusable: true, close: () => closed.push(name) } },
  }));
  for (const { session, binding } of [a, b]) bound.keep(session, pool, binding);
  bound.keep(a.session, pool, bound.take(a.session, pool, 'a'));
  bound.keep(c.session, pool, c.binding);
  t.same(closed, ['b']);
  t.equal(bound.take(b.session, pool, 'b'), undefined);
});
