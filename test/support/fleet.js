// Several engines before one service, on one virtual clock, with a coordinator at the far end of a network.
import { Listeners, leaving } from '#weir/protect/sharing/coordinator';
import { allot, freshLedger } from '#weir/protect/sharing/ledger';
import { VirtualClock } from '#weir/util/time/virtual-clock';
import { randomFrom } from './random.js';
import { Simulation } from './simulation.js';

const [TIMEOUT, RETRY_EVERY] = [100, 250];
/** The coordinator's clock is nothing like the gateways'. */
const CLOCK_OFFSET = 1e9;

export const BALANCERS = {
  even: (n, size) => n % size,
  '90% on one': (n, size) => (n % 10 < 9 ? 0 : 1 + (Math.floor(n / 10) % (size - 1))),
};

/** One gateway's view of the coordinator. As on TCP, each of its three streams keeps its order. */
class Connection {
  isUp = true;
  isListening = true;
  isCut = false;
  isDead = false;
  listeners = new Listeners();
  #lastCalls = new Map();
  #clearAt = { out: 0, back: 0, bulletins: 0 };

  constructor(fleet, owner) {
    Object.assign(this, { fleet, owner, processes: fleet.size, requestsPerCall: fleet.requestsPerCall });
  }

  watch(upstream, listener) {
    return this.listeners.add(upstream, listener);
  }

  /** The result settles on the virtual clock, with no turn of the event loop. */
  call(upstream, call) {
    const { fleet } = this;
    let handlers = [];
    const timer = fleet.clock.after(TIMEOUT, () => {
      if (this.isDead) return;
      this.#goDown();
      handlers.splice(0)[1]?.();
    });
    this.#lastCalls.set(upstream, call);
    this.carry('out', () => {
      const answer = fleet.serve(upstream, call);
      this.carry('back', () => (timer.cancel(), handlers.splice(0)[0]?.(answer)));
    });
    return { then: (...both) => (handlers = both), catch: () => {} };
  }

  leave() {
    for (const [upstream, call] of this.#lastCalls) this.call(upstream, leaving(call));
  }

  carry(stream, arrive) {
    const { clock, delay, loss, bulletinLoss, random } = this.fleet;
    if (this.isCut || this.isDead || random() < (stream === 'bulletins' ? loss + bulletinLoss : loss)) return;
    const at = (this.#clearAt[stream] = Math.max(this.#clearAt[stream], clock.now() + delay(random)));
    clock.after(at - clock.now(), () => (stream === 'out' || !this.isDead) && arrive());
  }

  #goDown() {
    if (!this.isUp) return;
    const retry = () => (this.isCut ? this.fleet.clock.after(RETRY_EVERY, retry) : this.#become(true));
    this.#become(false);
    this.fleet.clock.after(RETRY_EVERY, retry);
  }

  #become(isUp) {
    this.isUp = isUp;
    if (!this.isDead) this.listeners.wakeAll();
  }
}

/** It can stand in for a Simulation. A request goes to its `gateway` if it names one, and else where `balancer` says. */
export class Fleet {
  clock = new VirtualClock(Date.UTC(2027, 0, 4));
  requests = [];
  sent = [];
  calls = 0;
  /** The share of messages that never arrive: of any kind, and besides that of bulletins. */
  loss = 0;
  bulletinLoss = 0;
  inService = 0;
  mostInService = 0;
  ledgers = new Map();

  /** `delay` is the time each way, or a function that draws one. */
  constructor(
    settings,
    service,
    { size = 3, delay = 1, balancer = BALANCERS.even, seed = 1, requestsPerCall = 20 } = {},
  ) {
    Object.assign(this, { size, balancer, requestsPerCall, random: randomFrom(seed) });
    this.delay = typeof delay === 'function' ? delay : () => delay;
    const serve = (request, reply) => {
      this.mostInService = Math.max(this.mostInService, ++this.inService);
      this.sent.push(request);
      const done = (...answer) => (this.inService--, reply(...answer));
      if (typeof service === 'function') service(request, done);
      else this.clock.after(request.takes ?? service, done);
    };
    this.connections = Array.from({ length: size }, (_, i) => new Connection(this, `gateway-${i}`));
    this.gateways = this.connections.map(
      (connection) => new Simulation(settings, serve, { clock: this.clock, coordinatorFor: () => connection }),
    );
    this.advance(500);
  }

  serve(upstream, call) {
    if (!this.ledgers.has(upstream)) this.ledgers.set(upstream, freshLedger());
    const [answer, bulletin] = allot(this.ledgers.get(upstream), call, this.clock.now() + CLOCK_OFFSET);
    this.calls++;
    for (const other of this.connections) {
      if (!bulletin || other.owner === call.owner || !other.isListening) continue;
      other.carry('bulletins', () => other.listeners.tell(upstream, bulletin));
    }
    return answer;
  }

  advance(duration) {
    this.clock.advance(duration);
  }

  send({ gateway = this.balancer(this.requests.length, this.size), ...rest } = {}) {
    const request = this.connections[gateway].isDead ? { ...rest } : this.gateways[gateway].send({ gateway, ...rest });
    this.requests.push(request);
    return request;
  }

  stream(...args) {
    Simulation.prototype.stream.apply(this, args);
  }

  sendMany(...args) {
    return Simulation.prototype.sendMany.apply(this, args);
  }

  /** What it has at the service goes on, and it starts nothing more. */
  kill(gateway) {
    this.connections[gateway].isDead = true;
    this.gateways[gateway].engine.closeAt(this.clock.now());
  }

  sentSince(time, counts = () => true) {
    return this.sent.filter((request) => request.sentAt >= time && counts(request));
  }
}

/** Each way. */
export const DISTANCES = { '1 ms': 1, '5 ms': 5, '20 ms': 20, '1 to 20 ms': (random) => 1 + 19 * random() };

/** A service whose times vary evenly about `time`, for a fleet or one process: `place` is given it, and makes that. */
export function varying(time, place) {
  const random = randomFrom(5);
  const world = place((request, reply) => world.clock.after(request.takes ?? time * (0.5 + random()), reply));
  return world;
}

/** The most by which any span exceeds a pace, in turns. The last request of a span pays afterwards. */
export function excessOver(perSecond, burst, sent, slack = 5) {
  let [level, excess, at] = [0, -Infinity, -Infinity];
  for (const { sentAt, cost = 1 } of sent) {
    level = Math.max(0, level - ((sentAt - at) * perSecond) / 1000);
    excess = Math.max(excess, level + 1 - burst - (slack * perSecond) / 1000);
    [level, at] = [level + cost, sentAt];
  }
  return excess;
}
