import { Server, type Socket } from 'node:net';
import { createServer, type Server as TlsServer, type TLSSocket, type TlsOptions } from 'node:tls';
import type { Config, Listener as Settings } from '../config/model.js';
import { IpAddress } from '../http/address.js';
import { bind, handleOf, type Inherited, type SocketHandle } from './bind.js';
import { Certificates } from './certificates.js';
import type { Connections, ListenerIdentity } from './connections.js';
import { Http1Connection } from './http1/client-connection.js';
import { Http1Server } from './http1/server.js';
import { Http2Connection } from './http2/connection.js';
import { ResetBudget } from './http2/resets.js';
import { PreambleReader, type Preamble } from './preamble.js';
import type { ServerEnvironment } from './server-environment.js';

const NO_ROOM = 'there are too many open connections';

/** The same for a TCP socket and for the TLS socket on it. */
const endpointsOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

/** One listening address. It takes each connection through its PROXY header and TLS, to the protocol that it speaks. */
export class Listener implements ListenerIdentity {
  readonly scheme: 'http' | 'https';
  private certificates: Certificates | undefined;
  private readonly http1: Http1Server;
  private readonly tlsOptions: TlsOptions | undefined;
  /** Node's own handling of a new connection, and of one that is through TLS. */
  private readonly passOn: Record<'accepted' | 'secured', (socket: Socket) => void>;
  /** A TLS server with no certificate of its own, made when `Certificates` needs one. */
  private bareServer: TlsServer | undefined;
  /** Made for the first HTTP/2 connection. */
  private resets: ResetBudget | undefined;
  /** Until its handshake is done, a connection counts as HTTP/1. */
  private readonly handshaking = new Map<string, Http1Connection>();

  constructor(
    private settings: Settings,
    clients: Config['clients'],
    private readonly environment: ServerEnvironment,
    private readonly connections: Connections,
  ) {
    const { tls, http2 } = settings;
    this.scheme = tls ? 'https' : 'http';
    this.certificates = tls && new Certificates(tls);
    this.tlsOptions = tls && {
      handshakeTimeout: clients.header_timeout,
      SNICallback: (name, done) => done(null, this.certificates?.contextFor(name)),
      ALPNProtocols: http2 ? ['h2', 'http/1.1'] : ['http/1.1'],
    };
    const secure = this.certificates && { ...this.tlsOptions, ...this.certificates.fallback };
    this.http1 = new Http1Server(clients, secure, (socket) => this.handshaking.get(endpointsOf(socket)));
    const { server } = this.http1;
    this.passOn = {
      accepted: intercept(server, 'connection', (socket) => this.arrived(socket)),
      secured: intercept(server, 'secureConnection', (socket) => this.secured(socket as TLSSocket)),
    };
  }

  /** It may change with a reload, for open connections too. */
  get name(): string | undefined {
    return this.settings.name;
  }

  get handle(): SocketHandle {
    return handleOf(this.http1.server);
  }

  /** Resolves to the URL that it listens on. */
  async listen(inherited: Inherited | undefined): Promise<string> {
    const { server } = this.http1;
    const url = await bind(server, this.settings.address, this.scheme, inherited);
    server.on('error', (error) => this.environment.log.error({ listener: url }, `cannot accept: ${error.message}`));
    return url;
  }

  /** New connections get the new certificates. */
  configure(settings: Settings): void {
    const { server } = this.http1;
    this.settings = settings;
    this.bareServer = undefined;
    this.certificates = settings.tls && new Certificates(settings.tls);
    if (this.certificates && 'setSecureContext' in server) server.setSecureContext(this.certificates.fallback);
  }

  /** Stops accepting. http.Server's own close would also destroy connections that still have a reply to flush. */
  close(): void {
    Server.prototype.close.call(this.http1.server);
  }

