/** The slots that one share of one lane could use in one process, and that process's weight within the share. */
export type Claim = [lane: number, share: number, shareWeight: number, slots: number, weight: number];

export interface Claimant {
  owner: string;
  claims: Claim[];
  /** How much less than its exact part it has lately held, in slots. */
  credit: number;
}

interface Part {
  demand: number;
  weight: number;
}

/**
 * Divides an upstream's slots between processes as one queue would: strictly by lane, and then by weight between the
 * shares and within each. Every process works this out for itself, from the same reports.
 * @returns for each claimant, its exact part and its whole number of slots
 */
export function apportion(slots: number, claimants: readonly Claimant[]): { exact: number; whole: number }[] {
  const exact = claimants.map(() => 0);
  const all = claimants.flatMap(({ claims }, index) =>
    claims.map(([lane, share, shareWeight, demand, weight]) => ({ index, lane, share, shareWeight, demand, weight })),
  );
  let left = slots;
  for (const lane of [...new Set(all.map(({ lane }) => lane))].sort()) {
    const inLane = all.filter((claim) => claim.lane === lane);
    const shares = [...new Set(inLane.map(({ share }) => share))].map((share) => {
      const claims = inLane.filter((claim) => claim.share === share);
      return { claims, demand: claims.reduce((sum, { demand }) => sum + demand, 0), weight: claims[0]!.shareWeight };
    });
    for (const [{ claims }, part] of fill(left, shares)) {
      left -= part;
      for (const [{ index }, own] of fill(part, claims)) exact[index]! += own;
    }
  }

  // Slots that do not divide go to those who are owed the most, and so go round.
  const parts = exact.map((exact) => ({ exact, whole: Math.floor(exact + 1e-6) }));
  const spare = Math.round(slots - left) - parts.reduce((sum, { whole }) => sum + whole, 0);
  const owed = claimants
    .map(({ owner, credit }, index) => ({ owner, credit, part: parts[index]! }))
    .filter(({ part }) => part.exact > part.whole + 1e-6)
    .map(({ owner, credit, part }) => ({ owner, part, owed: part.exact - part.whole + credit }))
    .sort((a, b) => b.owed - a.owed || (a.owner < b.owner ? -1 : 1));
  for (const { part } of owed.slice(0, spare)) part.whole++;
  return parts;
}

/** Weighted max-min fairness: each gets its demand, or its part of what those with smaller demands leave. */
function fill<Item extends Part>(total: number, items: readonly Item[]): [Item, number][] {
  let weight = items.reduce((sum, item) => sum + item.weight, 0);
  return items
    .toSorted((a, b) => a.demand / a.weight - b.demand / b.weight)
    .map((item) => {
      const part = Math.min(item.demand, (total * item.weight) / weight);
      total -= part;
      weight -= item.weight;
      return [item, part];
    });
}
