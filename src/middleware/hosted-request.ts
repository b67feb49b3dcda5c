import type { HeaderEdits } from '../config/schema/routes.js';
import type { HostedExchange } from '../downstream/http1/hosted.js';
import type { Engine } from '../engine/engine.js';
import { controlsCaching, forbidCaching, varyByCredential } from '../engine/filters/caching.js';
import { headersSetBy, isEditedBy } from '../engine/filters/header-edits.js';
import type { Frontend } from '../engine/frontend.js';
import type { LocalReply } from '../engine/local-reply.js';
import { RequestContext } from '../engine/request-context.js';
import type { RawHeaders } from '../http/headers.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit } from '../upstream/permit.js';
import { guard } from '../util/guard.js';
import type { Timer } from '../util/time/clock.js';

const DOT_SEGMENT = /^[^?]*\/(\.|%2e){1,2}([/?]|$)/i;

/** How the application's framework goes on to its handlers, or answers without them. */
export interface Framework {
  next: () => void;
  send: (status: number, body: Buffer) => unknown;
}

/** One request to the host application, which stands where the proxy has an upstream. */
export class HostedRequest implements Frontend {
  private readonly context: RequestContext;
  /** Set while a handler is at work. */
  private work: { permit: Permit; drainTimeout: number; timer?: Timer } | undefined;

  /** @param identityHeaders those that no client may send, even where no route matches */
  constructor(
    private readonly engine: Engine,
    private readonly exchange: HostedExchange,
    private readonly framework: Framework,
    private readonly identityHeaders: HeaderEdits,
  ) {
    this.context = new RequestContext(engine, exchange.head, this);
  }

  start(): void {
    const { context, exchange } = this;
    if (exchange.isClientGone) return;
    exchange.onClose(() => guard(context, () => this.clientFinished()));
    // The application will see dot segments unresolved, so it might choose another route than the engine has.
    context.start(!context.request.flaw && DOT_SEGMENT.test(exchange.head.url) ? { code: 'bad_path' } : undefined);
  }

  forward(routed: ForwardedRequest, permit: Permit): void {
    const { context, exchange, framework } = this;
    const { request_headers, max_body, timeout, isPersonal, stream } = routed.route;
    this.work = { permit, drainTimeout: stream ? 0 : 2 * timeout.response };
    this.passOnCookies();
    this.editRequestHeaders(request_headers, headersSetBy(request_headers, routed));
    this.addHeaders([]);
    if (isPersonal) {
      exchange.enforceHeaders(
        (name) => name === 'vary',
        (headers) => varyByCredential(headers, context.compiled.config),
      );
    }
    if (permit.holdsSlot && !routed.route.stream) exchange.watchForStream();
    exchange.onEnd(() => guard(context, () => this.workFinished()));
    if (!exchange.boundBody(max_body, () => this.cutUpload())) return;
    if (context.waited === 0) return framework.next();
    // A queued request may be granted from inside another's `res.end()`, and its handler must not run there.
    setImmediate(() => guard(context, () => (exchange.isClientGone ? this.workFinished() : framework.next())));
  }

  reply({ status, headers, body }: LocalReply): void {
    const { exchange, framework } = this;
    const { problem } = this.context.outcome;
    if (problem?.code === 'no_route') {
      this.engine.waitingRoom?.takeVisitor(this.context.request);
      this.passOnCookies();
      this.editRequestHeaders(this.identityHeaders, []);
      return framework.next();
    }
    if (exchange.status !== undefined) return exchange.reset();
    this.addHeaders(headers);
    if (problem) exchange.enforceHeaders(controlsCaching, forbidCaching);
    framework.send(status, typeof body === 'string' ? Buffer.from(body, 'latin1') : body);
  }

  cancel(): void {
    this.workFinished();
  }

  reset(): void {
    this.exchange.reset();
  }

  /** The waiting room takes its cookie out of a copy of the headers. */
  private passOnCookies(): void {
    const { request } = this.context;
    if (request.headers === this.exchange.head.headers) return;
    const cookie = request.header('cookie');
    this.exchange.editRequestHeaders((name) => name.toLowerCase() === 'cookie', cookie ? ['Cookie', cookie] : []);
  }

  private editRequestHeaders(edits: HeaderEdits, added: RawHeaders): void {
    if (edits.size > 0) this.exchange.editRequestHeaders((name) => isEditedBy(edits, name), added);
  }

  private addHeaders(headers: RawHeaders): void {
    this.context.addReplyHeaders(headers);
    this.exchange.addHeaders(headers);
  }

  /** The handler never gets the whole body, so it is not at work. */
  private cutUpload(): void {
    this.exchange.reset();
    this.workFinished();
  }

  /** A handler goes on working after its client has left, until it ends its reply. A stream just stops. */
  private clientFinished(): void {
    const { work, context, exchange } = this;
    context.clientFinished();
    if (!work) return;
    if (exchange.status !== undefined && (exchange.stopsWithClient || !work.permit.holdsSlot)) this.workFinished();
    else work.timer = this.engine.clock.idly(work.drainTimeout, () => guard(context, () => this.workFinished()));
  }

  private workFinished(): void {
    const { work } = this;
    const { status } = this.exchange;
    this.work = undefined;
    work?.timer?.cancel();
    if (status !== undefined) work?.permit.replied('', status, []);
    work?.permit.release(true);
  }
}
