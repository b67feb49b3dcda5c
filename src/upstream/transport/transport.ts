import type { Socket } from 'node:net';
import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/targets.js';
import { messageOf } from '../../util/errors.js';
import type { Clock } from '../../util/time/clock.js';
import type { Connection } from './connection.js';
import { Dialer } from './dialer.js';
import { DirectReader } from './direct-reader.js';
import { NodeConnection } from './node-connection.js';
import { TunnelConnection } from './tunnel-connection.js';
import { UndiciConnection } from './undici-connection.js';
import { WebSocketConnection } from './websocket-connection.js';

/** `sign-in`: a request that may sign in its connection, and so cannot share one. */
export type Purpose = 'request' | 'sign-in' | 'websocket' | 'tunnel';

const ON_NODE_CLIENT = {
  request: NodeConnection,
  'sign-in': NodeConnection,
  websocket: WebSocketConnection,
  tunnel: TunnelConnection,
};

/** Opens connections to one target, and hides which protocol and which client they use. */
export interface Transport {
  /** Calls `done` once, asynchronously. Returns a function that cancels, after which `done` is not called. */
  open(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void;
  /** A way for a request that needs no opening, if it keeps any. */
  spare?(): Connection | undefined;
  /** Closes what it keeps, as soon as that is not in use. */
  close?(): void;
}

export class Http1Transport implements Transport {
  private readonly dialer: Dialer;
  private readonly lenient: boolean;

  /** @param address to connect to, in place of the target's host name */
  constructor(
    target: TargetAddress,
    address: string | undefined,
    { tls, lenient }: Upstream,
    private readonly clock: Clock,
  ) {
    this.dialer = new Dialer(target, address, tls, clock);
    this.lenient = lenient;
  }

  open(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void {
    const { lenient, clock } = this;
    const reader = (purpose === 'request' || purpose === 'sign-in') && !lenient ? new DirectReader() : undefined;
    const connectionOn = (socket: Socket): Connection | Error => {
      try {
        if (reader) return new UndiciConnection(socket, reader, clock);
        return new ON_NODE_CLIENT[purpose](socket, lenient, clock);
      } catch (error) {
        socket.destroy();
        return new Error(messageOf(error));
      }
    };
    return this.dialer.dial(timeout, reader, (result) => done(result instanceof Error ? result : connectionOn(result)));
  }
}
