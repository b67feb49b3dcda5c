import type { Sample } from '../capacity/reading.js';
import { LANE_COUNT, LANES } from '../queue/ticket.js';
import type { Cells } from '../usage.js';
import type { Row } from './coordinator.js';

/** Worse than every lane. */
export const NO_LANE = LANE_COUNT;

/** What one share of one lane asks for in one process. */
export interface Claim {
  lane: number;
  /** Its place in ALL_SHARES. */
  share: number;
  /** Of its heavy clients. It is 0 for a light share, whose clients stand in one line. */
  weight: number;
  /** As a part of the whole upstream, and in slots. */
  part: number;
  slots: number;
}

/** What a process tells the others of itself. */
export interface Report {
  /** A dormant process has heard of no request for a while. It holds nothing, and calls seldom. */
  state: 'dormant' | 'idle' | 'active';
  claims: Claim[];
  /** Its slots in use, and those among them that slow work holds, which it cannot give up soon. */
  inUse: number;
  pinned: number;
  /** Whether requests wait for a slot. */
  isShort: boolean;
  /** Whether they are the first for a while, and it has no slot for them. */
  isNewcomer: boolean;
  /** How much less than its exact part of the slots it has held, in slots × milliseconds. */
  credit: number;
  /** Requests granted in a millisecond. */
  served: number;
  drainsIn: number;
  /** Its part of the Room, and the places there that it has reserved but not used. */
  load: Cells;
  running: Cells;
  reserved: Cells;
  /** Its places for work that leaves room, used or not, and the best lane in which such work waits for one, or NO_LANE. */
  places: number;
  blockedLane: number;
}

/** What has happened in a process since its last call. */
export interface News {
  isQueueing?: boolean;
  /** Clients that have become regulars, or have ceased to be. */
  regulars?: [client: string, isRegular: boolean][];
  /** For each share, how much longer it counts as overloaded. */
  pressed?: number[];
  /** How many requests each of its busiest clients has sent, and their charge. */
  asked?: [client: string, requests: number, charge: number][];
  kinds?: [words: readonly number[], isOfRegulars: boolean, time: number][];
  /** For `concurrency: auto`, with times on the coordinator's clock. */
  samples?: Sample[];
}

export const BLANK_REPORT: Report = {
  state: 'dormant',
  claims: [],
  inUse: 0,
  pinned: 0,
  isShort: false,
  isNewcomer: false,
  credit: 0,
  served: 0,
  drainsIn: 0,
  load: [],
  running: [],
  reserved: [],
  places: 0,
  blockedLane: NO_LANE,
};

/** A process of release 0.1 has no report, and is taken for heavy regulars of normal priority. */
export function reportOf({ report, held, asks }: Row): Report {
  if (report) return JSON.parse(report) as Report;
  const claim = { lane: LANES.normal, share: 1, weight: 1, part: Math.min(asks, 1), slots: held + asks };
  return { ...BLANK_REPORT, claims: [claim], inUse: held, isShort: asks > 0 };
}
