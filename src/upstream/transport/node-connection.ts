import { EventEmitter } from 'node:events';
import type { Agent, ClientRequest, IncomingMessage, ServerResponse } from 'node:http';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { Readable, type Duplex } from 'node:stream';
import type * as HttpProxy from 'http-proxy-3';
import type { Clock } from '../../util/time/clock.js';
import { firstHeader } from '../../http/headers.js';
import { Connection, MAX_REPLY_HEAD, type Outgoing } from './connection.js';

let proxy: HttpProxy.ProxyServer | undefined;

/** http-proxy-3 is loaded by the first request that needs it. */
function sharedProxy(): HttpProxy.ProxyServer {
  if (proxy) return proxy;
  const { createProxyServer } = createRequire(import.meta.url)('http-proxy-3') as typeof HttpProxy;
  proxy = createProxyServer({ target: 'http://upstream', toProxy: true, selfHandleResponse: true });
  // Each failure is also heard on the request or socket that had it.
  return proxy.on('error', () => {});
}

/**
 * The tolerant way, for WebSocket tunnels and `lenient` upstreams: http-proxy-3, on Node's own client.
 * It serves one exchange, since a server that bends HTTP cannot be trusted to mark where a reply ends.
 */
export class ProxyConnection extends Connection {
  private reply: IncomingMessage | undefined;

  constructor(
    socket: Socket,
    private readonly lenient: boolean,
    clock: Clock,
  ) {
    super(socket, clock);
  }

  override get isReusable(): boolean {
    return false;
  }

  resume(): void {
    this.reply?.resume();
  }

  protected write(outgoing: Outgoing): void {
    const { method, body, tunnel } = outgoing;
    if (!this.socket.writable) return this.fail(new Error('the connection closed before the request was sent'));
    let request!: ClientRequest;
    // An agent is the only hook that comes before Node fixes the request's head and picks its parser.
    const agent = { addRequest: (created: ClientRequest) => this.adopt((request = created), outgoing) };
    const options = { agent: agent as unknown as Agent };
    const source = body instanceof Readable ? body : Readable.from(body ? [body] : []);
    const standIn = Object.assign(source, { method, url: '/', socket: this.socket });
    const incoming = Object.assign(standIn, { headers: tunnel ? { upgrade: 'websocket' } : {} }) as IncomingMessage;

    this.receiver?.sending();
    if (tunnel) sharedProxy().ws(incoming, tunnel, Buffer.alloc(0), options);
    else sharedProxy().web(incoming, new EventEmitter() as ServerResponse, options);
    if (body) source.on('data', () => this.receiver?.progressed());

    // A refused or failed handshake takes the same way back as any other reply, so the library's handling goes.
    request.removeAllListeners('response').on('response', (reply) => this.receive(reply));
    request.removeAllListeners('error').on('error', (error) => this.failUnlessComplete(error));
    request.prependListener('upgrade', (reply) => this.upgrade(reply, tunnel));
  }

  private adopt(request: ClientRequest, { path, headers, body, tunnel }: Outgoing): void {
    for (const name of request.getHeaderNames()) request.removeHeader(name);
    for (let i = 0; i < headers.length; i += 2) request.appendHeader(headers[i]!, headers[i + 1]!);
    if (body && firstHeader(headers, 'content-length') === undefined) request.setHeader('Transfer-Encoding', 'chunked');
    if (tunnel) request.setHeader('Upgrade', 'websocket');
    request.setHeader('Connection', tunnel ? 'Upgrade' : 'close');
    Object.assign(request, { path, insecureHTTPParser: this.lenient, maxHeaderSize: MAX_REPLY_HEAD });
    request.maxHeadersCount = 0;
    request.onSocket(this.socket);
  }

  private receive(reply: IncomingMessage): void {
    if (reply.statusCode === 101) return this.fail(new Error('the upstream sent a 101 that upgrades nothing'));
    this.reply = reply;
    this.receiver?.head(reply.statusCode!, reply.statusMessage!, reply.rawHeaders);
    reply.on('data', (chunk: Buffer) => this.receiver?.data(chunk) === false && reply.pause());
    reply.on('end', () => this.end(reply.rawTrailers));
    reply.on('error', (error) => this.fail(error));
  }

  /** Rubbish after a whole reply is no reason to lose the reply. */
  private failUnlessComplete(error: Error): void {
    if (!this.reply?.complete) this.fail(error);
  }

  /** Runs before the library writes the 101 from `reply.headers` and joins the two sockets. */
  private upgrade(reply: IncomingMessage, tunnel: Duplex | undefined): void {
    if (!tunnel) return this.fail(new Error('the upstream switched protocols unasked'));
    const headers = reply.rawHeaders;
    this.receiver?.head(101, '', headers);
    const grouped: Record<string, string[]> = { Connection: ['Upgrade'], Upgrade: ['websocket'] };
    Object.setPrototypeOf(grouped, null);
    for (let i = 0; i < headers.length; i += 2) (grouped[headers[i]!] ??= []).push(headers[i + 1]!);
    reply.headers = grouped;
    tunnel.setDefaultEncoding('latin1');
    this.socket.once('close', () => this.end([]));
  }
}
