import dns, { type LookupAddress } from 'node:dns';
import type { Log } from '../../util/log.js';
import { listed } from '../../util/text.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { MINUTE, SECOND } from '../../util/units.js';

const LOOK_UP_EVERY = 3 * SECOND;
/** A failed connect brings the next lookup forward, but to no sooner than this after the last. */
const LEAST_GAP = SECOND / 2;
const SLOW = SECOND;
const MOST_ADDRESSES = 1000;

/** The addresses of each name. */
export type Answers = [host: string, addresses: readonly LookupAddress[]][];

type Waiter = (error: Error | undefined) => void;

/** A host name, and the addresses that it had when a lookup last succeeded. */
export class Name {
  private error: Error | undefined;
  private readonly waiters = new Set<Waiter>();
  private state: 'resting' | 'looking' | 'closed' = 'resting';
  private isSlow = false;
  private answeredAt = -Infinity;
  private reportedAt = -Infinity;
  private timer: Timer | undefined;

  /** @param addresses empty until the first answer. The family that the system prefers comes first. */
  constructor(
    readonly host: string,
    public addresses: readonly LookupAddress[],
    private readonly names: Names,
  ) {}

  /** Looks it up now, unless that is going on or has only just been done. */
  refresh(): void {
    if (this.state === 'resting' && this.names.clock.now() - this.answeredAt >= LEAST_GAP) this.lookUp();
  }

  /** Calls `waiter`, asynchronously, with the outcome of a fresh lookup. Returns a function that cancels. */
  await(waiter: Waiter): () => void {
    this.waiters.add(waiter);
    this.refresh();
    if (this.state !== 'looking') queueMicrotask(() => this.waiters.delete(waiter) && waiter(this.error));
    return () => this.waiters.delete(waiter);
  }

  close(): void {
    this.state = 'closed';
    this.timer?.cancel();
  }

  private lookUp(): void {
    const { clock } = this.names;
    this.state = 'looking';
    this.timer?.cancel();
    this.names.run(this.isSlow, (done) => {
      const startedAt = clock.now();
      dns.lookup(this.host, { all: true, hints: dns.ADDRCONFIG }, (error, addresses) => {
        this.answeredAt = clock.now();
        this.isSlow = error !== null && this.answeredAt - startedAt > SLOW;
        done();
        this.answered(error ?? undefined, addresses);
      });
    });
  }

  private answered(error: Error | undefined, addresses: LookupAddress[]): void {
    const { host, names } = this;
    if (this.state !== 'closed') {
      this.state = 'resting';
      this.timer = names.clock.idly(LOOK_UP_EVERY, () => this.lookUp());
    }
    if (error && !this.error) {
      const meanwhile = this.addresses.length > 0 ? ', so its last addresses stand' : '';
      names.log.warn({ host }, `${host} cannot be looked up${meanwhile}: ${error.message}`);
    }
    this.error = error;
    if (!error) this.adopt(addresses);
    for (const waiter of [...this.waiters]) if (this.waiters.delete(waiter)) waiter(error);
  }

  private adopt(answer: LookupAddress[]): void {
    const { host, names, addresses: former } = this;
    const rankOf = ({ family }: LookupAddress): number => Number(family !== answer[0]?.family);
    const addresses = [...new Map(answer.map((each) => [each.address, each])).values()]
      .sort((a, b) => rankOf(a) - rankOf(b) || (a.address < b.address ? -1 : 1))
      .slice(0, MOST_ADDRESSES);
    const texts = addresses.map(({ address }) => address);
    if (texts.join() === former.map(({ address }) => address).join()) return;
    this.addresses = addresses;
    // Some names give other addresses every time.
    if (former.length > 0 && names.clock.now() - this.reportedAt > MINUTE) {
      this.reportedAt = names.clock.now();
      names.log.info(
        { host },
        `${host} is now at ${texts.length > 10 ? `${texts.length} addresses` : listed(texts, 'and')}`,
      );
    }
    names.onChange(this);
  }
}

/** Keeps the targets' host names looked up, in the background, as the system itself would resolve them. */
export class Names {
  private byHost = new Map<string, Name>();
  private slowLane = Promise.resolve();

  constructor(
    readonly clock: Clock,
    readonly log: Log,
    readonly onChange: (name: Name) => void,
  ) {}

  get answers(): Answers {
    return Array.from(this.byHost, ([host, { addresses }]) => [host, addresses]);
  }

  /** Starts from a predecessor's answers, in case lookups are failing. */
  inherit(answers: Answers): void {
    for (const [host, addresses] of answers) this.byHost.set(host, new Name(host, addresses, this));
  }

  /** From now on, it follows just these. */
  follow(hosts: Iterable<string>): void {
    const former = this.byHost;
    this.byHost = new Map(Array.from(hosts, (host) => [host, former.get(host) ?? new Name(host, [], this)]));
    for (const [host, name] of former) if (!this.byHost.has(host)) name.close();
    for (const name of this.byHost.values()) name.refresh();
  }

  find(host: string): Name | undefined {
    return this.byHost.get(host);
  }

  /** Resolves once every name has been looked up at least once, or after `timeout`. */
  settle(timeout: number): Promise<unknown> {
    const pending = [...this.byHost.values()].filter(({ addresses }) => addresses.length === 0);
    const answers = Promise.all(pending.map((name) => new Promise((resolve) => name.await(resolve))));
    return pending.length > 0
      ? Promise.race([answers, new Promise<void>((end) => this.clock.idly(timeout, end))])
      : answers;
  }

  /** libuv runs two lookups at once. Names that were slow to fail last time take turns at one, and leave the other to the rest. */
  run(isSlow: boolean, lookUp: (done: () => void) => void): void {
    if (isSlow) this.slowLane = this.slowLane.then(() => new Promise(lookUp));
    else lookUp(() => {});
  }
}
