import fc from 'fast-check';
import ipaddr from 'ipaddr.js';
import t from 'tap';
import { IpAddress } from '#weir/http/address';
import { inRanges } from '#weir/http/address-set';
import { parseProxyHeader } from '#weir/http/proxy-protocol';
import { seeded } from '../support/random.js';

const bytesOf = (length) => fc.array(fc.constantFrom(0, 1, 128, 255), { minLength: length, maxLength: length });
const range = fc.constantFrom(4, 16).chain((length) => fc.record({ bytes: bytesOf(length), bits: fc.nat(8 * length) }));

t.test('a set of ranges agrees with trying each range', async (t) => {
  const agrees = (ranges, others) => {
    const isListed = inRanges(ranges);
    const listed = ranges.map(({ bytes, bits }) => [ipaddr.fromByteArray(bytes), bits]);
    return [...ranges, ...others].every(({ bytes }) => {
      const address = IpAddress.parse(ipaddr.fromByteArray(bytes).toString());
      return isListed(address) === (ipaddr.subnetMatch(address.parsed, { listed }, '') === 'listed');
    });
  };
  t.doesNotThrow(() => fc.assert(fc.property(fc.array(range), fc.array(range), agrees), seeded(1000)));
  t.notOk(inRanges([{ bytes: [0, 0, 0, 0], bits: 0 }])(IpAddress.named('a.example')));
});

t.test('a PROXY header that is cut short asks for more, and a damaged one never throws', async (t) => {
  const headers = [
    Buffer.from('PROXY TCP6 ::1 ::2 1 65535\r\n'),
    Buffer.from('0d0a0d0a000d0a515549540a2111000cc6336408c000020113880050', 'hex'),
  ];
  for (const header of headers) {
    for (let length = 1; length < header.length; length++) {
      const { needs } = parseProxyHeader(header.subarray(0, length));
      if (!(needs > length && needs <= header.length)) t.fail(`${length} bytes ask for ${needs}`);
    }
    t.match(parseProxyHeader(Buffer.concat([header, header])), { outcome: 'whole', length: header.length });
  }
  const damage = (header, place, byte) => {
    const { outcome, length } = parseProxyHeader(Buffer.from(header).fill(byte, place, place + 1));
    return outcome !== 'whole' || length <= header.length;
  };
  t.doesNotThrow(() =>
    fc.assert(fc.property(fc.constantFrom(...headers), fc.nat(27), fc.nat(255), damage), seeded(3000)),
  );
});
