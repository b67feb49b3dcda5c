import type { Route, Scope, Upstream } from '../config/model.js';
import type { Clock } from '../util/time/clock.js';
import type { WaitingCount } from './admission.js';
import { Availability } from './availability.js';
import { Gate } from './gate.js';
import type { Coordinator } from './sharing/coordinator.js';

type NewGate = (cap: string | undefined, availability: Availability) => Gate;

/** What Weir knows of the service behind an upstream. It outlives reloads, even one that turns `protect` off or on. */
export class Service {
  readonly availability = new Availability();
  /**
   * Made when `protect` is first set. If `protect` is removed, requests already queued drain under the old settings.
   */
  gate: Gate | undefined;
  /** For routes with `max_slots`. Their requests pass that gate first, and then the upstream's. */
  readonly gateOfRoute = new WeakMap<Route, Gate>();
  /** The same, by the route's path, so that they outlive other edits to it. */
  private readonly routeGates = new Map<string, Gate>();
  private isProtected = false;
  /** Requests in progress that started without `protect`. If it is turned on, they count against its slots. */
  private unprotected = 0;

  constructor(private readonly newGate: NewGate) {}

  get gates(): Gate[] {
    return [...(this.gate ? [this.gate] : []), ...this.routeGates.values()];
  }

  get isBusy(): boolean {
    return this.unprotected > 0 || this.gates.some(({ isBusy }) => isBusy);
  }

  /** @param capped its routes that have `max_slots` */
  configure({ protect, url }: Upstream, capped: readonly Route[], coordinator: Coordinator | undefined): void {
    const wasProtected = this.isProtected;
    this.isProtected = protect !== undefined;
    this.availability.configure(
      url.map((target) => target.url),
      this.isProtected,
    );
    if (protect) this.gate ??= this.newGate(undefined, this.availability);
    const takenSlots = (Number(this.isProtected) - Number(wasProtected)) * this.unprotected;
    if (protect) this.gate?.configure(protect, coordinator, takenSlots);
    else this.gate?.takeSlots(takenSlots);

    const wanted = new Set<string>();
    for (const route of capped) {
      const { pattern, max_slots } = route;
      if (!protect || !max_slots) continue;
      let name = pattern.kind === 'regex' ? pattern.regex.source : pattern.path;
      while (wanted.has(name)) name += ' again';
      const gate = this.routeGates.get(name) ?? this.newGate(name, this.availability);
      wanted.add(name);
      this.routeGates.set(name, gate);
      this.gateOfRoute.set(route, gate);
      gate.configure({ ...protect, rate: undefined, concurrency: { min: max_slots, max: max_slots } }, coordinator);
    }
    for (const [name, gate] of this.routeGates) {
      if (wanted.has(name) || gate.isBusy) continue;
      gate.stopSharing();
      this.routeGates.delete(name);
    }
  }

  countUnprotected(change: 1 | -1): void {
    this.unprotected += change;
    if (this.isProtected) this.gate?.takeSlots(change);
  }
}

/** A Service for each upstream, by its id. */
export class Services {
  /** A service that a reload removes is kept while it is busy, in case a later reload brings it back. */
  private readonly byId = new Map<string, Service>();
  /** A request may outlive its config. */
  private readonly byUpstream = new WeakMap<Upstream, Service>();

  constructor(
    private readonly clock: Clock,
    private readonly count: WaitingCount,
    private readonly coordinatorFor: ((scope: Scope) => Coordinator | undefined) | undefined,
  ) {}

  configure(upstreams: readonly Upstream[], routes: readonly Route[]): void {
    const wanted = new Set(upstreams.map(({ id }) => id));
    const capped = routes.filter(({ max_slots }) => max_slots);
    for (const [id, service] of this.byId) {
      if (wanted.has(id) || service.isBusy) continue;
      for (const gate of service.gates) gate.stopSharing();
      this.byId.delete(id);
    }
    for (const upstream of upstreams) {
      const { id, protect } = upstream;
      const newGate: NewGate = (cap, availability) =>
        new Gate(cap ? `${id} ${cap}` : id, availability, this.clock, this.count, cap !== undefined);
      const service = this.byId.get(id) ?? new Service(newGate);
      this.byId.set(id, service);
      this.byUpstream.set(upstream, service);
      const own = capped.filter((route) => route.upstream === upstream);
      service.configure(upstream, own, protect && this.coordinatorFor?.(protect.scope));
    }
  }

  of(upstream: Upstream): Service {
    const service = this.byUpstream.get(upstream);
    if (!service) throw new Error(`the upstream ${upstream.name} was never configured`);
    return service;
  }

  closeAt(time: number): void {
    for (const { gates } of this.byId.values()) for (const gate of gates) gate.closeAt(time);
  }
}
