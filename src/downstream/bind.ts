import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { codeOf, Failure, messageOf } from '../util/errors.js';
import { bracketed } from '../http/address.js';
import type { Address } from '../config/schema/server.js';

const CAUSES: Record<string, string> = {
  EADDRINUSE: 'another program is using that port',
  EACCES: 'ports below 1024 need privileges',
  EADDRNOTAVAIL: 'this machine has no such address',
};

/** Listens, and resolves to a URL that reaches the server from this machine. */
export async function bind(server: Server, { host, port }: Address, scheme: string): Promise<string> {
  try {
    await once(server.listen({ host, port, backlog: 4096 }), 'listening');
  } catch (error) {
    const cause = CAUSES[codeOf(error) ?? ''] ?? messageOf(error);
    throw new Failure(`cannot listen on ${host ? `${bracketed(host)}:` : 'port '}${port}: ${cause}`);
  }
  return `${scheme}://${bracketed(host ?? 'localhost')}:${(server.address() as AddressInfo).port}`;
}
