import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2';
import { IpAddress } from '../../http/address.js';
import { firstHeader, isOpenEndedType, removeHeaders, type RawHeaders } from '../../http/headers.js';
import type { RequestHead } from '../../routing/request.js';

export type AppRequest = (IncomingMessage | Http2ServerRequest) & { originalUrl?: string };
export type AppResponse = ServerResponse | Http2ServerResponse;

/** A method of the response, as something that can be wrapped. */
type Hookable<Name extends string> = Record<Name, (...args: unknown[]) => unknown>;

/** A request and its response in somebody else's server: node:http's, or node:http2's in the same shape. */
export class HostedExchange {
  readonly head: RequestHead;
  private isStreamed = false;

  constructor(
    private readonly req: AppRequest,
    private readonly res: AppResponse,
  ) {
    const { method = '', socket } = req;
    this.head = {
      method,
      // Express cuts the path that it mounts on out of `url`.
      url: req.originalUrl ?? req.url ?? '',
      headers: req.httpVersionMajor === 2 ? asHttp1(req.rawHeaders) : [...req.rawHeaders],
      peer: IpAddress.parse(socket.remoteAddress ?? '') ?? IpAddress.UNKNOWN,
      scheme: (socket as { encrypted?: boolean }).encrypted ? 'https' : 'http',
    };
  }

  get isClientGone(): boolean {
    return this.req.socket.destroyed;
  }

  /** Undefined until the reply's head is written. */
  get status(): number | undefined {
    return this.res.headersSent ? this.res.statusCode : undefined;
  }

  /** Calls back once, when the reply is out or the client has left. */
  onClose(listener: () => void): void {
    const { req, res } = this;
    // A pipelined request's response is never closed, should its client leave.
    const isPipelined = req.httpVersionMajor === 1 && !res.socket;
    const close = (): void => {
      res.off('close', close);
      if (isPipelined) req.socket.off('close', close);
      listener();
    };
    res.on('close', close);
    if (isPipelined) req.socket.setMaxListeners(0).on('close', close);
  }

  /** Calls back when the application ends its reply. Once the client has left, no event says so. */
  onEnd(listener: () => void): void {
    const res = this.res as Hookable<'end'>;
    const { end } = res;
    res.end = (...args) => {
      const result = end.apply(res, args);
      listener();
      return result;
    };
  }

  /** Must be called before the handler runs, for `stopsWithClient` to know. */
  watchForStream(): void {
    const res = this.res as Hookable<'writeHead'>;
    const { writeHead } = res;
    res.writeHead = (...args) => {
      const given = args.at(-1);
      const values: unknown[] = typeof given === 'object' && given ? Object.values(given) : [];
      const types = [this.res.getHeader('content-type'), ...values.flat()];
      this.isStreamed ||= types.some((type) => typeof type === 'string' && isOpenEndedType(type));
      return writeHead.apply(res, args);
    };
    this.res.once('pipe', () => (this.isStreamed = true));
  }

  /** Whether the reply is of a sort that its handler abandons, and never ends, when the client leaves. */
  get stopsWithClient(): boolean {
    return this.isStreamed || this.res.writableLength > 0;
  }

  /** Has the last word on the reply's headers for which `isOurs` holds, whatever the application sets later. */
  enforceHeaders(isOurs: (lowerName: string) => boolean, edit: (headers: RawHeaders) => void): void {
    const { res } = this;
    const { writeHead } = res as Hookable<'writeHead'>;
    (res as Hookable<'writeHead'>).writeHead = (...args) => {
      const given = typeof args.at(-1) === 'object' ? (args.pop() as OutgoingHttpHeaders | string[] | null) : null;
      const added = Array.isArray(given) ? given.flat().map(String) : rawHeadersOf(given ?? {});
      for (let i = 0; i < added.length; i += 2) res.removeHeader(added[i] ?? '');
      this.addHeaders(added);
      const ours = rawHeadersOf(res.getHeaders());
      removeHeaders(ours, (name) => !isOurs(name));
      for (const name of res.getHeaderNames().filter(isOurs)) res.removeHeader(name);
      edit(ours);
      this.addHeaders(ours);
      return writeHead.apply(res, args);
    };
  }

  addHeaders(headers: RawHeaders): void {
    for (let i = 0; i < headers.length; i += 2) this.res.appendHeader(headers[i] ?? '', headers[i + 1] ?? '');
  }

  editRequestHeaders(isRemoved: (name: string) => boolean, added: RawHeaders): void {
    const { headers, rawHeaders } = this.req;
    for (const name of Object.keys(headers)) if (isRemoved(name)) delete headers[name];
    for (let i = 0; i < added.length; i += 2) headers[added[i]?.toLowerCase() ?? ''] = added[i + 1];
    // node:http counts on the length of this list, so forged values are blanked rather than removed.
    for (let i = 0; i < rawHeaders.length; i += 2) if (isRemoved(rawHeaders[i] ?? '')) rawHeaders[i + 1] = '';
  }

  /** Calls `onExcess` once a body with no stated length grows past `limit`. Returns false if it already has. */
  boundBody(limit: number, onExcess: () => void): boolean {
    const { req } = this;
    if (limit === Infinity || req.headers['content-length'] !== undefined) return true;
    let received = 0;
    const fits = (bytes: number): boolean => {
      if ((received += bytes) > limit) onExcess();
      return received <= limit;
    };
    const push = req.push.bind(req);
    req.push = (chunk: Buffer | null) => fits(chunk?.length ?? 0) && push(chunk);
    return fits(req.readableLength);
  }

  send(status: number, body: Buffer): void {
    this.res.statusCode = status;
    this.res.end(body);
  }

  reset(): void {
    this.req.socket.destroy();
  }
}

function rawHeadersOf(headers: OutgoingHttpHeaders): RawHeaders {
  return Object.entries(headers).flatMap(([name, values]) =>
    [values ?? []].flat().flatMap((value) => [name, String(value)]),
  );
}

/** HTTP/2 has the host in `:authority`. A Host that disagrees with it stays, and makes the request invalid. */
function asHttp1(received: RawHeaders): RawHeaders {
  const headers = [...received];
  removeHeaders(headers, (name) => name.startsWith(':'));
  const authority = firstHeader(received, ':authority');
  if (authority !== undefined && authority !== firstHeader(headers, 'host')) headers.push('host', authority);
  return headers;
}
