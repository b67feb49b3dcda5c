/** Divides an upstream between processes as one queue would. Each works this out for itself, from the same reports. */
import { ALL_SHARES } from '../learning/standings.js';
import type { Claim, Report } from './report.js';

export type Claimant = Pick<Report, 'state' | 'claims' | 'pinned' | 'credit' | 'isNewcomer'> & { owner: string; held: number };

export interface Division {
  /** Whether more slots are claimed than there are. */
  isContended: boolean;
  /** For each claimant: its exact part, the whole slots that it is due, and those plus its part of the unclaimed ones. */
  parts: { exact: number; due: number; target: number }[];
}

interface Part {
  demand: number;
  weight: number;
}

/** Each claimant's part of the pace. */
export function dividePace(claimants: readonly Pick<Claimant, 'claims'>[]): number[] {
  return apportion(1, claimants, ([, , , part]) => part);
}

/** @param tenure how long a slot that does not divide stays with one process, before one that has none may take it */
export function divideSlots(slots: number, claimants: readonly Claimant[], tenure: number): Division {
  const open = Math.max(0, slots - sum(claimants.map(({ pinned }) => pinned)));
  const held = claimants.map(({ held, pinned }) => held - pinned);
  const exact = apportion(open, claimants, ([, , , , slots]) => slots);
  // Slots that do not divide go to those who are owed the most, and so go round. Moving one costs a round trip of its
  // time, so its holder has the advantage; less so over a process that would have none.
  const due = rounded(exact, claimants, (i, whole) => {
    const { credit, isNewcomer } = claimants[i]!;
    const advantage = held[i]! > whole ? (whole > 0 ? 2 : 3) : whole > 0 ? -2 : 2;
    return isNewcomer && whole === 0 ? Number.MAX_SAFE_INTEGER : credit + tenure * (exact[i]! - whole + advantage);
  });
  const spare = spread(open - sum(due), claimants, due, held);
  return {
    isContended: sum(claimants.map(({ claims }) => slotsOf(claims))) > open + 1e-2,
    parts: claimants.map(({ pinned }, i) => ({
      exact: pinned + exact[i]!,
      due: pinned + due[i]!,
      target: pinned + due[i]! + spare[i]!,
    })),
  };
}

export function slotsOf(claims: readonly Claim[]): number {
  return sum(claims.map(([, , , , slots]) => slots));
}

export function partOf(claims: readonly Claim[]): number {
  return sum(claims.map(([, , , part]) => part));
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
  const all = claimants.flatMap(({ claims }, index) =>
    claims.flatMap((claim) => {
      const [[lane, share, weight], demand] = [claim, demandOf(claim)];
      return demand > 0 ? { index, lane, share, demand, weight: weight || demand } : [];
    }),
  );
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
function spread(slots: number, claimants: readonly Claimant[], due: number[], held: number[]): number[] {
  const traffic = claimants.map(({ claims }) => partOf(claims));
  const floor = sum(traffic) / claimants.length + 1e-6;
  const isAwake = claimants.map(({ state }) => state !== 'dormant');
  const firsts = claimants.map((_, index) => ({ index, demand: Number(isAwake[index] && due[index] === 0), weight: 1 }));
  const rest = claimants.map((_, index) => ({ index, demand: isAwake[index] ? slots : 0, weight: traffic[index]! + floor }));
  const exact = claimants.map(() => 0);
  for (const [{ index }, part] of fill(slots, firsts)) exact[index]! += part;
  for (const [{ index }, part] of fill(Math.max(0, slots - sum(exact)), rest)) exact[index]! += part;
  return rounded(exact, claimants, (i, whole) => exact[i]! - whole + Number(held[i]! > due[i]! + whole) + traffic[i]!);
}

/** Rounds each part down, and then up again for those with the highest `priority`, so that the sum stays. */
function rounded(exact: number[], claimants: readonly Claimant[], priority: (i: number, whole: number) => number): number[] {
  const whole = exact.map((part) => Math.floor(part + 1e-2));
  const order = exact
    .flatMap((part, i) => (part > whole[i]! + 1e-6 ? { i, priority: priority(i, whole[i]!) } : []))
    .sort((a, b) => b.priority - a.priority || (claimants[a.i]!.owner < claimants[b.i]!.owner ? -1 : 1));
  for (const { i } of order.slice(0, Math.max(0, Math.round(sum(exact)) - sum(whole)))) whole[i]!++;
  return whole;
}

/** Weighted max-min fairness: each gets its demand, or its part of what those with smaller demands leave. */
function fill<Item extends Part>(total: number, items: readonly Item[]): [Item, number][] {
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
