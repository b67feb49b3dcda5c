import { Agent, IncomingMessage, type ClientRequest } from 'node:http';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type * as HttpProxy from 'http-proxy-3';
import type { RawHeaders } from '../../http/headers.js';
import { MAX_REPLY_HEAD, type Outgoing } from './connection.js';
import { TunnelConnection } from './tunnel-connection.js';

let httpProxy: typeof HttpProxy | undefined;

/** Gives out a socket that is open already. */
class OpenSocketAgent extends Agent {
  constructor(private readonly socket: Socket) {
    super();
  }

  override createConnection(): Socket {
    return this.socket;
  }
}

/** A WebSocket, carried by http-proxy-3. A refused or failed handshake takes the same way back as any other reply. */
export class WebSocketConnection extends TunnelConnection {
  protected override start({ method, path, headers }: Outgoing): void {
    // Only gateways that carry WebSockets pay for loading it.
    httpProxy ??= createRequire(import.meta.url)('http-proxy-3') as typeof HttpProxy;
    const proxy = httpProxy.createProxyServer({
      target: 'http://upstream',
      agent: new OpenSocketAgent(this.socket),
      toProxy: true,
    });
    const end = this.newTunnelEnd();
    const handshake = Object.assign(new IncomingMessage(this.socket), { method, url: path });
    handshake.headers = { ...grouped(headers), connection: 'Upgrade', upgrade: 'websocket' };

    // Each failure is also heard on the request or the socket that had it.
    proxy.on('error', () => {});
    proxy.on('proxyReqWs', (outgoing: ClientRequest) => {
      // The library passes neither option on, and would drop a final "?".
      Object.assign(outgoing, { path, insecureHTTPParser: this.lenient, maxHeaderSize: MAX_REPLY_HEAD });
      this.follow(outgoing);
      outgoing.on('response', () => end.destroy());
      outgoing.on('upgrade', ({ rawHeaders }) => proxy.once('open', () => this.join(end, rawHeaders)));
    });
    proxy.ws(handshake, end, Buffer.alloc(0));
  }
}

/** By name as it is first spelt, since Node takes an object's names in any case to be one. */
function grouped(headers: RawHeaders): Record<string, string | string[]> {
  const groups = new Map<string, [name: string, values: string[]]>();
  for (let i = 0; i < headers.length; i += 2) {
    const [name = '', value = ''] = headers.slice(i, i + 2);
    const group = groups.get(name.toLowerCase()) ?? [name, []];
    groups.set(name.toLowerCase(), group);
    group[1].push(value);
  }
  return Object.fromEntries(
    Array.from(groups.values(), ([name, values]) => [name, values.length > 1 ? values : values.join()]),
  );
}
