import { once } from 'node:events';
import type { AddressInfo, ListenOptions, Server } from 'node:net';
import { codeOf, Failure, messageOf } from '../util/errors.js';
import { bracketed } from '../http/address.js';
import type { Address } from '../config/schema/server.js';

const BACKLOG = 4096;
const CAUSES: Record<string, string> = {
  EADDRINUSE: 'another program is using that port',
  EACCES: 'ports below 1024 need privileges',
  EADDRNOTAVAIL: 'this machine has no such address',
};

/** A socket that listens already, and can pass from one process to another. */
export interface OpenSocket {
  fd: number;
  port: number;
}

/** An inherited socket. It `mayBeClosed` if workers have had it, since it closes with the last of them. */
export type Inherited = OpenSocket & { mayBeClosed?: boolean };

/** Listens, and resolves to a URL that reaches the server from this machine. */
export async function bind(
  server: Server,
  { host, port }: Address,
  scheme: string,
  inherited?: Inherited,
): Promise<string> {
  const listen = (where: ListenOptions | { fd: number }): Promise<unknown> =>
    once(server.listen(where, BACKLOG), 'listening');
  try {
    if (!inherited) await listen({ host, port });
    else if (!inherited.mayBeClosed) await listen({ fd: inherited.fd });
    else await listen({ host, port: inherited.port }).catch(() => listen({ fd: inherited.fd }));
  } catch (error) {
    const cause = CAUSES[codeOf(error) ?? ''] ?? messageOf(error);
    throw new Failure(`cannot listen on ${host ? `${bracketed(host)}:` : 'port '}${port}: ${cause}`);
  }
  return `${scheme}://${bracketed(host ?? 'localhost')}:${(server.address() as AddressInfo).port}`;
}

/** Node's own object for a listening socket, which is the only way to its descriptor. */
export interface SocketHandle {
  fd: number;
  getsockname(address: Partial<AddressInfo>): void;
  close(): void;
}

export function handleOf(server: Server): SocketHandle {
  return (server as Server & { _handle: SocketHandle })._handle;
}

export function openSocketOf(handle: SocketHandle): OpenSocket {
  const address: Partial<AddressInfo> = {};
  handle.getsockname(address);
  return { fd: handle.fd, port: address.port ?? 0 };
}
