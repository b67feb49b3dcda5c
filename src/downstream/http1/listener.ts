import { createServer, ServerResponse, type Server, type ServerOptions } from 'node:http';
import { createServer as createTlsServer, type Server as TlsServer } from 'node:https';
import { Server as NetServer, type Socket } from 'node:net';
import { guard } from '../../util/guard.js';
import { MINUTE, SECOND } from '../../util/units.js';
import type { Config, Listener as Settings } from '../../config/model.js';
import { IpAddress } from '../../http/address.js';
import { bind, handleOf, type Inherited, type SocketHandle } from '../bind.js';
import { Certificates } from '../certificates.js';
import { ProxiedConnection } from '../proxied-connection.js';
import { Http1Connection } from './client-connection.js';
import type { Connections } from '../connections.js';
import { MAX_HEADERS, type Opening } from './stream.js';
import { Incoming } from './incoming.js';
import { diagnose, type ParseError } from './parse-errors.js';
import { OPENINGS, Reparser } from './reparse.js';
import type { ServerEnvironment } from '../server-environment.js';

const NO_ROOM = 'there are too many open connections';

/** The same for a TCP socket and for the TLS socket on it. */
const endpointsOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

/** One listening address: turns Node's events into connections and streams, and refuses what never becomes a request. */
export class Listener {
  private readonly server: Server | TlsServer;
  readonly scheme: 'http' | 'https';
  private certificates: Certificates | undefined;
  private readonly reparser: Reparser;
  private readonly bySocket = new Map<object, Http1Connection>();
  private readonly handshaking = new Map<string, Http1Connection>();
  /** Connections whose input a Reparser has taken over, and those whose input has been refused. */
  private readonly reparsed = new WeakSet<Http1Connection>();
  private readonly broken = new WeakSet<Http1Connection>();

  constructor(
    private settings: Settings,
    clients: Config['clients'],
    private readonly environment: ServerEnvironment,
    private readonly connections: Connections,
  ) {
    const options: ServerOptions = {
      IncomingMessage: Incoming,
      maxHeaderSize: clients.max_header_size,
      headersTimeout: clients.header_timeout,
      connectionsCheckingInterval: Math.min(SECOND, Math.ceil(clients.header_timeout / 4)),
      // Node would refuse it by itself, unlogged.
      requireHostHeader: false,
      // Idle connections and stalled bodies have their own timers.
      requestTimeout: 0,
      keepAliveTimeout: 0,
      keepAlive: true,
      keepAliveInitialDelay: MINUTE,
    };
    this.scheme = settings.tls ? 'https' : 'http';
    this.certificates = settings.tls && new Certificates(settings.tls);
    this.server = this.certificates
      ? createTlsServer({
          ...options,
          ...this.certificates.fallback,
          handshakeTimeout: clients.header_timeout,
          SNICallback: (name, done) => done(null, this.certificates?.contextFor(name)),
        })
      : createServer(options);
    // Node drops the headers past this count. One more than are allowed shows that there were too many.
    this.server.maxHeadersCount = MAX_HEADERS + 1;
    this.reparser = new Reparser(options, MAX_HEADERS + 1);
    for (const [event, opening] of Object.entries(OPENINGS)) {
      this.server.on(event, (req: Incoming, res: ServerResponse) => this.receive(req, res, opening));
    }
    if (settings.proxy_protocol) this.expectProxyHeaders();
    else this.server.on('connection', (socket: Socket) => this.accept(socket));
    this.server
      .on('secureConnection', (socket: Socket) => this.secured(socket))
      .on('upgrade', (req: Incoming, socket: Socket, head: Buffer) => this.receiveUpgrade(req, socket, head))
      .on('connect', (req: Incoming, socket: Socket, head: Buffer) => this.receiveUpgrade(req, socket, head))
      .on('clientError', (error: ParseError, socket: Socket) => this.onClientError(error, socket));
  }

  get handle(): SocketHandle {
    return handleOf(this.server);
  }

  /** Resolves to the URL that it listens on. */
  async listen(inherited: Inherited | undefined): Promise<string> {
    const url = await bind(this.server, this.settings.address, this.scheme, inherited);
    this.server.on('error', (error) =>
      this.environment.log.error({ listener: url }, `cannot accept: ${error.message}`),
    );
    return url;
  }

  /** New connections get the new certificates. */
  configure(settings: Settings): void {
    this.settings = settings;
    this.certificates = settings.tls && new Certificates(settings.tls);
    if (this.certificates && 'setSecureContext' in this.server)
      this.server.setSecureContext(this.certificates.fallback);
  }

  /** It may change with a reload, for open connections too. */
  get name(): string | undefined {
    return this.settings.name;
  }

  /** Stops accepting. http.Server's own close would also destroy connections that still have a reply to flush. */
  close(): void {
    NetServer.prototype.close.call(this.server);
  }

