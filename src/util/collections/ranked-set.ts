/** An item's place in a RankedSet. Keep it to remove the item. */
export class Ranked<T> {
  left: Ranked<T> | undefined;
  right: Ranked<T> | undefined;
  count = 1;
  sum: number;

  constructor(
    readonly item: T,
    readonly rank: number,
    readonly tie: number,
    readonly weight: number,
  ) {
    this.sum = rank;
  }
}

/** Items ordered by `rank`, then by a unique `tie`. A treap, so every operation costs O(log n). */
export class RankedSet<T> {
  private root: Ranked<T> | undefined;
  private seed = 1;

  get size(): number {
    return this.root?.count ?? 0;
  }

  add(item: T, rank: number, tie: number): Ranked<T> {
    // xorshift32 rather than Math.random, so that a simulation runs the same way twice.
    this.seed ^= this.seed << 13;
    this.seed ^= this.seed >>> 17;
    this.seed ^= this.seed << 5;
    const node = new Ranked(item, rank, tie, this.seed >> 2);
    this.root = insert(this.root, node);
    return node;
  }

  delete(node: Ranked<T>): void {
    this.root = remove(this.root, node);
  }

  first(): Ranked<T> | undefined {
    let node = this.root;
    while (node?.left) node = node.left;
    return node;
  }

  last(): Ranked<T> | undefined {
    let node = this.root;
    while (node?.right) node = node.right;
    return node;
  }

  /** The sum over all items of min(rank, cap). */
  sumCappedAt(cap: number): number {
    let total = 0;
    for (let node = this.root; node;) {
      if (node.rank <= cap) {
        total += node.rank + (node.left?.sum ?? 0);
        node = node.right;
      } else {
        total += cap * (1 + (node.right?.count ?? 0));
        node = node.left;
      }
    }
    return total;
  }
}

function precedes<T>(a: Ranked<T>, b: Ranked<T>): boolean {
  return a.rank < b.rank || (a.rank === b.rank && a.tie < b.tie);
}

function tally<T>(node: Ranked<T>): Ranked<T> {
  node.count = 1 + (node.left?.count ?? 0) + (node.right?.count ?? 0);
  node.sum = node.rank + (node.left?.sum ?? 0) + (node.right?.sum ?? 0);
  return node;
}

function insert<T>(top: Ranked<T> | undefined, node: Ranked<T>): Ranked<T> {
  if (!top) return node;
  const side = precedes(node, top);
  const child = insert(side ? top.left : top.right, node);
  const rotates = child.weight > top.weight;
  if (side) top.left = rotates ? child.right : child;
  else top.right = rotates ? child.left : child;
  if (!rotates) return tally(top);
  if (side) child.right = tally(top);
  else child.left = tally(top);
  return tally(child);
}

function remove<T>(top: Ranked<T> | undefined, node: Ranked<T>): Ranked<T> | undefined {
  if (!top) return undefined;
  if (top === node) return join(top.left, top.right);
  if (precedes(node, top)) top.left = remove(top.left, node);
  else top.right = remove(top.right, node);
  return tally(top);
}

function join<T>(low: Ranked<T> | undefined, high: Ranked<T> | undefined): Ranked<T> | undefined {
  if (!low || !high) return low ?? high;
  if (low.weight > high.weight) {
    low.right = join(low.right, high);
    return tally(low);
  }
  high.left = join(low, high.left);
  return tally(high);
}
