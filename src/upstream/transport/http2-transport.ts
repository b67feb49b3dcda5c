import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/targets.js';
import type { Clock } from '../../util/time/clock.js';
import { formatDuration } from '../../util/units.js';
import type { Connection } from './connection.js';
import { ConnectTimeout, Dialer } from './dialer.js';
import { Http2Connection } from './http2-connection.js';
import { Http2Session } from './http2-session.js';
import { Http1Transport, type Purpose, type Transport } from './transport.js';

type Done = (result: Connection | Error) => void;

/** Gives each request a stream on one of a target's HTTP/2 sessions, and opens another session when they are full. */
export class Http2Transport implements Transport {
  private readonly dialer: Dialer;
  /** For what needs a connection of its own. */
  private readonly http1: Http1Transport;
  private sessions: Http2Session[] = [];
  private readonly waiters = new Set<{ done: Done; timeout: number }>();
  private isDialing = false;
  private isClosed = false;

  constructor(
    private readonly target: TargetAddress,
    address: string | undefined,
    upstream: Upstream,
    private readonly clock: Clock,
  ) {
    this.dialer = new Dialer(target, address, upstream.tls, clock, ['h2', 'http/1.1']);
    this.http1 = new Http1Transport(target, address, upstream, clock);
  }

  spare(): Connection | undefined {
    const session = this.sessions.find(({ hasRoom }) => hasRoom);
    return session && new Http2Connection(session, this.target.secure ? 'https' : 'http', this.clock);
  }

  open(purpose: Purpose, timeout: number, done: Done): () => void {
    if (purpose !== 'request') return this.http1.open(purpose, timeout, done);
    const cancel = (): void => (timer.cancel(), void this.waiters.delete(waiter));
    const waiter = { timeout, done: (result: Connection | Error) => (cancel(), done(result)) };
    const timer = this.clock.after(timeout, () => waiter.done(noConnectionWithin(timeout)));
    this.waiters.add(waiter);
    queueMicrotask(() => this.serveWaiters());
    return cancel;
  }

  close(): void {
    this.isClosed = true;
    for (const session of this.sessions) session.retire();
  }

  private serveWaiters(): void {
    this.sessions = this.sessions.filter(({ isOver }) => !isOver);
    for (const { done, timeout } of this.waiters) {
      const connection = this.spare();
      if (!connection) return this.dial(timeout);
      done(connection);
    }
    if (this.isClosed) this.close();
  }

  private dial(timeout: number): void {
    if (this.isDialing) return;
    this.isDialing = true;
    const dueAt = this.clock.now() + timeout;
    this.dialer.dial(timeout, undefined, (result) => {
      if (result instanceof Error) this.dialed(result);
      else this.shakeHands(result, dueAt, timeout);
    });
  }

  private shakeHands(socket: Socket, dueAt: number, timeout: number): void {
    if (this.target.secure && (socket as TLSSocket).alpnProtocol !== 'h2') {
      socket.destroy();
      return this.dialed(new Error('it does not offer HTTP/2; turn http2 off for this upstream'));
    }
    let isSettled = false;
    const timer = this.clock.after(dueAt - this.clock.now(), () => session.destroy(noConnectionWithin(timeout)));
    const session = new Http2Session(socket, this.clock, () => {
      if (isSettled) return;
      isSettled = true;
      timer.cancel();
      const { error, isOver } = session;
      if (error instanceof ConnectTimeout) this.dialed(error);
      else this.dialed(isOver ? new Error(`it does not answer in HTTP/2: ${error?.message ?? 'it closed'}`) : session);
    });
  }

  private dialed(result: Http2Session | Error): void {
    this.isDialing = false;
    if (result instanceof Error) return [...this.waiters].forEach(({ done }) => done(result));
    this.sessions.push(result);
    this.serveWaiters();
  }
}

function noConnectionWithin(timeout: number): ConnectTimeout {
  return new ConnectTimeout(`no connection within ${formatDuration(timeout)}`);
}
