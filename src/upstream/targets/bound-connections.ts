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
    const name = headers[i] ?? '';
    const isCredential = isNamed(name, 'authorization') || isNamed(name, 'proxy-authorization');
    if (isCredential && namesConnectionScheme(headers[i + 1] ?? '')) return true;
  }
  return false;
}

export interface Binding {
  target: Target;
  connection: Connection;
  /** The client's address. A proxy in front may send several clients' requests over one connection. */
  client: string;
}

/** A client's connection. */
export interface ClientSession {
  readonly isClosed: boolean;
}

/** The upstream connections that clients' connections have signed in, or have begun to. Each ends with its client's. */
export class BoundConnections {
  /** The least recently used comes first. */
  private readonly bySession = new Map<ClientSession, Map<Pool, Binding>>();
  private size = 0;

  /** @param capacity past this many, the least recently used are closed, and their clients sign in again */
  constructor(private readonly capacity: number) {}

  /** The connection that this client's next request to `pool` must use, if there is one. */
  take(session: ClientSession, pool: Pool, client: string): Binding | undefined {
    const binding = this.size > 0 ? this.remove(session, pool) : undefined;
    if (!binding || (binding.client === client && binding.connection.isReusable && !binding.target.isLost)) {
      return binding;
    }
    binding.connection.close();
    return undefined;
  }

  keep(session: ClientSession, pool: Pool, binding: Binding): void {
    if (session.isClosed) return binding.connection.close();
    this.remove(session, pool)?.connection.close();
    const byPool = this.bySession.get(session) ?? new Map<Pool, Binding>();
    this.bySession.delete(session);
    this.bySession.set(session, byPool.set(pool, binding));
    const [oldest] = this.bySession.keys();
    if (++this.size > this.capacity && oldest) this.close(oldest);
  }

  close(session: ClientSession): void {
    for (const pool of this.bySession.get(session)?.keys() ?? []) this.remove(session, pool)?.connection.close();
  }

  private remove(session: ClientSession, pool: Pool): Binding | undefined {
    const byPool = this.bySession.get(session);
    const binding = byPool?.get(pool);
    if (byPool?.delete(pool)) this.size--;
    if (byPool?.size === 0) this.bySession.delete(session);
    return binding;
  }
}
