/** An item's place in a RankedSet. Keep it to remove the item. */
export class Ranked<T> {
  left: Ranked<T> | undefined;
  right: Ranked<T> | undefined;
  /** Over this node and all below it: the weights, the ranks times the weights, and the lowest level. */
  totalWeight: number;
  sum: number;
  lowestLevel: number;

  constructor(
    readonly item: T,
    readonly rank: number,
    readonly tie: number,
    readonly weight: number,
    readonly level: number,
    readonly heapOrder: number,
  ) {
    this.totalWeight = weight;
    this.sum = rank * weight;
    this.lowestLevel = level;
  }
}

/** Items ordered by `rank`, then by a unique `tie`. A treap, so every operation costs O(log n). */
export class RankedSet<T> {
  private root: Ranked<T> | undefined;
  private seed = 1;

  /** Each item counts as its weight. */
  get size(): number {
    return this.root?.totalWeight ?? 0;
  }

  get lowestLevel(): number {
    return this.root?.lowestLevel ?? Infinity;
  }

  /** @param level for `firstUpTo` */
  add(item: T, rank: number, tie: number, weight = 1, level = 0): Ranked<T> {
    // xorshift32 rather than Math.random, so that a simulation runs the same way twice.
    this.seed ^= this.seed << 13;
    this.seed ^= this.seed >>> 17;
    this.seed ^= this.seed << 5;
    const node = new Ranked(item, rank, tie, weight, level, this.seed >> 2);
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

  /** The first whose level is at most `level`. */
  firstUpTo(level: number): Ranked<T> | undefined {
    let node = this.root;
    while (node && node.lowestLevel <= level) {
      if (node.left && node.left.lowestLevel <= level) node = node.left;
      else if (node.level <= level) return node;
      else node = node.right;
    }
    return undefined;
  }

  last(): Ranked<T> | undefined {
    let node = this.root;
    while (node?.right) node = node.right;
    return node;
  }

  /** The weight of the items whose rank is at most `rank`. */
  sizeUpTo(rank: number): number {
    let total = 0;
    for (let node = this.root; node; node = node.rank <= rank ? node.right : node.left) {
      if (node.rank <= rank) total += node.weight + (node.left?.totalWeight ?? 0);
    }
    return total;
  }

  /** The sum over all items of weight × min(rank, cap). */
  sumCappedAt(cap: number): number {
    let total = 0;
    for (let node = this.root; node; node = node.rank <= cap ? node.right : node.left) {
      if (node.rank <= cap) total += node.rank * node.weight + (node.left?.sum ?? 0);
      else total += cap * (node.weight + (node.right?.totalWeight ?? 0));
    }
    return total;
  }
}

function precedes<T>(a: Ranked<T>, b: Ranked<T>): boolean {
  return a.rank < b.rank || (a.rank === b.rank && a.tie < b.tie);
}

function tally<T>(node: Ranked<T>): Ranked<T> {
  const { left, right, weight, level } = node;
  node.totalWeight = weight + (left?.totalWeight ?? 0) + (right?.totalWeight ?? 0);
  node.sum = node.rank * weight + (left?.sum ?? 0) + (right?.sum ?? 0);
  node.lowestLevel = Math.min(level, left?.lowestLevel ?? level, right?.lowestLevel ?? level);
  return node;
}

function insert<T>(top: Ranked<T> | undefined, node: Ranked<T>): Ranked<T> {
  if (!top) return node;
  const side = precedes(node, top);
  const child = insert(side ? top.left : top.right, node);
  const rotates = child.heapOrder > top.heapOrder;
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
  if (low.heapOrder > high.heapOrder) {
    low.right = join(low.right, high);
    return tally(low);
  }
  high.left = join(low, high.left);
  return tally(high);
}
