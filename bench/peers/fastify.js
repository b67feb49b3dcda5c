import { readFileSync } from 'node:fs';
import proxy from '@fastify/http-proxy';
import rateLimit from '@fastify/rate-limit';
import Fastify from 'fastify';
import { Redis } from 'ioredis';

const {
  port,
  upstream,
  limit,
  period = 1000,
  tls,
  http2,
  websocket,
  redis,
  behindProxy,
} = JSON.parse(process.env.SETTINGS);

const app = Fastify({
  trustProxy: behindProxy,
  http2,
  https: tls && { cert: readFileSync(tls.cert), key: readFileSync(tls.key) },
});
const store = redis && new Redis(redis, { connectTimeout: 500, maxRetriesPerRequest: 1 });
await app.register(rateLimit, { max: limit, timeWindow: period, redis: store });
await app.register(proxy, { upstream, websocket });
await app.listen({ port, host: '127.0.0.1' });
