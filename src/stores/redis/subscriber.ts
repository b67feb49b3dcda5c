import type { Cluster, Redis } from 'ioredis';
import { messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import { connect, databaseOf } from './client.js';
import { isCallError } from './errors.js';
import type { Link } from './link.js';

/** A connection that has not passed on a message this long after the timeout is replaced. */
const SILENT_AFTER = SECOND;

/**
 * The connection on which a process hears the others' calls. It hears its own too, so one that has gone silent is
 * noticed with no call of its own.
 */
export class Subscriber {
  readonly channel: string;
  private state: 'unused' | 'connecting' | 'listening' | 'forbidden' | 'closed' = 'unused';
  private connection: Redis | Cluster | undefined;
  private watchdog: Timer | undefined;
  private hasAdvised = false;

  constructor(
    private readonly link: Link,
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly onMessage: (message: string) => void,
  ) {
    // Unlike keys, channels are common to all of a server's databases.
    this.channel = `${link.keyPrefix}wake:${databaseOf(link.client)}`;
    link.on('change', () => {
      this.stopWatching();
      // Whatever broke the link may have left this connection on a server that is no longer the one in use.
      if (link.isUp && this.connection) this.connect();
    });
  }

  get isListening(): boolean {
    return this.state === 'listening';
  }

  open(): void {
    if (this.state === 'unused') this.connect();
  }

  /** A message is being published. */
  expectMessage(): void {
    if (this.state !== 'connecting' && this.state !== 'listening') return;
    this.watchdog ??= this.clock.idly(this.link.config.timeout + SILENT_AFTER, () => {
      const { watchdog } = this;
      // If this process stalled, the message may be in the socket already. setImmediate lets it be read first.
      setImmediate(() => {
        if (this.watchdog !== watchdog) return;
        if (this.isListening)
          this.log.warn({}, "The connection for Redis's wake-up channel has gone silent, and is replaced");
        this.connect();
      });
    });
  }

  close(): void {
    this.disconnect();
    this.state = 'closed';
  }

  private stopWatching(): void {
    this.watchdog?.cancel();
    this.watchdog = undefined;
  }

  private disconnect(): void {
    this.stopWatching();
    this.connection?.disconnect();
    this.connection = undefined;
  }

  private connect(): void {
    this.disconnect();
    const connection = (this.connection = connect(this.link.config));
    const become = (state: typeof this.state): void => {
      if (connection !== this.connection) return;
      this.state = state;
      this.stopWatching();
    };
    const refused = (error: unknown): void => {
      if (!isCallError(error)) return;
      become('forbidden');
      const advice = `Add &${this.link.keyPrefix}wake:* to the user's ACL.`;
      if (!this.hasAdvised)
        this.log.warn(
          {},
          `Redis refuses the wake-up channels (${messageOf(error)}), so gateways must poll it. ${advice}`,
        );
      this.hasAdvised = true;
    };
    become('connecting');
    connection.on('error', () => {});
    connection.on('close', () => this.isListening && become('connecting'));
    connection.on('ready', () => void connection.subscribe(this.channel).then(() => become('listening'), refused));
    connection.on('message', (_channel: string, message: string) => {
      become('listening');
      this.onMessage(message);
    });
  }
}
