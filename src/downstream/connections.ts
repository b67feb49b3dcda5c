import { every, type Timer } from '../util/time/clock.js';
import type { ClientConnection } from './http1/client-connection.js';
import type { Bounds } from '../runtime/resources.js';
import type { Services } from '../proxy/services.js';

/** How many addresses, and how many connections of each, are searched for an idle one. */
const ADDRESSES_SEARCHED = 8;
const CONNECTIONS_SEARCHED = 64;
const WEIGH_EVERY = 250;
/** With fewer connections than this, heads that are still arriving cannot take much memory. */
const WEIGHED_FROM = 100;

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
    readonly bounds: Bounds,
    private readonly services: Pick<Services, 'clock' | 'engine'>,
  ) {
    this.weighing = every(services.clock, WEIGH_EVERY, () => {
      if (this.open.size >= WEIGHED_FROM) for (const connection of this.open) connection.weighPartialHead();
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
    if (!this.open.delete(connection)) return;
    const group = this.byAddress.get(connection.address)!;
    group.delete(connection);
    if (group.size === 0) this.byAddress.delete(connection.address);
    this.resized(group, group.size + 1);
  }

  close(): void {
    this.weighing.cancel();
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
    return this.services.engine.compiled.addresses.trusts(connection!.peer) ? undefined : connection;
  }

  private largestGroups(): Group[] {
    const groups: Group[] = [];
    for (const size of [...this.bySize.keys()].sort((a, b) => b - a)) {
      for (const group of this.bySize.get(size)!) if (groups.push(group) === ADDRESSES_SEARCHED) return groups;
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
    if (!connection.exchange) return connection;
    group.delete(connection);
    group.add(connection);
    if (--left === 0) break;
  }
  return undefined;
}
