import type { Clock } from '../../util/time/clock.js';
import type { Log } from '../../util/log.js';
import { SECOND } from '../../util/units.js';
import { showable } from '../../keys/syntax.js';
import {
  leaving,
  Listeners,
  type Bulletin,
  type Call,
  type Coordinator,
  type Listener,
} from '../../protect/sharing/coordinator.js';
import { isCallError, isMigrating } from './errors.js';
import type { Link } from './link.js';
import { Subscriber } from './subscriber.js';

/** After Redis has refused the script, each process keeps to its own share for this long. */
const RETRY_AFTER = 2 * SECOND;

/** Keeps each upstream's ledger in Redis. */
export class RedisCoordinator implements Coordinator {
  readonly owner: string;
  readonly requestsPerCall = 20;
  private readonly listeners = new Listeners();
  private readonly subscriber: Subscriber;
  /** The last call for each upstream that this process shares. */
  private readonly calls = new Map<string, Call>();
  private state: 'open' | 'refused' | 'closed' = 'open';

  constructor(
    private readonly link: Link,
    private readonly clock: Clock,
    log: Log,
  ) {
    this.owner = link.owner;
    this.subscriber = new Subscriber(link, clock, log, (message) => {
      const [upstream, bulletin] = JSON.parse(message) as [string, Bulletin];
      if (bulletin.caller !== this.owner) this.listeners.tell(upstream, bulletin);
    });
    link.on('change', () => this.listeners.wakeAll());
  }

  get isUp(): boolean {
    return this.link.isUp && this.state === 'open';
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  get processes(): number {
    return this.link.processes;
  }

  async call(upstream: string, call: Call): Promise<Bulletin> {
    const { client, keyPrefix } = this.link;
    const { channel } = this.subscriber;
    const key = `${keyPrefix}protect:{${showable(upstream)}}`;
    if (call.manner === 'leaving') this.calls.delete(upstream);
    else this.calls.set(upstream, call);
    if (call.manner === 'open') this.subscriber.expectMessage();
    const answer = await this.link
      .call((deadline) => client.allot(1, key, deadline, JSON.stringify(call), channel, upstream))
      .catch((error: Error) => {
        if (isCallError(error) && !isMigrating(error)) this.standDown();
        throw error;
      });
    return JSON.parse(answer) as Bulletin;
  }

  watch(upstream: string, listener: Listener): () => void {
    this.subscriber.open();
    return this.listeners.add(upstream, listener);
  }

  /** Frees the slots that this process still holds, rather than leaving them to lapse. */
  async close(): Promise<void> {
    this.state = 'closed';
    this.subscriber.close();
    await Promise.allSettled([...this.calls].map(([upstream, call]) => this.call(upstream, leaving(call))));
  }

  private standDown(): void {
    const move = (from: typeof this.state, to: typeof this.state): boolean => {
      if (this.state !== from) return false;
      this.state = to;
      this.listeners.wakeAll();
      return true;
    };
    if (move('open', 'refused')) this.clock.idly(RETRY_AFTER, () => move('refused', 'open'));
  }
}
