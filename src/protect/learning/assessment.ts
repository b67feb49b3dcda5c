import type { Client } from './clients.js';
import type { Kind } from './kind.js';
import type { KindTree } from './kind-tree.js';

export const STANDINGS = ['regular', 'returning', 'stranger'] as const;
export type Standing = (typeof STANDINGS)[number];

/** What a gate has concluded about one request. */
export interface Assessment {
  client: Client;
  standing: Standing;
  isFlooding: boolean;
  /** Its network, if that counts as one crowd. */
  crowd: string | undefined;
  readonly kinds: KindTree;
  kind: Kind;
  /** How long it is expected to hold its slot. */
  expected: number;
  /** Whether the room has counted it as demand. */
  isCounted: boolean;
  /** Whether its kind has yet to be trusted. */
  isOnTrial: boolean;
  /** Whether it counts among its client's untried requests. */
  isUntried: boolean;
  /** Whether it counts among its client's unanswered requests. */
  isOnClient: boolean;
  wasTrusted: boolean;
  isOverdue: boolean;
  /** Whether it counts among Running's `stuck`. */
  isStuck: boolean;
  /** Kept by Running. */
  place: number;
}
