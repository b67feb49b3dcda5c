/**
 * What an old process and its successor say to each other, as JSON. They may be of any two releases, so every release
 * must go on speaking version 1, or else refuse it.
 *
 *     old                                             new
 *     starts it, with its listening sockets    →
 *     lets go of state_dir                     ←      begin
 *     copies its counters, then its ledgers    ←      transfer
 *     reports what it spends from now on       →      listens
 *     stops accepting, and finishes its work   ←      serving
 *
 * Until `serving`, the old process serves as before, and takes everything back if the new one ends.
 */
import type { Config } from '../../config/model.js';
import type { Address } from '../../config/schema/server.js';
import type { OpenSocket } from '../../downstream/bind.js';
import type { Bulletin, Call } from '../../protect/sharing/coordinator.js';
import type { CounterCopies, Movement } from '../../stores/memory/handover.js';
import type { LedgersState } from '../../stores/primary/ledgers.js';
import type { Legacy } from '../../stores/registry/registry.js';
import type { Answers } from '../../upstream/targets/names.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import { systemClock } from '../../util/time/clock.js';

export const VERSION = 1;
/** This is set in the environment of a successor. */
export const MARKER = 'WEIR_UPGRADE';

export interface Inheritance {
  version: number;
  origin: number;
  sockets: [name: string, socket: OpenSocket][];
  registry: Legacy;
  answers: Answers;
}

export interface PredecessorApi {
  begin(versions: number[]): Promise<Inheritance>;
  transfer(): Promise<void>;
  publish(upstream: string, bulletin: Bulletin): void;
  serving(): void;
  /** The successor is shutting down, and so should this. */
  stop(): void;
}

export interface SuccessorApi {
  copy(copies: CounterCopies): void;
  move(movement: Movement): void;
  adoptLedgers(state: LedgersState): void;
  allot(upstream: string, call: Call): MaybePromise<Bulletin>;
  /** Its answer shows that all before it has arrived. */
  ping(): void;
}

/** When this process's clock read 0, on the clock that all processes of the machine share. */
export function clockOrigin(): number {
  return Number(process.hrtime.bigint()) / 1e6 - systemClock.now();
}

/** Each listener's, and last the admin port's. */
export function addressesOf({ listen, admin }: Config): Address[] {
  return [...listen, ...(admin ? [admin] : [])].map(({ address }) => address);
}

/** What the socket at each of `addressesOf` is known by. A port of 0 says too little by itself. */
export function socketNames(config: Config): string[] {
  const { listen } = config;
  return addressesOf(config).map(
    ({ host = '*', port }, i) => `${host} ${port || (i < listen.length ? `any ${i}` : 'admin')}`,
  );
}
