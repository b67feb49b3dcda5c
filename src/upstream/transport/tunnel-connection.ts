import type { IncomingMessage } from 'node:http';
import type { Outgoing } from './connection.js';
import { NodeConnection } from './node-connection.js';
import { TunnelEnd } from './tunnel-end.js';

/** An upgrade to a protocol other than WebSocket. Once the upstream has agreed, bytes pass both ways untouched. */
export class TunnelConnection extends NodeConnection {
  protected override connectionHeaders({ upgrade = '' }: Outgoing): string[] {
    return ['Connection', 'Upgrade', 'Upgrade', upgrade];
  }

  protected override switched({ rawHeaders, headers }: IncomingMessage, first: Buffer, { upgrade }: Outgoing): void {
    if (headers.upgrade?.toLowerCase() !== upgrade?.toLowerCase())
      return this.fail(new Error('the upstream switched to another protocol than it was asked for'));
    const end = this.newTunnelEnd();
    this.socket.on('error', (error) => this.fail(error)).unshift(first);
    this.join(end, rawHeaders);
    this.socket.pipe(end).pipe(this.socket);
  }

  protected newTunnelEnd(): TunnelEnd {
    return new TunnelEnd((isBlocked) => this.tell((receiver) => receiver.tunnelBlocked?.(isBlocked)));
  }

  protected join(end: TunnelEnd, headers: string[]): void {
    this.tell((receiver) => {
      const client = this.vet(headers) && receiver.upgraded?.(headers);
      if (client) end.join(client, () => this.end([]));
    });
  }
}
