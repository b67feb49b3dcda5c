import { Kind } from './kind.js';
import { HEAD_WORDS, IDS, isText } from './words.js';

const MOST_NODES = 8192;
/** A node counts sightings of this many unfamiliar words, and then starts again. */
const MOST_CANDIDATES = 16;
/** The sightings that earn a word its own branch: where few words are seen, and where many are, as with titles. */
const SIGHTINGS = { amongFew: 2, amongMany: 5, overdue: 2 };

/** Counts how often each of a few words has been seen. */
class Sightings {
  hasOverflowed = false;
  private readonly words = new Int32Array(MOST_CANDIDATES);
  private readonly counts = new Int32Array(MOST_CANDIDATES);
  private size = 0;

  count(word: number): number {
    const { words, counts } = this;
    for (let i = 0; i < this.size; i++) if (words[i] === word) return ++counts[i]!;
    if (this.size === MOST_CANDIDATES) {
      this.size = 0;
      this.hasOverflowed = true;
    }
    words[this.size] = word;
    return (counts[this.size++] = 1);
  }
}

class Node {
  readonly byWord = new Map<number, Node>();
  /** For every word that has no branch of its own. */
  other: Node | undefined;
  kind: Kind | undefined;
  isUsed = true;
  private seen: Sightings | undefined;
  private seenOverdue: Sightings | undefined;

  earnsBranch(word: number, isOverdue: boolean): boolean {
    if (isOverdue) return (this.seenOverdue ??= new Sightings()).count(word) >= SIGHTINGS.overdue;
    const seen = (this.seen ??= new Sightings());
    return seen.count(word) >= (seen.hasOverflowed ? SIGHTINGS.amongMany : SIGHTINGS.amongFew);
  }

  /** Drops the branches that have not been used since the last call. Returns how many nodes remain. */
  prune(): number {
    this.isUsed = false;
    for (const [word, child] of this.byWord) if (!child.isUsed) this.byWord.delete(word);
    if (!this.other?.isUsed) this.other = undefined;
    return [...this.byWord.values(), this.other].reduce((sum, child) => sum + (child?.prune() ?? 0), 1);
  }
}

/**
 * Sorts requests into kinds by their words. A word that keeps recurring, or keeps turning up in overdue requests, gets
 * a branch of its own. All others in its place share one, so `/wiki/<any title>/history` is a single kind.
 */
export class KindTree {
  private readonly root = new Node();
  private size = 1;
  private prunesAt = MOST_NODES / 2;
  /** The other tree, where a new kind looks for a similar one if this has none. */
  private fallback: KindTree = this;
  private readonly isOfRegulars: boolean;

  /** @param regulars the regulars' tree, unless this is it */
  constructor(regulars?: KindTree) {
    this.isOfRegulars = !regulars;
    if (regulars) [this.fallback, regulars.fallback] = [regulars, this];
  }

  /** @param isOverdue whether this is a second look, at a request that is overdue */
  find(words: readonly number[], isOverdue = false): Kind {
    const { fallback } = this;
    if (this.size >= this.prunesAt) this.prune();
    let node = this.root;
    for (let depth = 0; depth < words.length; depth++) {
      const word = words[depth]!;
      node = node.byWord.get(word) ?? this.branch(node, word, depth, isOverdue);
      node.isUsed = true;
    }
    const kind = (node.kind ??= new Kind(this.isOfRegulars));
    if (!kind.isProven) kind.similar = nearest(this.root, words, 0) ?? nearest(fallback.root, words, 0);
    else if (this.isOfRegulars) kind.similar = undefined;
    // Regulars' kinds remain the yardstick for strangers'.
    else if (!kind.similar?.isOfRegulars && fallback.size > 1) kind.similar = nearest(fallback.root, words, 0);
    return kind;
  }

  /** The proven kind that is most like `words`, in either tree. It learns nothing of them. */
  peek(words: readonly number[]): Kind | undefined {
    return nearest(this.root, words, 0) ?? nearest(this.fallback.root, words, 0);
  }

  /** The kind that `words` are of by now. It learns nothing of them. */
  recheck(words: readonly number[]): Kind | undefined {
    return words.reduce<Node | undefined>((node, word) => node?.byWord.get(word) ?? node?.other, this.root)?.kind;
  }

  /** Whether any kind that `words` fit, in either tree, has been answered, though it may not be proven yet. */
  hasTimed(words: readonly number[]): boolean {
    return [this, this.fallback].some(({ root }) => nearest(root, words, 0, ({ isKnown }) => isKnown));
  }

  /** The proven kind that `words` would be of, if none of them had earned `kind` a branch of its own. */
  broaderThan(kind: Kind, words: readonly number[]): Kind | undefined {
    return nearest(this.root, words, 0, (other) => other.isProven && other !== kind);
  }

  /** Each time it has grown by a quarter of its bound, so that what is in steady use always survives. */
  private prune(): void {
    do this.size = this.root.prune();
    while (this.size > (3 * MOST_NODES) / 4);
    this.prunesAt = this.size + MOST_NODES / 4;
  }

  private branch(node: Node, word: number, depth: number, isOverdue: boolean): Node {
    const isOwn = depth < HEAD_WORDS || !isText(word) || node.earnsBranch(word, isOverdue);
    if (!isOwn && node.other) return node.other;
    const child = new Node();
    this.size++;
    if (isOwn) node.byWord.set(word, child);
    else node.other = child;
    return child;
  }
}

function isProven(kind: Kind): boolean {
  return kind.isProven;
}

/** The most exact proven kind that `words` fit. Ids and numbers of any length count as alike. */
function nearest(node: Node | undefined, words: readonly number[], depth: number, isFit = isProven): Kind | undefined {
  const word = words[depth];
  if (!node || word === undefined) return node?.kind && isFit(node.kind) ? node.kind : undefined;
  let found = nearest(node.byWord.get(word), words, depth + 1, isFit);
  if (found || isText(word)) return found ?? nearest(node.other, words, depth + 1, isFit);
  if (!IDS.includes(word)) return undefined;
  for (const id of IDS) if (id !== word) found ??= nearest(node.byWord.get(id), words, depth + 1, isFit);
  return found;
}
