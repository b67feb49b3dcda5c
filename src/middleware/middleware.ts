import { systemClock } from '../util/time/clock.js';
import { silentLog, type Log } from '../util/log.js';
import { configFromObject, parseConfig } from '../config/load/load.js';
import { readConfigFile } from '../config/load/text.js';
import { identityHeadersOf } from '../config/load/resolve-identity.js';
import { Engine } from '../engine/engine.js';
import { openBackend } from '../stores/open.js';
import { Registry } from '../stores/registry/registry.js';
import { HostedExchange, type AppRequest, type AppResponse } from '../downstream/http1/hosted.js';
import { HostedRequest, type Framework } from './hosted-request.js';

export interface MiddlewareOptions {
  /** For warnings, such as a missing `trusted_proxies`. A pino logger fits. By default they go to the console. */
  log?: Log;
}

/** For Express, `app.use(weir)`; for node:http, `weir(req, res, () => handle(req, res))`. */
export interface Middleware {
  (req: AppRequest, res: AppResponse, next: () => void): void;
  /** For Fastify: `app.addHook('onRequest', weir.fastify)`. */
  readonly fastify: (request: { raw: AppRequest }, reply: FastifyReply, done: () => void) => void;
  /** Refuses those still waiting, saves quotas and closes any connection to Redis. Rejects if a save fails. */
  close(): Promise<void>;
}

interface FastifyReply {
  raw: AppResponse;
  code(status: number): unknown;
  send(body: Buffer): unknown;
}

const consoleLog: Log = {
  ...silentLog,
  warn: (_, message) => console.warn(`weir: ${message}`),
  error: (_, message) => console.error(`weir: ${message}`),
};

/**
 * Weir's engine inside your own server.
 * @param config the path of a config file, or an object with the same content. Routes need no upstream.
 * @throws ConfigError
 */
export async function createMiddleware(
  config: string | object,
  { log = consoleLog }: MiddlewareOptions = {},
): Promise<Middleware> {
  const options = { isEmbedded: true };
  const checked =
    typeof config === 'string'
      ? parseConfig(readConfigFile(config), options).config
      : configFromObject(config, options);
  const registry = new Registry(systemClock, log);
  const confirm = await registry.identify(checked);
  const backend = await openBackend(checked, systemClock, log);
  await confirm();
  const engine = new Engine(checked, {
    clock: systemClock,
    store: backend.store,
    log,
    coordinatorFor: (scope) => backend.coordinatorFor(scope),
  });

  const identityHeaders = checked.routes.flatMap((route) => identityHeadersOf(route.request_headers));
  const removals = new Map(identityHeaders.map((name) => [name, null]));

  const middleware = (req: AppRequest, res: AppResponse, next: () => void): void => {
    const exchange = new HostedExchange(req, res);
    new HostedRequest(
      engine,
      exchange,
      { next, send: (status, body) => exchange.send(status, body) },
      removals,
    ).start();
  };
  const fastify: Middleware['fastify'] = (request, reply, next) => {
    const send: Framework['send'] = (status, body) => (reply.code(status), reply.send(body));
    new HostedRequest(engine, new HostedExchange(request.raw, reply.raw), { next, send }, removals).start();
  };
  const close = (): Promise<void> => {
    engine.closeAt(systemClock.now());
    registry.close();
    return backend.close();
  };
  return Object.assign(middleware, { fastify, close });
}
