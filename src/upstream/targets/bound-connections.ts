import { isNamed, type RawHeaders } from '../../http/headers.js';
import type { Connection } from '../transport/connection.js';
import type { Pool } from './pool.js';
import type { Target } from './target.js';

/** Schemes that sign in the connection rather than the request (RFC 4559). */
const CONNECTION_SCHEME = /(?:^|,)[ \t]*(?:ntlm|negotiate|nego2|kerberos)(?![\w-])/i;

export function namesConnectionScheme(challengeOrCredentials: string): boolean {
  return CONNECTION_SCHEME.test(challengeOrCredentials);
}

export function signsInConnection(headers: RawHeaders): boolean {
  for (let i = 0; i < headers.length; i += 2) {
    const name = headers[i]!;
    const isCredential = isNamed(name, 'authorization') || isNamed(name, 'proxy-authorization');
    if (isCredential && namesConnectionScheme(headers[i + 1]!)) return true;
  }
  return false;
}

export interface Binding {
  target: Target;
  connection: Connection;
  /** The client's address. A proxy in front may send several clients' requests over one connection. */
  client: string;
}

/** The upstream connections that one client connection has signed in, or has begun to. They end with it. */
export class BoundConnections {
  private byPool: Map<Pool, Binding> | undefined;
  private isClosed = false;

  /** The connection that this client's next request to `pool` must use, if there is one. */
  take(pool: Pool, client: string): Binding | undefined {
    const binding = this.byPool?.get(pool);
    if (!binding) return undefined;
    this.byPool!.delete(pool);
    if (binding.client === client && binding.connection.isReusable && pool.targets.includes(binding.target))
      return binding;
    binding.connection.close();
    return undefined;
  }

  keep(pool: Pool, binding: Binding): void {
    if (this.isClosed) return binding.connection.close();
    this.byPool ??= new Map();
    this.byPool.get(pool)?.connection.close();
    this.byPool.set(pool, binding);
  }

  close(): void {
    this.isClosed = true;
    for (const { connection } of this.byPool?.values() ?? []) connection.close();
    this.byPool = undefined;
  }
}
