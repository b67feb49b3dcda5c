/** Transports for a target that has a host name, but not exactly one address. */
import type { Clock } from '../../util/time/clock.js';
import { formatDuration } from '../../util/units.js';
import type { Name } from '../targets/names.js';
import type { Connection } from './connection.js';
import { ConnectTimeout } from './dialer.js';
import type { Purpose, Transport } from './transport.js';

/** RFC 8305, section 5. */
const HEAD_START = 250;

type Done = (result: Connection | Error) => void;

/** The name has addresses now, and each is a target of its own. The request should choose again. */
export class NameResolved extends Error {}

/** Stands in until a name's first answer, and so never connects. */
export class UnresolvedTransport implements Transport {
  constructor(
    private readonly name: Name,
    private readonly clock: Clock,
  ) {}

  open(_purpose: Purpose, timeout: number, done: Done): () => void {
    const cancel = (): void => (stopWaiting(), timer.cancel());
    const end = (error: Error): void => (cancel(), done(error));
    const stopWaiting = this.name.await((error) => end(error ?? new NameResolved('its name has been looked up')));
    const timer = this.clock.after(timeout, () =>
      end(new ConnectTimeout(`no address for its name within ${formatDuration(timeout)}`)),
    );
    return cancel;
  }
}

/** One server by IPv4 and IPv6. The way that last worked has a head start, and goes on while the other is tried too. */
export class DualStackTransport implements Transport {
  constructor(
    private ways: [Transport, Transport],
    private readonly clock: Clock,
  ) {}

  spare(): Connection | undefined {
    return this.ways[0].spare?.();
  }

  close(): void {
    for (const way of this.ways) way.close?.();
  }

  open(purpose: Purpose, timeout: number, done: Done): () => void {
    const [usual, other] = this.ways;
    const startedAt = this.clock.now();
    const cancels: (() => void)[] = [];
    const errors: Error[] = [];
    const cancel = (): void => (timer.cancel(), cancels.forEach((each) => each()));
    const start = (way: Transport): void => {
      const settle: Done = (result) => {
        if (result instanceof Error && errors.push(result) < 2) return startOther();
        cancel();
        if (!(result instanceof Error) && way === other) this.ways = [other, usual];
        done(result);
      };
      cancels.push(way.open(purpose, Math.max(1, Math.round(startedAt + timeout - this.clock.now())), settle));
    };
    const startOther = (): void => void (cancels.length === 1 && start(other));
    const timer = this.clock.after(HEAD_START, startOther);
    start(usual);
    return cancel;
  }
}
