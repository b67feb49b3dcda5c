import type { IpAddress, IpRange } from './address.js';

/** An address as a number: IPv4 fits a plain one. */
type Point = number | bigint;

/** Ranges of one family, sorted and with no overlap. */
class Intervals {
  private readonly firsts: Point[] = [];
  private readonly lasts: Point[] = [];

  constructor(intervals: [first: Point, last: Point][]) {
    const { firsts, lasts } = this;
    for (const [first, last] of intervals.sort(([a], [b]) => Number(a > b) - Number(a < b))) {
      const reach = lasts.at(-1) ?? -1;
      if (last <= reach) continue;
      if (first > reach) firsts.push(first);
      lasts[firsts.length - 1] = last;
    }
  }

  has(point: Point): boolean {
    const { firsts, lasts } = this;
    let [low, high] = [0, firsts.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (firsts[middle]! <= point) low = middle + 1;
      else high = middle;
    }
    return low > 0 && point <= lasts[low - 1]!;
  }
}

/** A set of address ranges, searched by halving. */
export class AddressSet {
  private readonly v4: Intervals;
  private readonly v6: Intervals;

  constructor(ranges: readonly IpRange[]) {
    const ofWidth = (width: number): IpRange[] => ranges.filter(({ bytes }) => bytes.length === width);
    this.v4 = new Intervals(ofWidth(4).map(intervalV4));
    this.v6 = new Intervals(ofWidth(16).map(intervalV6));
  }

  has(address: IpAddress): boolean {
    const { number } = address;
    return typeof number === 'number' ? this.v4.has(number) : number !== null && this.v6.has(number);
  }
}

/** One list in `defaults` may serve thousands of routes. */
const sets = new WeakMap<readonly IpRange[], AddressSet>();

/** A test of whether an address is in any of `ranges`. */
export function inRanges(ranges: readonly IpRange[]): (address: IpAddress) => boolean {
  if (ranges.length === 0) return () => false;
  const set = sets.get(ranges) ?? new AddressSet(ranges);
  sets.set(ranges, set);
  return (address) => set.has(address);
}

function intervalV4({ bytes, bits }: IpRange): [number, number] {
  const size = 2 ** (32 - bits);
  const first = Math.floor(bytes.reduce((sum, byte) => sum * 256 + byte) / size) * size;
  return [first, first + size - 1];
}

function intervalV6({ bytes, bits }: IpRange): [bigint, bigint] {
  const rest = (1n << BigInt(128 - bits)) - 1n;
  const number = BigInt(`0x${Buffer.from(bytes).toString('hex')}`);
  return [number & ~rest, number | rest];
}
