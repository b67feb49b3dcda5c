import type { Scope, Upstream } from '../config/model.js';
import type { Clock } from '../util/time/clock.js';
import { Availability } from './availability.js';
import type { Coordinator } from './capacity/coordinator.js';
import { Gate, type WaitingCount } from './gate.js';

/** What Weir knows of the service behind an upstream. It outlives reloads, even one that turns `protect` off or on. */
export class Service {
  readonly availability = new Availability();
  /**
   * Made when `protect` is first set. If `protect` is removed, requests already queued drain under the old settings.
   */
  gate: Gate | undefined;
  private isProtected = false;
  /** Requests in progress that started without `protect`. If it is turned on, they count against its slots. */
  private unprotected = 0;

  constructor(private readonly newGate: (availability: Availability) => Gate) {}

  get isBusy(): boolean {
    return this.unprotected > 0 || (this.gate?.isBusy ?? false);
  }

  configure({ protect, url }: Upstream, coordinator: Coordinator | undefined): void {
    const wasProtected = this.isProtected;
    this.isProtected = protect !== undefined;
    this.availability.configure(
      url.map((target) => target.url),
      this.isProtected,
    );
    if (protect) this.gate ??= this.newGate(this.availability);
    const takenSlots = (Number(this.isProtected) - Number(wasProtected)) * this.unprotected;
    if (protect) this.gate?.configure(protect, coordinator, takenSlots);
    else this.gate?.takeSlots(takenSlots);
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

  configure(upstreams: readonly Upstream[]): void {
    const wanted = new Set(upstreams.map(({ id }) => id));
    for (const [id, service] of this.byId) if (!wanted.has(id) && !service.isBusy) this.byId.delete(id);
    for (const upstream of upstreams) {
      const { id, protect } = upstream;
      const service =
        this.byId.get(id) ?? new Service((availability) => new Gate(id, availability, this.clock, this.count));
      this.byId.set(id, service);
      this.byUpstream.set(upstream, service);
      service.configure(upstream, protect && this.coordinatorFor?.(protect.scope));
    }
  }

  of(upstream: Upstream): Service {
    const service = this.byUpstream.get(upstream);
    if (!service) throw new Error(`the upstream ${upstream.name} was never configured`);
    return service;
  }

  closeAt(time: number): void {
    for (const { gate } of this.byId.values()) gate?.closeAt(time);
  }
}
