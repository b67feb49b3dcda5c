import { createServer, IncomingMessage, type Server } from 'node:http';
import { Server as NetServer, type AddressInfo, type Socket } from 'node:net';
import type { Address } from '../../config/schema/server.js';
import { SECOND } from '../../util/units.js';
import { bind, handleOf, type Inherited, type SocketHandle } from '../bind.js';

export interface PlainRequest {
  method: string;
  url: string;
  /** By name in lower case. */
  headers: Record<string, string | undefined>;
}

export interface PlainReply {
  status: number;
  headers: Record<string, string>;
  body: string;
}

/** Makes Node stop parsing what it has read from a connection that has been dropped. See Incoming. */
class Droppable extends IncomingMessage {
  get upgrade(): boolean {
    return this.socket.destroyed;
  }

  set upgrade(_offered: boolean) {}
}

/** A small server for Weir's own pages, whose requests have no body that matters. */
export class PlainServer {
  isOnLoopback = false;
  private readonly server: Server;

  constructor(serve: (request: PlainRequest) => Promise<PlainReply>, maxConnections = Infinity) {
    const options = { IncomingMessage: Droppable, headersTimeout: 10 * SECOND, requestTimeout: 10 * SECOND };
    this.server = createServer(options, (req, res) => {
      // Each pipelined request would be worked on at once, however many there are.
      if (!res.socket) return void req.socket.destroy();
      const headers = Object.fromEntries(Object.entries(req.headers).map(([name, value]) => [name, value?.toString()]));
      // A successor has the port now, and the next request belongs to it.
      if (!this.server.listening) res.shouldKeepAlive = false;
      serve({ method: req.method ?? '', url: req.url ?? '', headers })
        .then(({ status, headers, body }) => res.writeHead(status, headers).end(body))
        .catch(() => res.destroy());
    });
    this.server.on('listening', () => {
      this.isOnLoopback = /^(127\.|::1$)/.test((this.server.address() as AddressInfo).address);
    });
    // The oldest connection makes room, so that nobody can keep the health checks out by holding them all.
    const sockets = new Set<Socket>();
    this.server.on('connection', (socket: Socket) => {
      sockets.add(socket.on('close', () => sockets.delete(socket)));
      const [oldest] = sockets;
      if (sockets.size > maxConnections && oldest && sockets.delete(oldest)) oldest.destroy();
    });
  }

  get handle(): SocketHandle {
    return handleOf(this.server);
  }

  /** Resolves to the URL that it listens on. */
  listen(address: Address, inherited?: Inherited): Promise<string> {
    return bind(this.server, address, 'http', inherited);
  }

  /** Stops accepting. Resolves once its connections have closed, or have had time for their requests. */
  close(): Promise<void> {
    return new Promise((resolve) => {
      NetServer.prototype.close.call(this.server, () => resolve());
      setTimeout(resolve, 2 * SECOND).unref();
    });
  }
}
