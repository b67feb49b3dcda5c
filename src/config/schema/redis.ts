import { z } from 'zod';
import { choice, complain, count, flag, positiveDuration, reject, scalar, section, some, text } from './parts.js';
import { parseAddress } from './server.js';
import { clientTls } from './upstreams.js';

// No message here repeats the value, which may hold a password.
const url = scalar({ title: 'URL', type: 'string' }, (written) => {
  const value = written.trim();
  const parsed = /^rediss?:\/\/[^/]/.test(value) && URL.canParse(value) ? new URL(value) : undefined;
  if (!parsed || parsed.hash || !/^\/?\d*$/.test(parsed.pathname)) {
    reject('write it like redis://host:6379/0, or rediss:// for TLS; percent-encode a password in it');
  }
  try {
    decodeURIComponent(`${parsed.username}:${parsed.password}`);
  } catch {
    reject('a % in its password must be written %25; or give the password as it is, in redis.password');
  }
  return value;
});

const node = scalar({ title: 'host:port', type: 'string' }, (value) => {
  const { host, port } = parseAddress(value);
  return host ? { host, port } : reject('needs a host and a port, such as redis-1:6379');
});

const sentinel = section('under redis.sentinel', {
  name: text.describe('The name of the master.'),
  nodes: some(node).describe('The sentinels.'),
  password: text.optional().describe("The sentinels' own password, if they have one."),
}).meta({ id: 'Sentinel', description: 'Finds the master through Redis Sentinel.' });

const prefix = scalar({ title: 'text' }, (value) =>
  /^[\w.:-]{1,100}$/.test(value) ? value : reject('a prefix has letters, digits, _, ., : and -'),
);

export const redis = section('under redis', {
  url: url.optional().describe('A single server. Give one of `url`, `cluster` and `sentinel`.'),
  cluster: some(node).optional().describe('Some nodes of a Cluster.'),
  sentinel: sentinel.optional().describe('A master with failover.'),
  username: text.optional().describe('For Redis ACLs.'),
  password: text.optional().describe('In place of one in the URL.'),
  tls: z.union([flag, clientTls]).optional().describe('Connect with TLS, as a `rediss://` URL does.'),
  prefix: prefix.prefault('weir').describe('Starts every key. Gateways with the same prefix are one fleet.'),
  timeout: positiveDuration.prefault('100ms').describe('The longest that a request waits for Redis.'),
  on_failure: choice('local', 'allow', 'refuse')
    .prefault('local')
    .describe('What limits do while Redis fails: count in each instance, admit everyone, or answer 503.'),
  expected_instances: count(1, 10_000).prefault(1).describe("The fleet's size, until Redis has said what it is."),
})
  .superRefine((settings, context) => {
    if ([settings.url, settings.cluster, settings.sentinel].filter(Boolean).length === 1) return;
    complain(context, [], 'give exactly one of url, cluster or sentinel');
  })
  .meta({ id: 'Redis', description: 'Makes every limit and every `protect` hold for a whole fleet.' });

export type RedisSettings = z.output<typeof redis>;
