import type { Priority } from '../../config/schema/routes.js';
import type { ProblemCode } from '../../http/problems.js';
import type { Ranked } from '../../util/collections/ranked-set.js';
import type { Timer } from '../../util/time/clock.js';
import type { Assessment } from '../learning/assessment.js';
import type { Pause } from '../pauses.js';

export const LANES: Record<Priority, number> = { high: 0, normal: 1, low: 2 };
export const LANE_COUNT = Object.keys(LANES).length;

/** What last kept a request from going. docs/protection.md explains each. */
export const WAIT_REASONS = ['slots', 'rate', 'room', 'max_slots', 'target', 'pause', 'patience'] as const;
export type WaitReason = (typeof WAIT_REASONS)[number];

/**
 * Whoever presents a ticket. Exactly one of `granted` and `refused` is called, unless it leaves first. The gate has
 * finished its own update by then, so a holder may call back into it. Neither may throw.
 */
export interface TicketHolder {
  granted(): void;
  refused(code: ProblemCode, retryIn: number): void;
}

/** What a gate is told of a request. */
export interface Applicant {
  /** Whose share of the capacity it takes, by `fair_by`. */
  client: string;
  /** The network of its address; empty for a proven consumer, who has none. */
  network: string;
  /** From its waiting room cookie, if it has one. `since` is on the gate's clock. */
  visitor: { id: string; since: number } | undefined;
  /** What it asks for; see `wordsOf`. */
  words: readonly number[];
  /** The URL of the one target that it may go to, if it is sticky. */
  target: string | undefined;
  /** Its priority, 0 being the highest. */
  lane: number;
  cost: number;
  /** False for a subscription, which only keeps to the pace and to pauses. */
  needsSlot: boolean;
}

/** One step from a lane down to a ticket's line. Siblings share in proportion to their weights. */
export interface Group {
  key: string;
  weight: number;
}

/** One request at a gate: its place in the queue, then its slot. */
export class Ticket {
  /** `passing`: it is granted, and needs neither a slot nor a turn. */
  state: 'new' | 'waiting' | 'holding' | 'passing' | 'done' = 'new';
  /** Set if the client's speed, not the upstream's, decides how long the slot is held. */
  isTransfer = false;
  /** The pause that has run out, and that this request is to try. */
  probes: Pause | undefined;
  /** The gate's decision, until it is delivered to the holder. */
  notice: 'granted' | { code: ProblemCode; retryIn: number } | undefined;
  waitedFor: WaitReason | undefined;
  arrivedAt = 0;
  /** The time that it spent in the queue, once it has left that. */
  waited = 0;
  grantedAt = 0;
  /** Whether the upstream has replied to it, or has been given up on. */
  isAnswered = false;
  /** Requests in progress at the upstream when this one was granted, itself included. */
  load = 0;
  /** Whether it holds one of its process's places for work that leaves room. */
  hasPlace = false;
  expiry: Timer | undefined;

  /** These are set when it is assessed. */
  assessment: Assessment | undefined;
  level = 0;
  groups: readonly Group[] = [];
  /** Its place within its line: lower goes first. */
  seniority = 0;
  /** For how long it is expected to take up the whole upstream. */
  charge = 0;

  /** Kept by the queue. */
  arrival = 0;
  place: Ranked<Ticket> | undefined;

  constructor(
    readonly holder: TicketHolder,
    readonly applicant: Applicant,
    public maxWait: number,
  ) {}

  /** Returns `waited` the first time, and then 0. */
  takeWait(): number {
    const { waited } = this;
    this.waited = 0;
    return waited;
  }
}
