import { setTimeout as sleep } from 'node:timers/promises';
import { every, type Timer } from '../util/time/clock.js';
import type { IpAddress } from '../http/address.js';
import type { ServerEnvironment } from './server-environment.js';

/** How many addresses, and how many connections of each, are searched for an idle one. */
const ADDRESSES_SEARCHED = 8;
const CONNECTIONS_SEARCHED = 64;
const WEIGH_EVERY = 250;
/** With fewer connections than this, heads that are still arriving cannot take much memory. */
const WEIGHED_FROM = 100;

/** What a request can tell of where it came in. */
export interface ListenerIdentity {
  readonly scheme: 'http' | 'https';
  readonly name: string | undefined;
}

/** A client's connection, in any protocol. */
export interface ClientConnection {
  readonly peer: IpAddress;
  /** The peer, as it is counted. */
  readonly address: string;
  /** `streaming` if all that it carries is a WebSocket or an event stream. */
  readonly activity: 'idle' | 'busy' | 'streaming';
  readonly bytesRead: number;
  /** Counts input that has not become a request yet against the bound on memory. */
  weighUnparsedInput(): void;
  /** Closes to make room for another address. */
  evict(): void;
  /** Tells the client to take its further requests elsewhere. */
  windDown(): void;
  /** Closes once what has been written is out. */
  closeSoon(): void;
  /** Closes at once. A reply in progress is cut in a way that the client can tell. */
  close(): void;
}

export interface ConnectionBounds {
  connections: number;
  /** Connections past that bound which are kept for long enough to be told so. */
  beingRefused: number;
}

/** These may be changed while a drain goes on. */
export interface DrainTerms {
  endsAt: number;
  /** How long an idle connection is kept, since a request may be on its way over it. */
  silence: number;
  awaitsStreams: boolean;
}

type Group = Set<ClientConnection>;

/** The connections of all listeners. When there are too many, the address that has the most makes room. */
export class Connections {
  readonly open = new Set<ClientConnection>();
  /** Those that are only being told that there is no room. */
  beingRefused = 0;
  private readonly byAddress = new Map<string, Group>();
  private readonly bySize = new Map<number, Set<Group>>();
  private readonly weighing: Timer;

  constructor(
    readonly bounds: ConnectionBounds,
    private readonly environment: Pick<ServerEnvironment, 'clock' | 'trusts'>,
  ) {
    this.weighing = every(environment.clock, WEIGH_EVERY, () => {
      if (this.open.size >= WEIGHED_FROM) for (const connection of this.open) connection.weighUnparsedInput();
    });
  }

  /** Returns whether there is room for it. */
  admit(connection: ClientConnection): boolean {
    const group = this.byAddress.get(connection.address) ?? new Set();
    if (this.open.size >= this.bounds.connections && !this.makeRoom(group.size)) return false;
    this.open.add(connection);
    this.byAddress.set(connection.address, group.add(connection));
    this.resized(group, group.size - 1);
    return true;
  }

  remove(connection: ClientConnection): void {
    const group = this.byAddress.get(connection.address);
    if (!this.open.delete(connection) || !group) return;
    group.delete(connection);
    if (group.size === 0) this.byAddress.delete(connection.address);
    this.resized(group, group.size + 1);
  }

  /**
   * Lets requests finish, and closes each connection once it has been silent for a while, or else when time is up.
   * Resolves to how many requests it cut.
   */
  async drain(terms: DrainTerms): Promise<number> {
    const { clock } = this.environment;
    for (const connection of this.open) connection.windDown();
    const silences = new WeakMap<ClientConnection, { bytesRead: number; since: number }>();
    const isAwaited = (connection: ClientConnection): boolean => {
      const { activity, bytesRead } = connection;
      if (activity !== 'idle') return (silences.delete(connection), activity === 'busy' || terms.awaitsStreams);
      const silence = silences.get(connection);
      if (silence?.bytesRead !== bytesRead) silences.set(connection, { bytesRead, since: clock.now() });
      else if (clock.now() - silence.since >= terms.silence) return (connection.closeSoon(), false);
      return true;
    };
    while ([...this.open].filter(isAwaited).length > 0 && clock.now() < terms.endsAt)
      await sleep(20 + this.open.size / 100);
    const cut = [...this.open].filter(({ activity }) => activity === 'busy').length;
    for (const connection of this.open) connection.close();
    while (this.open.size > 0) await sleep(1);
    this.weighing.cancel();
    return cut;
  }

  /** @param own how many the newcomer's address has. Only an address with more gives way. */
  private makeRoom(own: number): boolean {
    const larger = this.largestGroups().filter(({ size }) => size > own);
    let victim: ClientConnection | undefined;
    for (const group of larger) victim ??= idleIn(group);
    victim ??= this.busyConnectionOfHog(larger[0], own);
    if (!victim) return false;
    this.remove(victim);
    victim.evict();
    return true;
  }

  /** A request in progress is cut only for an address that holds a quarter of all connections, and is no proxy. */
  private busyConnectionOfHog(group: Group | undefined, own: number): ClientConnection | undefined {
    if (!group || group.size * 4 < this.open.size || group.size <= 2 * own + 1) return undefined;
    const [connection] = group;
    return connection && !this.environment.trusts(connection.peer) ? connection : undefined;
  }

  private largestGroups(): Group[] {
    const groups: Group[] = [];
    for (const size of [...this.bySize.keys()].sort((a, b) => b - a)) {
      for (const group of this.bySize.get(size) ?? []) if (groups.push(group) === ADDRESSES_SEARCHED) return groups;
    }
    return groups;
  }

  private resized(group: Group, from: number): void {
    const former = this.bySize.get(from);
    if (former?.delete(group) && former.size === 0) this.bySize.delete(from);
    if (group.size > 0) this.bySize.set(group.size, (this.bySize.get(group.size) ?? new Set<Group>()).add(group));
  }
}

/** The oldest idle one. Busy ones go to the back, so that the next search gets further. */
function idleIn(group: Group): ClientConnection | undefined {
  let left = Math.min(group.size, CONNECTIONS_SEARCHED);
  for (const connection of group) {
    if (connection.activity === 'idle') return connection;
    group.delete(connection);
    group.add(connection);
    if (--left === 0) break;
  }
  return undefined;
}
