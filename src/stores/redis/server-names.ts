/** Node sends a TLS server name only if it is told one, and ioredis gives all of a client's connections the same. */
import { isIP } from 'node:net';
import type { ConnectionOptions } from 'node:tls';
import { SentinelConnector, type Cluster, type Redis, type RedisOptions } from 'ioredis';

export function namedFor(host: string | undefined, tls: ConnectionOptions): ConnectionOptions {
  const isName = host && !isIP(host) && !host.startsWith('[');
  return { ...tls, servername: tls.servername ?? (isName ? host : undefined) };
}

export function nameNodes(cluster: Cluster, tls: ConnectionOptions): void {
  cluster.on('+node', ({ options }: Redis) => (options.tls = namedFor(options.host, tls)));
}

/** ioredis does not document this method. The test of server names fails if it changes. */
type Connector = new (options: unknown) => SentinelConnector;
type Internals = new (options: unknown) => {
  connectToSentinel(endpoint: { host?: string }, options?: RedisOptions): Redis;
};

/** The options by which each sentinel, and the master that they name, is asked for by its own name. */
export function sentinelTlsOptions({ servername, ...common }: ConnectionOptions): RedisOptions {
  class NamingConnector extends (SentinelConnector as unknown as Internals) {
    override connectToSentinel(endpoint: { host?: string }, options?: RedisOptions): Redis {
      return super.connectToSentinel(endpoint, { ...options, tls: namedFor(endpoint.host, { servername, ...common }) });
    }
  }
  return {
    Connector: NamingConnector as unknown as Connector,
    enableTLSForSentinelMode: true,
    tls: common,
    natMap: (address) => {
      const colon = address.lastIndexOf(':');
      const host = address.slice(0, colon);
      return { host, port: Number(address.slice(colon + 1)), ...namedFor(host, { servername }) };
    },
  };
}
