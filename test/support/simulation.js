// The real engine on a virtual clock, with scripted clients and a scripted service.
import { silentLog } from '#weir/util/log';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { Engine } from '#weir/engine/engine';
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
    this.engine = new Engine(configOf(settings), { clock, store: this.store, log: silentLog, ...surroundings });
    this.service = typeof service === 'number' ? (_, reply) => this.clock.after(service, reply) : service;
  }

  reload(settings) {
    this.engine.configure(configOf(settings));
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
    };
    const head = {
      method,
      url,
      headers: Array.isArray(headers) ? headers : Object.entries(headers).flat(),
      peer: IpAddress.parse(from),
      scheme: 'http',
    };
    const context = this.engine.context(head, {
      gatherBody: () => !body,
      inviteBody: () => (request.invited = true),
      abort: () => {
        request.aborted = true;
        request.reply();
      },
      answer: (answer) => {
        Object.assign(request, { body: answer.body, code: context.refusal?.code });
        finish(answer.status, answer.headers);
      },
      forward: () => {
        request.sentAt = this.clock.now();
        this.sent.push(request);
        this.mostInService = Math.max(this.mostInService, ++this.inService);
        request.reply = (status = 200, replyHeaders = []) => {
          request.reply = () => {};
          this.inService--;
          context.upstreamReplied(request.target ?? UPSTREAM, status, replyHeaders);
          context.upstreamFinished();
          finish(status, replyHeaders);
        };
        this.service(request, (...reply) => request.reply(...reply));
      },
    });
    Object.assign(request, { context, leave: () => finish(499, []) });
    this.requests.push(request);
    context.start();
    if (body === 'large') context.bodyGathered(false);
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
