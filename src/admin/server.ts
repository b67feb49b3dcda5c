import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { Failure, messageOf } from '../util/errors.js';
import { SECOND } from '../util/units.js';
import type { Address } from '../config/schema/server.js';
import { bind } from '../downstream/bind.js';
import type { Supervisor } from '../runtime/supervisor.js';
import type { Metrics } from '../telemetry/metrics.js';
import { API } from './api.js';
import { assetAt } from './assets.js';
import { guard, Rejection } from './guard.js';

const PUBLIC = ['/metrics', '/healthz', '/readyz'];
const SAFE_HEADERS = {
  'Cache-Control': 'no-store',
  'Content-Security-Policy': "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
  'X-Content-Type-Options': 'nosniff',
};

interface Content {
  status?: number;
  type: string;
  text: string;
}

const json = (value: unknown, status?: number): Content => ({
  status,
  type: 'application/json',
  text: JSON.stringify(value, null, 2) + '\n',
});

/** The admin port: metrics, health checks, the API and the dashboard. */
export class AdminServer {
  private readonly server: Server;
  private metrics: Promise<Metrics> | undefined;

  constructor(
    private readonly supervisor: Supervisor,
    maxConnections: number,
  ) {
    this.server = createServer(
      { headersTimeout: 10 * SECOND, requestTimeout: 10 * SECOND },
      (req, res) => void this.serve(req, res),
    );
    // The oldest connection makes room, so that nobody can keep the health checks out by holding them all.
    const sockets = new Set<Socket>();
    this.server.on('connection', (socket: Socket) => {
      sockets.add(socket.on('close', () => sockets.delete(socket)));
      const [oldest] = sockets;
      if (sockets.size > maxConnections && sockets.delete(oldest!)) oldest!.destroy();
    });
  }

  listen(address: Address): Promise<string> {
    return bind(this.server, address, 'http');
  }

  private async serve(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const {
      status = 200,
      type,
      text,
    } = await this.contentFor(req, res).catch((error) => {
      const status = error instanceof Rejection ? error.status : error instanceof Failure ? 503 : 500;
      if (status === 401) res.setHeader('WWW-Authenticate', 'Basic realm="Weir", charset="UTF-8"');
      return json({ error: messageOf(error) }, status);
    });
    res.writeHead(status, { ...SAFE_HEADERS, 'Content-Type': type }).end(text);
  }

  private async contentFor(req: IncomingMessage, res: ServerResponse): Promise<Content> {
    const { supervisor } = this;
    const [path = '', search] = req.url!.split(/\?(.*)/);
    const { admin } = supervisor.running.config;
    const listensOnLoopback = /^(127\.|::1$)/.test((this.server.address() as AddressInfo).address);
    guard(req.headers, PUBLIC.includes(path), { listensOnLoopback, token: admin ? admin.token : undefined });

    const method = req.method === 'HEAD' ? 'GET' : req.method!;
    const endpoints = path.startsWith('/api/') ? API[path] : undefined;
    const allowed = Object.keys(endpoints ?? { GET: true });
    if (!allowed.includes(method)) {
      res.setHeader('Allow', allowed);
      throw new Rejection(405, `Use ${allowed.join(' or ')}.`);
    }
    if (endpoints) return json(await endpoints[method]!(supervisor, new URLSearchParams(search)));
    if (path === '/healthz') return { type: 'text/plain', text: 'ok\n' };
    if (path === '/readyz')
      return {
        status: supervisor.isReady ? 200 : 503,
        type: 'text/plain',
        text: supervisor.isReady ? 'ready\n' : 'not ready\n',
      };
    if (path === '/metrics') return this.renderMetrics();
    return assetAt(path) ?? json({ error: 'There is nothing at this path.', api: Object.keys(API) }, 404);
  }

  /** Requests are counted from the start, but prom-client is loaded by the first scrape. */
  private async renderMetrics(): Promise<Content> {
    const metrics = await (this.metrics ??= import('../telemetry/metrics.js').then(({ Metrics }) => new Metrics()));
    return { type: metrics.contentType, text: await metrics.render(await this.supervisor.snapshot()) };
  }
}
