import type { Socket } from 'node:net';
import { IpAddress } from '../http/address.js';
import type { ProblemCode } from '../http/problems.js';
import { parseProxyHeader } from '../http/proxy-protocol.js';
import type { Timer } from '../util/time/clock.js';
import type { ClientConnection, Connections } from './connections.js';
import type { ServerEnvironment } from './server-environment.js';

/** @param headerBytes what the header has taken of the socket's input */
type Opened = (peer: IpAddress, headerBytes: number) => void;

/** A connection whose PROXY header is still to come. Until it has, it counts against the bounds as the balancer's own. */
export class ProxiedConnection implements ClientConnection {
  readonly peer: IpAddress;
  readonly address: string;
  readonly activity = 'idle';
  private received = Buffer.alloc(0);
  private needs = 1;
  private timer: Timer | undefined;

  constructor(
    private readonly socket: Socket,
    private readonly environment: ServerEnvironment,
    private readonly connections: Connections,
    private readonly opened: Opened,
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
    this.timer = environment.clock.after(environment.config.clients.header_timeout, () =>
      this.cutShort('request_timeout'),
    );
    socket.on('data', this.onData).on('end', this.onEnd).on('close', this.leave);
  }

  weighUnparsedInput(): void {}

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
    const { socket, peer } = this;
    this.received = Buffer.concat([this.received, chunk]);
    if (this.received.length < this.needs) return;
    const header = parseProxyHeader(this.received);
    if (header.outcome === 'partial') return void (this.needs = header.needs);
    if (header.outcome === 'invalid') return this.drop('bad_request', header.cause);
    this.leave();
    socket.pause().unshift(this.received.subarray(header.length));
    this.opened(header.source && this.environment.trusts(peer) ? header.source : peer, header.length);
  };

  private readonly onEnd = (): void => this.cutShort('bad_request');

  private readonly leave = (): void => {
    this.timer?.cancel();
    this.socket.off('data', this.onData).off('end', this.onEnd).off('close', this.leave);
    this.connections.remove(this);
  };

  /** A connection that never sent a byte is a load balancer's check. */
  private cutShort(code: ProblemCode): void {
    if (this.received.length > 0) this.drop(code, 'its PROXY header was never whole');
    else this.close();
  }

  /** It may speak TLS, or no HTTP at all, so it gets no answer. */
  private drop(code: ProblemCode, cause: string): void {
    this.environment.refused({ ip: this.peer.text, code, cause });
    this.close();
  }
}
