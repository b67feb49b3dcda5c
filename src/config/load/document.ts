import {
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  visit,
  type Alias,
  type Node,
  type Pair,
  type YAMLMap,
} from 'yaml';
import { nearest } from '../../util/text.js';
import type { Diagnostic, Place, Step } from '../diagnostics/diagnostics.js';
import { fillVariables, type Environment } from './variables.js';
import { explainSyntaxError, strayCharacters } from '../diagnostics/yaml-hints.js';

/** Bounds what nested aliases can expand to. 10,000 routes come to about 150,000. */
const MAX_VALUES = 2_000_000;
const MAX_DEPTH = 64;

/**
 * A YAML file as plain data that remembers where each part stood. Every scalar stays the text that was
 * typed, so 00123 and 1.10 survive; the schema decides what is a number.
 */
export class ConfigDocument {
  readonly diagnostics: Diagnostic[] = [];
  /** Undefined when the text is not valid YAML. */
  readonly data: unknown;
  private readonly lines = new LineCounter();
  private readonly root: unknown;
  private readonly anchored = new Map<Alias, Node>();
  private values = 0;

  /** @param env undefined to leave variables as they are written */
  constructor(
    written: string,
    private readonly env: Environment | undefined,
  ) {
    // YAML counts a lone CR as a line break, but the library does not.
    const text = written.replace(/\r\n?/g, '\n');
    if (text.includes('\0')) {
      this.diagnostics.push({ line: 1, column: 1, message: 'the file is UTF-16 or binary; save it as UTF-8' });
      return;
    }
    // The library's own check for repeated keys is quadratic; `pairsOf` does it instead.
    const options = { lineCounter: this.lines, schema: 'failsafe', uniqueKeys: false, prettyErrors: false } as const;
    const document = parseDocument(text, options);
    this.root = document.contents;
    // These confuse the parser so much that its own errors point to the wrong place.
    for (const { offset, message } of document.errors.length > 0 ? strayCharacters(text) : []) {
      this.diagnostics.push({ ...this.placeAt(offset), message });
    }
    for (const error of this.diagnostics.length > 0 ? [] : document.errors) {
      const place = this.placeAt(error.pos[0]);
      if (this.diagnostics.some(({ line }) => line === place.line)) continue;
      const line = text.slice(this.lines.lineStarts[place.line - 1], this.lines.lineStarts[place.line]);
      this.diagnostics.push({ ...place, message: explainSyntaxError(error, line) });
    }
    if (text.includes('*')) this.findAnchors(document.contents);
    if (this.diagnostics.length === 0) this.data = this.read(this.root, 0) ?? {};
  }

  /** Where the value at `path` stands, or its key; failing that, the nearest thing that encloses it. */
  locate(path: readonly Step[], part: 'key' | 'value' = 'value'): Place {
    let node = this.root;
    let shown = node;
    for (const step of path) {
      node = this.follow(node);
      if (isSeq(node) && typeof step === 'number') {
        shown = node = node.items[step];
      } else if (isMap(node) && typeof step === 'string') {
        const pair = this.pairsOf(node).get(step);
        if (!pair) break;
        node = pair.value;
        shown = part === 'value' && isScalar(node) && (node.source || node.tag) ? node : pair.key;
      }
    }
    return this.placeOf(shown);
  }

  private findAnchors(root: Node | null): void {
    const anchors = new Map<string, Node>();
    visit(root, {
      Node: (_, node) => {
        if (!isAlias(node)) return void (node.anchor && anchors.set(node.anchor, node));
        const target = anchors.get(node.source);
        if (target) return void this.anchored.set(node, target);
        // It is repeated only if it looks like a host, since it might be a secret.
        const example = node.source.startsWith('.') ? `: "*${node.source}"` : '';
        const similar = nearest(node.source, anchors.keys());
        const mend = similar ? `did you mean *${similar}?` : `if this is meant as text, put it in quotes${example}`;
        this.report(node, `* starts a YAML alias, and there is no such anchor above; ${mend}`);
      },
    });
  }

  private read(written: unknown, depth: number): unknown {
    if (++this.values > MAX_VALUES || depth > MAX_DEPTH) {
      if (this.values !== Infinity) this.report(written, 'aliases nest too deeply, or expand to too many values');
      this.values = Infinity;
      return null;
    }
    const node = this.follow(written);
    if (isSeq(node)) return node.items.map((item) => this.read(item, depth + 1));
    if (isMap(node)) {
      const pairs = Array.from(this.pairsOf(node), ([key, { value }]) => [key, this.read(value, depth + 1)]);
      return Object.fromEntries(pairs) as unknown;
    }
    if (!isScalar(node)) return null;
    const text = String(node.value);
    if (node.tag && !node.tag.startsWith('tag:')) {
      this.report(node, '! starts a YAML tag; put the value in quotes');
      return '!';
    }
    if (node.type === 'PLAIN' && /^(~|null|Null|NULL|)$/.test(text)) return null;
    return this.env ? fillVariables(text, this.env, (message) => this.report(node, message)) : text;
  }

  private readonly pairCache = new Map<YAMLMap, Map<string, Pair>>();

  /** A map's entries, with those that `<<` merges in. */
  private pairsOf(map: YAMLMap): Map<string, Pair> {
    let pairs = this.pairCache.get(map);
    if (pairs) return pairs;
    this.pairCache.set(map, (pairs = new Map<string, Pair>()));
    const merged: unknown[] = [];
    for (const pair of map.items) {
      const key = isScalar(pair.key) ? String(pair.key.value) : undefined;
      const earlier = key === undefined ? undefined : pairs.get(key);
      if (key === undefined) this.report(pair.key ?? map, 'a key must be plain text');
      else if (key === '<<') merged.push(...(isSeq(pair.value) ? pair.value.items : [pair.value]));
      else if (!earlier) pairs.set(key, pair);
      else this.report(pair.key, `"${key}" is repeated; it is also on line ${this.placeOf(earlier.key).line}`);
    }
    for (const written of merged) {
      const source = this.follow(written);
      if (!isMap(source)) this.report(written, '<< merges only maps');
      else for (const [key, pair] of this.pairsOf(source)) if (!pairs.has(key)) pairs.set(key, pair);
    }
    return pairs;
  }

  private follow(node: unknown): unknown {
    return isAlias(node) ? this.anchored.get(node) : node;
  }

  private report(node: unknown, message: string): void {
    this.diagnostics.push({ ...this.placeOf(node), message });
  }

  private placeOf(node: unknown): Place {
    return this.placeAt((isNode(node) && node.range?.[0]) || 0);
  }

  private placeAt(offset: number): Place {
    const { line, col } = this.lines.linePos(offset);
    return { line: Math.max(line, 1), column: Math.max(col, 1) };
  }
}
