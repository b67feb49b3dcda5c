/** Divides an upstream between processes as one queue would. Each works this out for itself, from the same reports. */
import { ALL_SHARES } from '../learning/standings.js';
import type { Claim, Report } from './report.js';

export interface Claimant extends Pick<Report, 'state' | 'claims' | 'pinned' | 'credit' | 'isNewcomer'> {
  owner: string;
  held: number;
}

export interface Division {
  /** Whether more slots are claimed than there are. */
  isContended: boolean;
  /** Each claimant's exact part, the whole slots that it is due, and those plus its part of the unclaimed ones. */
  parts: { claimant: Claimant; exact: number; due: number; target: number }[];
}

/** Claims are rounded on their way, so this much of a slot is none. */
const ROUNDING = 1e-2;
const MOST_MARGIN = 4;
/**
 * What counts beside credit, in tenures, for a slot that does not divide. Moving a slot wastes a round trip of its time,
 * so its holder has the advantage; but less so over a process that would otherwise have none.
 */
const ADVANTAGE = { onlySlot: { holder: 3, other: 2 }, furtherSlot: { holder: 2, other: -2 } };

/**
 * Each claimant's part of the pace. Requests queue if turns come only as fast as they do, so the higher priorities get
 * a margin out of what the lowest would have had.
 */
export function dividePace(claimants: readonly Pick<Claimant, 'claims'>[]): number[] {
  const claims = claimants.flatMap(({ claims }) => claims);
  const lowest = Math.max(...claims.map(({ lane }) => lane));
  const higher = sum(claims.filter(({ lane }) => lane < lowest).map(({ part }) => part));
  const margin = Math.max(1, Math.min(MOST_MARGIN, 1 / higher));
  return apportion(1, claimants, ({ lane, part }) => (lane < lowest ? part * margin : part));
}

/** Slots that do not divide go to newcomers, and then to those who are owed the most, and so go round. */
export function divideSlots(slots: number, claimants: readonly Claimant[], tenure: number): Division {
  const open = Math.max(0, slots - sum(claimants.map(({ pinned }) => pinned)));
  const exact = apportion(open, claimants, ({ slots }) => slots);
  const due = rounded(exact, claimants, ({ held, pinned, credit, isNewcomer }, whole) => {
    const advantage = ADVANTAGE[whole > 0 ? 'furtherSlot' : 'onlySlot'][held - pinned > whole ? 'holder' : 'other'];
    return isNewcomer && whole === 0 ? Number.MAX_SAFE_INTEGER : credit / tenure + advantage;
  });
  const spare = spread(open - sum(due), claimants, due);
  return {
    isContended: sum(claimants.map(({ claims }) => slotsOf(claims))) > open + ROUNDING,
    parts: claimants.map((claimant, i) => ({
      claimant,
      exact: claimant.pinned + exact[i]!,
      due: claimant.pinned + due[i]!,
      target: claimant.pinned + due[i]! + spare[i]!,
    })),
  };
}

export function slotsOf(claims: readonly Claim[]): number {
  return sum(claims.map(({ slots }) => slots));
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** Strictly by lane, and then by weight between the shares and within each. */
function apportion(
  total: number,
  claimants: readonly Pick<Claimant, 'claims'>[],
  demandOf: (claim: Claim) => number,
): number[] {
  const exact = claimants.map(() => 0);
  const all = claimants
    .flatMap(({ claims }, index) => claims.map((claim) => ({ ...claim, index, demand: demandOf(claim) })))
    .filter(({ demand }) => demand > 0)
    .map((claim) => ({ ...claim, weight: claim.weight || claim.demand }));
  for (const lane of [...new Set(all.map(({ lane }) => lane))].sort()) {
    const shares = ALL_SHARES.map(({ weight }, share) => {
      const claims = all.filter((claim) => claim.lane === lane && claim.share === share);
      return { claims, weight, demand: sum(claims.map(({ demand }) => demand)) };
    });
    for (const [{ claims }, part] of fill(total, shares)) {
      total = Math.max(0, total - part);
      for (const [{ index }, own] of fill(part, claims)) exact[index]! += own;
    }
  }
  return exact;
}

/** Slots that nobody claims wait where the next requests are likely: one in each process, and the rest by traffic. */
function spread(slots: number, claimants: readonly Claimant[], due: number[]): number[] {
  const traffic = claimants.map(({ claims }) => sum(claims.map(({ part }) => part)));
  const usual = sum(traffic) / claimants.length + 1e-6;
  const awake = [...claimants.keys()].filter((index) => claimants[index]!.state !== 'dormant');
  const firsts = awake.map((index) => ({ index, demand: Number(due[index] === 0), weight: 1 }));
  const rest = awake.map((index) => ({ index, demand: slots, weight: traffic[index]! + usual }));
  const exact = claimants.map(() => 0);
  for (const takers of [firsts, rest])
    for (const [{ index }, part] of fill(Math.max(0, slots - sum(exact)), takers)) exact[index]! += part;
  return rounded(
    exact,
    claimants,
    ({ held, pinned }, whole, i) => Number(held - pinned > due[i]! + whole) + traffic[i]!,
  );
}

/** Rounds each part down, and then up again for those whose fraction and `priority` are highest, so that the sum stays. */
function rounded(
  exact: number[],
  claimants: readonly Claimant[],
  priority: (claimant: Claimant, whole: number, index: number) => number,
): number[] {
  const parts = claimants.map((claimant, i) => {
    const whole = Math.floor(exact[i]! + ROUNDING);
    const fraction = exact[i]! - whole;
    return { owner: claimant.owner, whole, fraction, rank: fraction + priority(claimant, whole, i) };
  });
  const spare = Math.max(0, Math.round(sum(exact)) - sum(parts.map(({ whole }) => whole)));
  const owed = parts.filter(({ fraction }) => fraction > 1e-6);
  for (const part of owed.sort((a, b) => b.rank - a.rank || (a.owner < b.owner ? -1 : 1)).slice(0, spare)) part.whole++;
  return parts.map(({ whole }) => whole);
}

/** Weighted max-min fairness: each gets its demand, or its part of what those with smaller demands leave. */
function fill<Item extends { demand: number; weight: number }>(
  total: number,
  items: readonly Item[],
): [Item, number][] {
  let weight = sum(items.map((item) => item.weight));
  return items
    .toSorted((a, b) => a.demand / a.weight - b.demand / b.weight)
    .map((item) => {
      const part = Math.min(item.demand, (total * item.weight) / Math.max(weight, item.weight));
      total -= part;
      weight -= item.weight;
      return [item, part];
    });
}
