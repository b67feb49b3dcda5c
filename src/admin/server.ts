import type { Address } from '../config/schema/server.js';
import type { Inherited, SocketHandle } from '../downstream/bind.js';
import { PlainServer, type PlainReply, type PlainRequest } from '../downstream/http1/plain-server.js';
import type { Supervisor } from '../runtime/supervisor.js';
import type { Metrics } from '../telemetry/metrics.js';
import { Failure, messageOf } from '../util/errors.js';
import { checkAccess, Rejection } from './access.js';
import { API } from './api.js';
import { assetAt } from './assets.js';

const PUBLIC = ['/metrics', '/healthz', '/readyz'];
const SAFE_HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy': "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
  'X-Content-Type-Options': 'nosniff',
};

function reply(type: string, body: string, status = 200, headers: PlainReply['headers'] = {}): PlainReply {
  return { status, headers: { ...SAFE_HEADERS, ...headers, 'Content-Type': type }, body };
}

function json(value: unknown, status?: number, headers?: PlainReply['headers']): PlainReply {
  return reply('application/json', JSON.stringify(value, null, 2) + '\n', status, headers);
}

/** The admin port: metrics, health checks, the API and the dashboard. */
export class AdminServer {
  private readonly server: PlainServer;
  private metrics: Promise<Metrics> | undefined;

  constructor(
    private readonly supervisor: Supervisor,
    maxConnections: number,
  ) {
    this.server = new PlainServer((request) => this.serve(request).catch(replyToError), maxConnections);
  }

  get handle(): SocketHandle {
    return this.server.handle;
  }

  listen(address: Address, inherited: Inherited | undefined): Promise<string> {
    return this.server.listen(address, inherited);
  }

  close(): Promise<void> {
    return this.server.close();
  }

  private async serve(request: PlainRequest): Promise<PlainReply> {
    const { supervisor } = this;
    const [path = '', search] = request.url.split(/\?(.*)/);
    const { admin } = supervisor.running.config;
    const token = admin ? admin.token : undefined;
    checkAccess(request.headers, PUBLIC.includes(path), { listensOnLoopback: this.server.isOnLoopback, token });

    const method = request.method === 'HEAD' ? 'GET' : request.method;
    const endpoints = path.startsWith('/api/') ? API[path] : undefined;
    const allowed = Object.keys(endpoints ?? { GET: true });
    if (!allowed.includes(method))
      throw new Rejection(405, `Use ${allowed.join(' or ')}.`, { Allow: allowed.join(', ') });
    if (endpoints) return json(await endpoints[method]?.(supervisor, new URLSearchParams(search)));
    if (path === '/healthz') return reply('text/plain', 'ok\n');
    if (path === '/readyz')
      return supervisor.isReady ? reply('text/plain', 'ready\n') : reply('text/plain', 'not ready\n', 503);
    if (path === '/metrics') return this.renderMetrics();
    const asset = assetAt(path);
    return asset
      ? reply(asset.type, asset.text)
      : json({ error: 'There is nothing at this path.', api: Object.keys(API) }, 404);
  }

  /** Requests are counted from the start, but prom-client is loaded by the first scrape. */
  private async renderMetrics(): Promise<PlainReply> {
    const metrics = await (this.metrics ??= import('../telemetry/metrics.js').then(({ Metrics }) => new Metrics()));
    return reply(metrics.contentType, await metrics.render(await this.supervisor.snapshot()));
  }
}

function replyToError(error: unknown): PlainReply {
  if (error instanceof Rejection) return json({ error: error.message }, error.status, error.headers);
  return json({ error: messageOf(error) }, error instanceof Failure ? 503 : 500);
}