  /** Holds back Node's own handling of each connection, be that TLS or HTTP, until its header has been read. */
  private expectProxyHeaders(): void {
    const { server, environment, connections } = this;
    const nodesOwn = server.listeners('connection');
    server.removeAllListeners('connection').on('connection', (socket: Socket) => {
      new ProxiedConnection(socket, environment, connections, (peer, headerBytes) => {
        for (const handle of nodesOwn) Reflect.apply(handle, server, [socket]);
        this.accept(socket, peer, headerBytes);
        if (!this.certificates) socket.resume();
      }).start();
    });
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
      this.bySocket.delete(connection.socket);
      connections.remove(connection);
      connection.closed();
    });
    if (endpoints) this.handshaking.set(endpoints, connection);
    else this.open(connection);
  }

  private secured(socket: Socket): void {
    const endpoints = endpointsOf(socket);
    const connection = this.handshaking.get(endpoints);
    if (!connection) return void socket.destroy();
    this.handshaking.delete(endpoints);
    connection.socket = socket;
    this.open(connection);
  }

  private open(connection: Http1Connection): void {
    if (this.connections.open.has(connection)) this.bySocket.set(connection.socket, connection);
    else connection.refuse('too_many_connections', NO_ROOM);
  }

  private receive(req: Incoming, res: ServerResponse, opening: Opening): void {
    const connection = this.bySocket.get(req.socket);
    if (connection && req.socket.writable) guard(connection, () => connection.receive(req, res, opening));
    // On a connection that is closing, further requests would only pile up.
    else if (res.socket) req.resume();
    else req.socket.destroy();
  }

  private receiveUpgrade(req: Incoming, socket: Socket, head: Buffer): void {
    socket.on('error', () => {});
    const connection = this.bySocket.get(socket);
    if (!connection || socket.destroyed) return;
    if (head.length > 0) socket.unshift(head);
    // An upgrade with a body has been under way since its head.
    if (connection.stream?.req === req) connection.detach();
    else guard(connection, () => this.receiveDetached(connection, req, 'upgrade'));
  }

  /** For a request that Node has made no response for. It is the last on its connection. */
  private receiveDetached(connection: Http1Connection, req: Incoming, opening: Opening): void {
    const { socket } = connection;
    const res = new ServerResponse(req);
    try {
      res.assignSocket(socket);
    } catch {
      return connection.drop('bad_request', 'an upgrade or CONNECT is pipelined behind another request');
    }
    res.shouldKeepAlive = false;
    res.on('finish', () => socket.destroySoon());
    connection.receive(req, res, opening);
    connection.detach();
  }

  private onClientError(error: ParseError, socket: Socket): void {
    const connection = this.bySocket.get(socket);
    if (connection) guard(connection, () => this.onParseError(error, connection));
    else this.onErrorBeforeOpening(error, socket);
  }

  private onParseError(error: ParseError, connection: Http1Connection): void {
    if (!this.reparsed.has(connection))
      return this.reparse(error, connection) ? undefined : this.onBadInput(error, connection);
    // The first parser goes on failing, but its timeout still covers the head.
    const isStale = error.code === 'ERR_HTTP_REQUEST_TIMEOUT' ? connection.stream : error.code?.startsWith('HPE_');
    if (!isStale) this.onBadInput(error, connection);
  }

  private onErrorBeforeOpening(error: ParseError, socket: Socket): void {
    const fault = diagnose(error);
    if (fault) this.handshaking.get(endpointsOf(socket))?.report(fault.code, fault.cause);
    // One that has been told that there is no room closes by itself.
    if (!socket.writableEnded) socket.destroy();
  }

  private reparse(error: ParseError, connection: Http1Connection): boolean {
    if (!connection.isBetweenRequests || this.broken.has(connection)) return false;
    const isStarted = this.reparser.start(error, connection.socket, {
      parsed: (req, opening) => guard(connection, () => this.receiveDetached(connection, req, opening)),
      pipelined: () => connection.report('bad_request', 'it is pipelined behind a request that closes the connection'),
      failed: (error) => guard(connection, () => this.onBadInput(error, connection)),
    });
    if (isStarted) this.reparsed.add(connection);
    return isStarted;
  }

  private onBadInput(error: ParseError, connection: Http1Connection): void {
    const { socket, stream } = connection;
    const fault = diagnose(error);
    const isFirst = !this.broken.has(connection);
    this.broken.add(connection);
    if (isFirst && error.code === 'HPE_INVALID_EOF_STATE' && connection.isBetweenRequests) {
      connection.drop('bad_request', 'the connection closed before its head was whole');
    }
    // A connection that never sent a byte is a browser's spare, or a load balancer's check.
    if (!fault || socket.bytesRead === connection.input.skipped) socket.destroy();
    else if (isFirst && stream) stream.broken(fault);
    else if (isFirst) connection.refuse(fault.code, fault.cause);
  }
}