  private arrived(socket: Socket): void {
    const { proxy_protocol: proxyHeader, http2, tls } = this.settings;
    const expects = { proxyHeader, preface: http2 && !tls, hello: this.certificates?.areMixed ?? false };
    if (expects.proxyHeader || expects.preface || expects.hello)
      return new PreambleReader(socket, expects, this.environment, this.connections, (read) =>
        this.route(socket, read),
      ).start();
    this.passOn.accepted(socket);
    this.accept(socket);
  }

  private route(socket: Socket, { peer, headerBytes, isHttp2, namesServer }: Preamble): void {
    if (isHttp2) return this.openHttp2(socket, peer);
    if (namesServer && this.certificates?.areMixed)
      (this.bareServer ??= this.newBareServer()).emit('connection', socket);
    else this.passOn.accepted(socket);
    this.accept(socket, peer, headerBytes);
    if (!this.certificates) socket.resume();
  }

  private newBareServer(): TlsServer {
    const { server } = this.http1;
    const ticketKeys = 'getTicketKeys' in server ? server.getTicketKeys() : undefined;
    return createServer({ ...this.tlsOptions, ...this.settings.tls?.options, ticketKeys })
      .on('secureConnection', (socket) => this.secured(socket))
      .on('tlsClientError', (error, socket) => server.emit('clientError', error, socket));
  }

  private accept(socket: Socket, peer = IpAddress.parse(socket.remoteAddress ?? ''), headerBytes = 0): void {
    const { connections } = this;
    const connection = new Http1Connection(socket, peer ?? IpAddress.UNKNOWN, this, this.environment);
    if (!this.certificates) connection.input.skip(headerBytes);
    const isAdmitted = connections.admit(connection);
    if (!isAdmitted && connections.beingRefused >= connections.bounds.beingRefused) {
      return connection.drop('too_many_connections', NO_ROOM);
    }
    if (!isAdmitted) connections.beingRefused++;
    const endpoints = this.settings.tls && endpointsOf(socket);
    socket.on('close', () => {
      if (!isAdmitted) connections.beingRefused--;
      if (endpoints && this.handshaking.get(endpoints) === connection) this.handshaking.delete(endpoints);
      this.http1.forget(connection);
      connections.remove(connection);
      connection.closed();
    });
    if (endpoints) this.handshaking.set(endpoints, connection);
    else this.openHttp1(connection);
  }

  private secured(socket: TLSSocket): void {
    const endpoints = endpointsOf(socket);
    const connection = this.handshaking.get(endpoints);
    if (!connection) return void socket.destroy();
    this.handshaking.delete(endpoints);
    if (socket.alpnProtocol === 'h2') {
      this.connections.remove(connection);
      return this.openHttp2(socket, connection.peer);
    }
    this.passOn.secured(socket);
    connection.socket = socket;
    this.openHttp1(connection);
  }

  private openHttp1(connection: Http1Connection): void {
    if (this.connections.open.has(connection)) this.http1.open(connection);
    else connection.refuse('too_many_connections', NO_ROOM);
  }

  private openHttp2(socket: Socket, peer: IpAddress): void {
    const { environment, connections } = this;
    const resets = (this.resets ??= new ResetBudget());
    socket.on('error', () => {});
    if (resets.isSpent(peer.key(environment.config.ipv6_prefix), environment.clock.now())) {
      environment.refused({ ip: peer.text, code: 'too_many_resets', cause: 'its address has reset too many streams' });
      return void socket.destroy();
    }
    const connection = new Http2Connection(socket, peer, this, environment, resets);
    socket.on('close', () => (connections.remove(connection), connection.closed()));
    if (connections.admit(connection)) return;
    environment.refused({ ip: peer.text, code: 'too_many_connections', cause: NO_ROOM });
    connection.close();
  }
}

/** Gives `listener` an event in place of Node's own handling, and returns that handling for it to call, or not. */
function intercept(server: Server, event: string, listener: (socket: Socket) => void): (socket: Socket) => void {
  const nodesOwn = server.listeners(event);
  server.removeAllListeners(event).on(event, listener);
  return (socket) => nodesOwn.forEach((handle) => void Reflect.apply(handle, server, [socket]));
}
