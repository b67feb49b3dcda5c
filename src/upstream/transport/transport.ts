import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/upstreams.js';
import type { Clock } from '../../util/time/clock.js';
import type { Connection } from './connection.js';
import { Dialer } from './dialer.js';
import { DirectReader } from './direct-reader.js';
import { NodeConnection } from './node-connection.js';
import { UndiciConnection } from './undici-connection.js';
import { WebSocketConnection } from './websocket-connection.js';

export type Purpose = 'request' | 'websocket';

/** Opens connections to one target, and hides which protocol and which client they use. */
export interface Transport {
  /** Calls back once, and never at once. The result gives up, and then nothing is called. */
  open(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void;
}

export class Http1Transport implements Transport {
  private readonly dialer: Dialer;
  private readonly lenient: boolean;

  constructor(
    address: TargetAddress,
    { tls, lenient }: Upstream,
    private readonly clock: Clock,
  ) {
    this.dialer = new Dialer(address, tls, clock);
    this.lenient = lenient;
  }

  open(purpose: Purpose, timeout: number, done: (result: Connection | Error) => void): () => void {
    const { lenient, clock } = this;
    const reader = purpose === 'request' && !lenient ? new DirectReader() : undefined;
    return this.dialer.dial(timeout, reader, (socket) => {
      if (socket instanceof Error) done(socket);
      else if (reader) done(new UndiciConnection(socket, reader, clock));
      else done(new (purpose === 'websocket' ? WebSocketConnection : NodeConnection)(socket, lenient, clock));
    });
  }
}
