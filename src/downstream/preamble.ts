import type { Socket } from 'node:net';
import { IpAddress } from '../http/address.js';
import { helloLength, namesServer } from '../http/client-hello.js';
import type { ProblemCode } from '../http/problems.js';
import { parseProxyHeader } from '../http/proxy-protocol.js';
import type { Timer } from '../util/time/clock.js';
import type { ClientConnection, Connections } from './connections.js';
import type { ServerEnvironment } from './server-environment.js';

/** Enough of HTTP/2's preface to tell it from any HTTP/1 request (RFC 9113, section 3.4). */
const PREFACE = Buffer.from('PRI * HTTP/2.0');

/** What the first bytes of a connection have said. The socket is paused, and has all but a PROXY header still to give. */
export interface Preamble {
  peer: IpAddress;
  /** What a PROXY header has taken of its input. */
  headerBytes: number;
  isHttp2: boolean;
  namesServer: boolean;
}

/**
 * A connection whose first bytes must be seen before any server can have it: for a PROXY header, and then for HTTP/2's
 * preface or TLS's first message. Meanwhile it counts against the bounds on connections.
 */
export class PreambleReader implements ClientConnection {
  readonly peer: IpAddress;
  readonly address: string;
  readonly activity = 'idle';
  private received = Buffer.alloc(0);
  private needs = 1;
  private timer: Timer | undefined;

  constructor(
    private readonly socket: Socket,
    private readonly expects: { proxyHeader: boolean; preface: boolean; hello: boolean },
    private readonly environment: ServerEnvironment,
    private readonly connections: Connections,
    private readonly done: (preamble: Preamble) => void,
  ) {
    this.peer = IpAddress.parse(socket.remoteAddress ?? '') ?? IpAddress.UNKNOWN;
    this.address = this.peer.key(environment.config.ipv6_prefix);
  }

  get bytesRead(): number {
    return this.received.length;
  }

  start(): void {
    const { socket, environment } = this;
    // This listener stays, so that the socket never lacks one.
    socket.on('error', () => {});
    if (!this.connections.admit(this)) return this.drop('too_many_connections', 'there are too many open connections');
    const { header_timeout } = environment.config.clients;
    this.timer = environment.clock.after(header_timeout, () => this.cutShort('request_timeout'));
    socket.on('data', this.onData).on('end', this.onEnd).on('close', this.leave);
  }

  weighUnparsedInput(): void {}

  windDown(): void {}

  evict(): void {
    this.close();
  }

  closeSoon(): void {
    this.close();
  }

  close(): void {
    this.socket.destroy();
  }

  private readonly onData = (chunk: Buffer): void => {
    const { socket, peer, expects } = this;
    const received = (this.received = Buffer.concat([this.received, chunk]));
    if (received.length < this.needs) return;
    const header = expects.proxyHeader ? parseProxyHeader(received) : undefined;
    if (header?.outcome === 'partial') return void (this.needs = header.needs);
    if (header?.outcome === 'invalid') return this.drop('bad_request', header.cause);
    const { length: headerBytes = 0, source } = header ?? {};
    const rest = received.subarray(headerBytes);
    const isHttp2 = expects.preface && rest.subarray(0, PREFACE.length).equals(PREFACE.subarray(0, rest.length));
    if ((isHttp2 && rest.length < PREFACE.length) || (expects.hello && rest.length < helloLength(rest))) return;
    this.leave();
    socket.pause().unshift(rest);
    const client = source && this.environment.trusts(peer) ? source : peer;
    this.done({ peer: client, headerBytes, isHttp2, namesServer: expects.hello && namesServer(rest) });
  };

  private readonly onEnd = (): void => this.cutShort('bad_request');

  private readonly leave = (): void => {
    this.timer?.cancel();
    this.socket.off('data', this.onData).off('end', this.onEnd).off('close', this.leave);
    this.connections.remove(this);
  };

  /** A connection that sent nothing, or only its header, is a load balancer's check. */
  private cutShort(code: ProblemCode): void {
    if (this.received.length < this.needs && this.bytesRead > 0) this.drop(code, 'its PROXY header was never whole');
    else this.close();
  }

  /** It may speak TLS, or no HTTP at all, so it gets no answer. */
  private drop(code: ProblemCode, cause: string): void {
    this.environment.refused({ ip: this.peer.text, code, cause });
    this.close();
  }
}
