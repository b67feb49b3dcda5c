import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls, createSecureContext, type ConnectionOptions } from 'node:tls';
import type { Clock } from '../../util/time/clock.js';
import { codeOf } from '../../util/errors.js';
import { formatDuration, MINUTE } from '../../util/units.js';
import type { Upstream } from '../../config/model.js';
import type { TargetAddress } from '../../config/schema/targets.js';
import type { DirectReader } from './direct-reader.js';

export class ConnectTimeout extends Error {}

/** Whether a connect failed for want of this machine's descriptors or memory, which says nothing of the target. */
export function isOwnShortage(error: Error): boolean {
  return ['EMFILE', 'ENFILE', 'ENOBUFS', 'ENOMEM', 'EBUSY'].includes(codeOf(error) ?? '');
}

/** Opens sockets to one target. */
export class Dialer {
  private tls: ConnectionOptions | undefined;

  constructor(
    private readonly target: TargetAddress,
    private readonly address: string | undefined,
    private readonly tlsSettings: Upstream['tls'],
    private readonly clock: Clock,
    private readonly protocols = ['http/1.1'],
  ) {}

  /** Calls `done` once, asynchronously. Returns a function that cancels, after which `done` is not called. */
  dial(timeout: number, reader: DirectReader | undefined, done: (result: Socket | Error) => void): () => void {
    const { target, address } = this;
    const options = { ...target.socket, ...(address && { host: address }), onread: reader?.onread };
    const socket = target.secure ? this.openTls(options) : connect(options);
    reader?.attach(socket);
    const timer = this.clock.after(timeout, () => {
      socket.destroy(new ConnectTimeout(`no connection within ${formatDuration(timeout)}`));
    });
    let isSettled = false;
    const settle = (result: Socket | Error): void => {
      if (isSettled) return;
      isSettled = true;
      timer.cancel();
      done(result);
    };
    // This listener stays, so that a socket never lacks one.
    socket.on('error', settle);
    socket.once(target.secure ? 'secureConnect' : 'connect', () => {
      settle(socket.setNoDelay(true).setKeepAlive(true, MINUTE));
    });
    return () => {
      if (!isSettled) socket.destroy();
      isSettled = true;
      timer.cancel();
    };
  }

  private openTls(options: ConnectionOptions): Socket {
    const { socket: where } = this.target;
    const name = this.tlsSettings?.servername ?? ('host' in where ? where.host : '');
    const tls = (this.tls ??= {
      secureContext: createSecureContext(this.tlsSettings),
      // RFC 6066 allows no address here; Node then verifies the certificate against `host`.
      servername: isIP(name) ? undefined : name,
      ALPNProtocols: this.protocols,
      rejectUnauthorized: true,
    });
    return connectTls({ ...options, ...tls })
      .on('session', (session: Buffer) => (tls.session = session))
      .on('error', () => (tls.session = undefined));
  }
}
