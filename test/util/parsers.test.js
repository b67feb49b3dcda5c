// The parsers that Weir has of its own, on generated and on hostile input.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { InputError } from '#weir/util/errors';
import { endOfSegments, segmentsOf } from '#weir/http/paths';
import { PARSERS } from '../support/parsers.js';
import { seeded } from '../support/random.js';

const textOf = (pieces) =>
  fc
    .array(
      fc.oneof(
        { arbitrary: fc.constantFrom(...pieces), weight: 9 },
        { arbitrary: fc.string({ unit: 'binary-ascii', maxLength: 2 }), weight: 1 },
      ),
      { maxLength: 25, size: 'max' },
    )
    .map((parts) => parts.join(''));

for (const [name, { parse, pieces, around = ['', ''] }] of Object.entries(PARSERS)) {
  t.test(`${name}: any input gives a result or an InputError`, async (t) => {
    const survives = (text, isFramed) => {
      try {
        parse(isFramed ? around[0] + text + around[1] : text);
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
      }
    };
    t.doesNotThrow(() =>
      fc.assert(fc.property(textOf(pieces), fc.boolean(), survives), seeded(name === 'config' ? 1500 : 4000)),
    );
  });
}

t.test('a path that is accepted has no dot segment left, and its prefix is cut where its segments end', async (t) => {
  const holds = (text, count) => {
    const request = PARSERS.path.parse(`/${text}`);
    if (request.flaw) return;
    const { wirePath } = request;
    const segments = segmentsOf(wirePath);
    assert.ok(!segments.includes('..') && !segments.includes('.'));
    assert.equal(PARSERS.path.parse(wirePath).wirePath, wirePath);
    const end = endOfSegments(wirePath, count);
    assert.deepEqual(
      [segmentsOf(wirePath.slice(0, end)), segmentsOf(wirePath.slice(end))],
      [segments.slice(0, count), segments.slice(count)],
    );
  };
  t.doesNotThrow(() => fc.assert(fc.property(textOf(PARSERS.path.pieces), fc.nat(4), holds), seeded(20_000)));
});
