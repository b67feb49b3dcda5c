// The real engine on a virtual clock, with scripted clients and a scripted service.
import assert from 'node:assert/strict';
import { silentLog } from '#weir/util/log';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { Engine } from '#weir/engine/engine';
import { RequestContext } from '#weir/engine/request-context';
import { IpAddress } from '#weir/http/address';
import { MemoryStore } from '#weir/stores/memory/store';
import { configOf, UPSTREAM } from './config.js';
import { randomFrom } from './random.js';

export const protecting = (protect, more = {}) => ({
  upstreams: { service: { url: UPSTREAM, protect } },
  ...more,
  defaults: { upstream: 'service', ...more.defaults },
});

/** The address of the nth client. */
export const client = (n) => `10.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`;

/** The engine survives a throw in a request, which must not hide one from a test. */
const failingLog = { ...silentLog, error: ({ err }) => process.nextTick(() => assert.fail(err)) };

export class Simulation {
  requests = [];
  /** In the order in which the service got them. */
  sent = [];
  inService = 0;
  mostInService = 0;

  /** `service` is how long each request takes, or a function that is given the request and a way to reply. */
  constructor(settings, service = 0, { clock = new VirtualClock(Date.UTC(2027, 0, 4)), ...surroundings } = {}) {
    this.clock = clock;
    this.store = new MemoryStore(clock);
    this.engine = new Engine(configOf(settings), { clock, store: this.store, log: failingLog, ...surroundings });
    this.service = typeof service === 'number' ? (_, reply) => this.clock.after(service, reply) : service;
  }

  reload(settings) {
    this.engine.configure(configOf(settings));
  }

  /** The service behind the first upstream. */
  get upstream() {
    return this.engine.services.of(this.engine.compiled.config.upstreams[0]);
  }

  advance(duration) {
    this.clock.advance(duration);
  }

  /** Returns a record that fills in as things happen. `body` is undefined, 'pending' or 'large'. */
  send({ from = client(1), method = 'GET', url = '/', headers = {}, body, ...rest } = {}) {
    const request = { from, url, arrivedAt: this.clock.now(), ...rest };
    const finish = (status, replyHeaders) => {
      if (request.status) return;
      context.addReplyHeaders(replyHeaders);
      const headers = {};
      for (let i = 0; i < replyHeaders.length; i += 2) {
        const name = replyHeaders[i].toLowerCase();
        headers[name] = name in headers ? `${headers[name]}, ${replyHeaders[i + 1]}` : replyHeaders[i + 1];
      }
      Object.assign(request, { status, headers, finishedAt: this.clock.now() });
      context.clientFinished();
      request.onFinished?.(request);
    };
    const head = {
      method,
      url,
      headers: Array.isArray(headers) ? headers : Object.entries(headers).flat(),
      peer: IpAddress.parse(from),
      scheme: 'http',
    };
    const context = new RequestContext(this.engine, head, {
      body: body && {
        read: (_routed, _bytes, done) => {
          Object.assign(request, { invited: true, bodyRead: done });
          if (body === 'large') done(false);
        },
      },
      cancel: () => {
        request.aborted = true;
        request.reply?.();
      },
      reply: ({ status, headers, body }) => {
        Object.assign(request, { body, code: context.outcome.problem?.code });
        finish(status, headers);
      },
      forward: (_, permit) => {
        Object.assign(request, { permit, sentAt: this.clock.now() });
        this.sent.push(request);
        this.mostInService = Math.max(this.mostInService, ++this.inService);
        request.reply = (status = 200, replyHeaders = []) => {
          request.reply = () => {};
          this.inService--;
          permit.replied(request.target ?? UPSTREAM, status, replyHeaders);
          permit.release(true);
          finish(status, replyHeaders);
        };
        this.service(request, (...reply) => request.reply(...reply));
      },
    });
    Object.assign(request, { context, leave: () => finish(499, []) });
    this.requests.push(request);
    context.start();
    return request;
  }

  sendMany(count, request) {
    return Array.from({ length: count }, () => this.send(request));
  }

  /** Random arrivals at `perSecond`, from now until `duration` has passed. */
  stream(perSecond, duration, request, seed = this.clock.pendingTimers + 1) {
    const random = randomFrom(seed);
    const until = this.clock.now() + duration;
    const next = () =>
      this.clock.after((-Math.log(1 - random()) * 1000) / perSecond, () => {
        if (this.clock.now() >= until) return;
        this.send(typeof request === 'function' ? request() : request);
        next();
      });
    next();
  }
}

export const statuses = (requests) => requests.map(({ status }) => status);
export const sentTimes = (requests) => requests.map(({ sentAt }) => sentAt);
