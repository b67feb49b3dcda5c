import { createServer, ServerResponse, type Server, type ServerOptions } from 'node:http';
import { createServer as createTlsServer, type Server as TlsServer } from 'node:https';
import type { Socket } from 'node:net';
import type { TlsOptions } from 'node:tls';
import { guard } from '../../util/guard.js';
import { MINUTE, SECOND } from '../../util/units.js';
import type { Config } from '../../config/model.js';
import { MAX_HEADERS } from '../downstream.js';
import type { Http1Connection } from './client-connection.js';
import type { Opening } from './stream.js';
import { Incoming } from './incoming.js';
import { diagnose, type ParseError } from './parse-errors.js';
import { OPENINGS, Reparser } from './reparse.js';

/** Node's HTTP/1 server: turns its events into streams, and refuses what never becomes a request. */
export class Http1Server {
  readonly server: Server | TlsServer;
  private readonly reparser: Reparser;
  private readonly bySocket = new Map<object, Http1Connection>();
  /** Connections whose input a Reparser has taken over, and those whose input has been refused. */
  private readonly reparsed = new WeakSet<Http1Connection>();
  private readonly broken = new WeakSet<Http1Connection>();

  /** @param handshakingOn finds a connection whose TLS handshake is not done */
  constructor(
    clients: Config['clients'],
    tls: TlsOptions | undefined,
    private readonly handshakingOn: (socket: Socket) => Http1Connection | undefined,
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
    this.server = tls ? createTlsServer({ ...options, ...tls }) : createServer(options);
    // Node drops the headers past this count. One more than are allowed shows that there were too many.
    this.server.maxHeadersCount = MAX_HEADERS + 1;
    this.reparser = new Reparser(options, MAX_HEADERS + 1);
    for (const [event, opening] of Object.entries(OPENINGS)) {
      this.server.on(event, (req: Incoming, res: ServerResponse) => this.receive(req, res, opening));
    }
    this.server
      .on('upgrade', (req: Incoming, socket: Socket, head: Buffer) => this.receiveUpgrade(req, socket, head))
      .on('connect', (req: Incoming, socket: Socket, head: Buffer) => this.receiveUpgrade(req, socket, head))
      .on('clientError', (error: ParseError, socket: Socket) => this.onClientError(error, socket));
  }

  /** From now on, its requests are served. */
  open(connection: Http1Connection): void {
    this.bySocket.set(connection.socket, connection);
  }

  forget(connection: Http1Connection): void {
    this.bySocket.delete(connection.socket);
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
    if (fault) this.handshakingOn(socket)?.report(fault.code, fault.cause);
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
