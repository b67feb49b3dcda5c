import { silentLog } from '../util/log.js';
import { DAY, SECOND } from '../util/units.js';
import { VirtualClock } from '../util/time/virtual-clock.js';
import type { Config } from '../config/model.js';
import { Engine } from '../engine/engine.js';
import type { Frontend } from '../engine/frontend.js';
import type { Outcome } from '../engine/record.js';
import { RequestContext } from '../engine/request-context.js';
import type { RequestHead } from '../routing/request.js';
import type { ForwardedRequest } from '../routing/routed-request.js';
import type { Permit } from '../upstream/permit.js';
import { IpAddress } from '../http/address.js';
import { MemoryStore } from '../stores/memory/store.js';
import type { Entry } from './entry.js';
import { Tally } from './tally.js';

export interface Assumptions {
  /** For every request, whatever the log says. */
  serviceTime?: number;
  /** For lines that name none. */
  host?: string;
}

/** The real engine on a virtual clock. Requests come from a log, and each upstream is a timer. */
export class Simulation {
  readonly tally: Tally;
  readonly clock = new VirtualClock();
  /** The wall time at which the virtual clock read 0. */
  start: number | undefined;
  /** How many requests had a service time in the log. Their mean is used for those that have none. */
  timed = 0;
  private meanServiceTime = 0;
  readonly engine: Engine;

  constructor(
    readonly config: Config,
    private readonly assumptions: Assumptions,
  ) {
    // Logs hold no credentials, so requests are taken to have had good ones.
    const routes = config.routes.map((route) => ({ ...route, auth: 'optional' as const }));
    const trusting = { ...config, routes, auth: { ...config.auth, jwt: undefined } };
    this.engine = new Engine(trusting, { clock: this.clock, store: new MemoryStore(this.clock), log: silentLog });
    this.tally = new Tally(trusting);
  }

  /** @param onDecided is called once, when the request is forwarded or refused */
  play(entry: Entry, onDecided?: (outcome: Outcome) => void): void {
    this.advanceTo(entry.time);
    const { address, method, url, consumer } = entry;
    const { host } = this.assumptions;
    const headers = host && entry.headers[0] !== 'Host' ? ['Host', host, ...entry.headers] : entry.headers;
    const peer = IpAddress.parse(address) ?? IpAddress.named(address);
    const identity = consumer
      ? { consumer, tier: entry.tier ?? this.config.consumers.get(consumer)?.tier, claims: undefined }
      : undefined;
    // Logs do not hold the scheme. Taken as http, every request would end at a route that redirects to https.
    const head = { method, url, headers, peer, scheme: 'https' as const, identity };
    const { context } = new Replayed(this, head, entry.status, this.serviceTimeOf(entry), onDecided);
    context.start();
    if (context.routed) this.tally.arrived(context.routed, this.clock.now());
  }

  /** Runs the clock on until no request is waiting. */
  finish(): void {
    for (let day = 0; day < 15 && this.engine.waiting > 0; day++) this.clock.advance(DAY);
  }

  private advanceTo(wall: number): void {
    const { clock } = this;
    if (this.start === undefined) this.start = clock.epoch = Math.floor(wall / SECOND) * SECOND;
    // The virtual clock cannot go back, so when the log does, the epoch shifts and the rest is played afterwards.
    if (wall < clock.wall() - SECOND) clock.epoch -= Math.ceil((clock.wall() - wall) / SECOND + 60) * SECOND;
    clock.advanceTo(wall - clock.epoch);
  }

  private serviceTimeOf({ serviceTime }: Entry): number {
    if (serviceTime !== undefined) this.meanServiceTime += (serviceTime - this.meanServiceTime) / ++this.timed;
    return this.assumptions.serviceTime ?? serviceTime ?? this.meanServiceTime;
  }
}

class Replayed implements Frontend {
  readonly context: RequestContext;

  constructor(
    private readonly simulation: Simulation,
    head: RequestHead,
    private readonly status: number,
    private readonly serviceTime: number,
    private readonly onDecided: ((outcome: Outcome) => void) | undefined,
  ) {
    this.context = new RequestContext(simulation.engine, head, this);
  }

  forward({ route }: ForwardedRequest, permit: Permit): void {
    const { outcome } = this.context;
    const { tally, clock } = this.simulation;
    const upstream = tally.forwarded(outcome, route, clock.now());
    this.onDecided?.(outcome);
    const reply = (): void => {
      upstream.inProgress--;
      permit.replied('', this.status, []);
      permit.release(true);
      this.context.clientFinished();
    };
    if (this.serviceTime > 0) clock.after(this.serviceTime, reply);
    else reply();
  }

  reply(): void {
    const { outcome } = this.context;
    this.simulation.tally.refused(outcome, this.simulation.clock.now());
    this.onDecided?.(outcome);
    this.context.clientFinished();
  }
}
