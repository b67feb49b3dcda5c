import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { LinearRegex } from '#weir/util/linear-regex';
import { errorsOf, UPSTREAM } from '../support/config.js';
import { seeded } from '../support/random.js';

t.test("it agrees with JavaScript's own", async (t) => {
  const pieces = fc.constantFrom(
    ...'a B / . \\. \\d \\w [a-c] [^/] [(|] (a|b) (?:/a) (?<n>b+) + * ? {1,2} | $ \\b'.split(' '),
  );
  const starts = fc.constantFrom('', '^', '^/(?!a|b/)', '^(?=/a)', '^/(?!a)(?!b$)');
  const texts = fc.array(fc.string({ unit: fc.constantFrom(...'abB/.1|é'), maxLength: 6 }), { minLength: 20 });
  const agrees = (start, parts, flags, texts) => {
    let native, linear;
    try {
      native = new RegExp(start + parts.join(''), flags);
      linear = new LinearRegex(native);
    } catch {
      return fc.pre(false);
    }
    for (const text of [...texts, ...texts.map((text) => `/${text}`)])
      assert.equal(linear.test(text), native.test(text), text);
  };
  const property = fc.property(starts, fc.array(pieces, { maxLength: 5 }), fc.constantFrom('', 'is'), texts, agrees);
  t.doesNotThrow(() => fc.assert(property, seeded(1500)));
});

t.test('nested repetition ends', async (t) => {
  // Backtracking would take longer than the age of the universe.
  t.notOk(new LinearRegex(/^\/(\w+\s?)+$/).test(`/${'a'.repeat(60_000)}!`));
});

t.test('what cannot run in linear time is a config error, wherever it stands', async (t) => {
  const causes = {
    '(a)\\1': /backreference/,
    'a+(?=b)': /lookahead/,
    '^(?!a)b|c': /lookahead/,
    '(a{1,30}){1,30}': /counted repeats/,
  };
  for (const [regex, cause] of Object.entries(causes)) {
    for (const route of [{ regex }, { deny: { headers: { A: { regex } } } }])
      t.match(errorsOf(JSON.stringify({ routes: [{ upstream: UPSTREAM, ...route }] })), [cause]);
  }
});
