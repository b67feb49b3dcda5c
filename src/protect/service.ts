import type { Route, Scope, Upstream } from '../config/model.js';
import type { Protection } from '../config/schema/upstreams.js';
import { slotsOf } from '../config/schema/targets.js';
import type { Clock } from '../util/time/clock.js';
import type { WaitingCount } from './admission.js';
import { Availability } from './availability.js';
import { Gate, type Cap } from './gate.js';
import type { Coordinator } from './sharing/coordinator.js';

/** @param name of the route or the target that it caps */
type NewGate = (availability: Availability, cap?: Cap, name?: string) => Gate;

/** What Weir knows of the service behind an upstream. It outlives reloads, even one that turns `protect` off or on. */
export class Service {
  readonly availability = new Availability();
  /**
   * Made when `protect` is first set. If `protect` is removed, requests already queued drain under the old settings.
   */
  gate: Gate | undefined;
  /** For routes with `max_slots`. Their requests pass that gate first, and then the upstream's. */
  readonly gateOfRoute = new WeakMap<Route, Gate>();
  /** The same by the route's path, so that they outlive other edits to it; and those of targets, by their ids. */
  private readonly caps: Record<Cap, Map<string, Gate>> = { max_slots: new Map(), target: new Map() };
  private protect: Protection | undefined;
  private coordinator: Coordinator | undefined;
  private isSticky = false;
  /** The slots of all the targets that are in use, if each has a cap. */
  private targetSlots = Infinity;
  /** Requests in progress that started without `protect`. If it is turned on, they count against its slots. */
  private unprotected = 0;

  constructor(private readonly newGate: NewGate) {}

  get gates(): Gate[] {
    return [...(this.gate ? [this.gate] : []), ...this.caps.max_slots.values(), ...this.caps.target.values()];
  }

  get isBusy(): boolean {
    return this.unprotected > 0 || this.gates.some(({ isBusy }) => isBusy);
  }

  /** @param capped its routes that have `max_slots` */
  configure({ protect, url, sticky }: Upstream, capped: readonly Route[], coordinator: Coordinator | undefined): void {
    const takenSlots = (Number(protect !== undefined) - Number(this.protect !== undefined)) * this.unprotected;
    [this.protect, this.coordinator, this.isSticky] = [protect, coordinator, sticky !== undefined];
    this.availability.configure(
      url.map((target) => target.url),
      protect !== undefined,
    );
    // A proxy soon knows better, from its targets' addresses and health.
    this.targetSlots = slotsOf(url.filter(({ backup, weight }) => !backup && weight > 0));
    if (protect) this.gate ??= this.newGate(this.availability);
    if (protect) this.gate?.configure(this.bounded(protect), coordinator, takenSlots);
    else this.gate?.takeSlots(takenSlots);

    const routes = new Map<string, Route>();
    for (const route of capped) {
      let name = route.pattern.kind === 'regex' ? route.pattern.regex.source : route.pattern.path;
      while (routes.has(name)) name += ' again';
      routes.set(name, route);
    }
    const gates = this.cap('max_slots', new Map(Array.from(routes, ([name, { max_slots = 1 }]) => [name, max_slots])));
    for (const [name, gate] of gates) this.gateOfRoute.set(routes.get(name)!, gate);
  }

  /** Returns a gate for each target that has slots of its own, by its id. */
  capTargets(slots: ReadonlyMap<string, number>): Map<string, Gate> {
    return this.cap('target', slots);
  }

  /** With no more slots than its targets have, a request that has passed the upstream's gate finds a free target. */
  limitTo(targetSlots: number): void {
    if (targetSlots === this.targetSlots) return;
    this.targetSlots = targetSlots;
    if (this.protect) this.gate?.configure(this.bounded(this.protect), this.coordinator);
  }

  countUnprotected(change: 1 | -1): void {
    this.unprotected += change;
    if (this.protect) this.gate?.takeSlots(change);
  }

  private bounded(protect: Protection): Protection {
    const { concurrency } = protect;
    // With no target up, requests still go on, to be refused at once.
    const most = Math.max(1, this.targetSlots);
    if (!concurrency || concurrency.max <= most) return protect;
    return { ...protect, concurrency: { min: Math.min(concurrency.min, most), max: most } };
  }

  private cap(cap: Cap, slotsByName: ReadonlyMap<string, number>): Map<string, Gate> {
    const { protect, coordinator } = this;
    const [known, wanted] = [this.caps[cap], new Map<string, Gate>()];
    for (const [name, slots] of protect ? slotsByName : []) {
      const gate = known.get(name) ?? this.newGate(this.availability, cap, name);
      known.set(name, gate);
      wanted.set(name, gate);
      gate.leavesRoom = cap === 'target' && this.isSticky;
      gate.configure({ ...protect!, rate: undefined, concurrency: { min: slots, max: slots } }, coordinator);
    }
    for (const [name, gate] of known) {
      if (wanted.has(name) || gate.isBusy) continue;
      gate.stopSharing();
      known.delete(name);
    }
    return wanted;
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
      const newGate: NewGate = (availability, cap, name) =>
        new Gate(name ? `${id} ${name}` : id, availability, this.clock, this.count, cap);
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
