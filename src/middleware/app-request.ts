import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';
import type { Timer } from '../util/time/clock.js';
import { firstHeader, removeHeaders, type RawHeaders } from '../http/headers.js';
import type { HeaderEdits } from '../config/schema/routes.js';
import type { LocalReply } from '../engine/local-reply.js';
import { controlsCaching } from '../engine/filters/caching.js';
import type { Engine } from '../engine/engine.js';
import { headersSetBy, isEditedBy } from '../engine/filters/header-edits.js';
import type { Frontend } from '../engine/frontend.js';
import type { RequestContext } from '../engine/request-context.js';
import { IpAddress } from '../http/address.js';
import type { Routed } from '../keys/keys.js';

export type AppRequest = (IncomingMessage | Http2ServerRequest) & { originalUrl?: string };
export type AppResponse = ServerResponse | Http2ServerResponse;

/** How the application's framework goes on, or answers. */
export interface Host {
  next: () => void;
  /** Those that earlier middleware has set. */
  headers: { getHeaders(): object; removeHeader(name: string): unknown };
  send: (status: number, body: Buffer) => unknown;
}

/** One request to the host application, which stands where the proxy has an upstream. */
export class HostedRequest implements Frontend {
  private readonly context: RequestContext;
  private readonly url: string;
  private isWorking = false;
  private hasClientFinished = false;
  private abandonment: Timer | undefined;

  /** @param removals the identity headers, which no client may send, even where no route matches */
  constructor(
    private readonly engine: Engine,
    private readonly req: AppRequest,
    private readonly res: AppResponse,
    private readonly host: Host,
    private readonly removals: HeaderEdits,
  ) {
    // Express cuts the path that it mounts on out of `url`.
    this.url = req.originalUrl ?? req.url!;
    const peer = IpAddress.parse(req.socket.remoteAddress ?? '') ?? IpAddress.UNKNOWN;
    const scheme = (req.socket as { encrypted?: boolean }).encrypted ? 'https' : 'http';
    const headers = req.httpVersionMajor === 2 ? asHttp1(req.rawHeaders) : req.rawHeaders;
    this.context = engine.context({ method: req.method!, url: this.url, headers, peer, scheme }, this);
  }

  start(): void {
    const { context, res, req } = this;
    const { flaw } = context.request;
    // The application will see dot segments unresolved, so it might choose another route than the engine has.
    const hasDots = !flaw && /\/(\.|%2e){1,2}(\/|$)/i.test(this.url.split('?')[0]!);
    if (!context.route && !flaw && !hasDots) {
      this.editRequestHeaders(this.removals, []);
      return this.host.next();
    }
    if (req.socket.destroyed) return;

    const isPipelined = req.httpVersionMajor === 1 && !res.socket;
    const finish = (): void => {
      if (isPipelined) req.socket.off('close', finish);
      this.clientFinished();
    };
    res.once('close', finish);
    // A pipelined request's response is never closed, should its client leave.
    if (isPipelined) req.socket.setMaxListeners(0).once('close', finish);
    if (hasDots) context.refuse({ code: 'bad_path' });
    else context.start();
  }

  /** The application reads the body itself. */
  gatherBody(): boolean {
    return true;
  }

  inviteBody(): void {}

  forward(): void {
    const { context, req, host } = this;
    const { request_headers, max_body } = context.route!;
    this.isWorking = true;
    this.editRequestHeaders(request_headers, headersSetBy(request_headers, context as Routed));
    this.setHeaders([]);
    this.watchForEnd();
    if (max_body < Infinity && !boundBody(req, max_body, () => this.cutUpload())) return;
    if (context.decision === 'forwarded') host.next();
    // Out of the queue's own stack, so that a handler that throws cannot leave the others waiting.
    else setImmediate(() => (req.socket.destroyed ? this.workFinished() : host.next()));
  }

  answer({ status, headers, body }: LocalReply): void {
    const earlier = this.context.refusal ? Object.keys(this.host.headers.getHeaders()) : [];
    for (const name of earlier.filter(controlsCaching)) this.host.headers.removeHeader(name);
    this.setHeaders(headers);
    this.host.send(status, Buffer.from(body, 'latin1'));
  }

  abort(): void {
    this.res.destroy();
  }

  /** The handler never gets the whole body, so it is not at work. */
  private cutUpload(): void {
    this.req.socket.destroy();
    this.workFinished();
  }

  /** Once its client has left, an HTTP/2 response has no event for the handler's ending it. */
  private watchForEnd(): void {
    const res = this.res as { end: (...args: unknown[]) => unknown };
    const { end } = res;
    res.end = (...args) => {
      const result = end.apply(res, args);
      this.workFinished();
      return result;
    };
  }

  private editRequestHeaders(edits: HeaderEdits, set: RawHeaders): void {
    if (edits.size === 0) return;
    const { headers, rawHeaders } = this.req;
    for (const name of Object.keys(headers)) if (isEditedBy(edits, name)) delete headers[name];
    for (let i = 0; i < set.length; i += 2) headers[set[i]!.toLowerCase()] = set[i + 1];
    // node:http counts on the length of this list, so forged values are blanked rather than removed.
    for (let i = 0; i < rawHeaders.length; i += 2) if (isEditedBy(edits, rawHeaders[i]!)) rawHeaders[i + 1] = '';
  }

  private setHeaders(headers: RawHeaders): void {
    this.context.addReplyHeaders(headers);
    for (let i = 0; i < headers.length; i += 2) this.res.appendHeader(headers[i]!, headers[i + 1]!);
  }

  private clientFinished(): void {
    if (this.hasClientFinished) return;
    this.hasClientFinished = true;
    this.context.clientFinished();
    if (!this.isWorking) return;
    // A handler goes on working after its client has left, until it replies. A stream just stops.
    if (this.res.headersSent) this.workFinished();
    else this.abandonment = this.engine.clock.idly(2 * this.context.route!.timeout.response, () => this.workFinished());
  }

  private workFinished(): void {
    if (!this.isWorking) return;
    this.isWorking = false;
    this.abandonment?.cancel();
    if (this.res.headersSent) this.context.upstreamReplied('', this.res.statusCode, []);
    this.context.upstreamFinished();
  }
}

/** HTTP/2 has the host in `:authority`. A Host that disagrees with it stays, and makes the request invalid. */
function asHttp1(received: RawHeaders): RawHeaders {
  const headers = [...received];
  removeHeaders(headers, (name) => name.startsWith(':'));
  const authority = firstHeader(received, ':authority');
  if (authority !== undefined && authority !== firstHeader(headers, 'host')) headers.push('host', authority);
  return headers;
}

/** Calls `cut` once a body with no stated length grows past `limit`. Returns false if it already has. */
function boundBody(req: AppRequest, limit: number, cut: () => void): boolean {
  if (req.headers['content-length'] !== undefined) return true;
  let received = 0;
  const fits = (bytes: number): boolean => {
    if ((received += bytes) > limit) cut();
    return received <= limit;
  };
  const push = req.push.bind(req);
  req.push = (chunk: Buffer | null) => fits(chunk?.length ?? 0) && push(chunk);
  return fits(req.readableLength);
}
