import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Protection } from '../../config/schema/upstreams.js';
import type { PermitGrant, PermitRequest, Coordinator } from './coordinator.js';
import type { Backlog, Demand } from '../queue/fair-queue.js';
import { SLACK } from './pacer.js';
import type { Availability } from '../availability.js';
import { Capacity } from './capacity.js';

/** A wake-up can be lost, so a process that waits also asks this often. */
const ASK_EVERY = 100;
/** One that only holds slots renews them this often, which also restores them soon if Redis loses its data. */
const RENEW_EVERY = 500;
/** After a failure, others may still be using their shares for this long. */
const RECOVERY = SECOND;
const MOST_WANTED = 500;
/** So that a process too busy ever to be on time still gets somewhere. */
const MOST_MISSED_TURNS = 3;

export interface CapacityUser {
  readonly pauses: Availability;
  demand(): Demand | undefined;
  /** There may be permits now, or it may be known that there are none. */
  capacityChanged(): void;
}

/** An upstream's capacity, shared with other processes. While the coordinator is down, each has an equal share. */
export class SharedCapacity extends Capacity {
  private settings!: Protection;
  /** For each permit in hand, when its request may be sent. */
  private permits: number[] = [];
  private claimed: PermitRequest | undefined;
  private latest: PermitGrant | undefined;
  private isAsking = false;
  private isStale = false;
  private extraTurns = 0;
  private missedTurns = 0;
  /** Our clock, less the coordinator's, as the quickest answer has shown it. */
  private clockOffset = Infinity;
  private aloneUntil = -Infinity;
  private timer: Timer | undefined;

  constructor(
    private readonly upstream: string,
    readonly coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    super();
    coordinator.watch(upstream, () => this.wake());
  }

  override configure(settings: Protection, now: number): void {
    this.settings = settings;
    super.configure(this.ownShare(), now);
    this.isStale = this.claimed !== undefined;
  }

  override get opensAt(): number {
    const now = this.clock.now();
    const share = this.slots.inUse < Math.max(1, Math.floor(this.slots.limit / this.coordinator.processes));
    if (!this.coordinator.isUp) return share ? this.pacer.readyAt : Infinity;
    // Sending a paced request late would crowd the one that another process sends next.
    while (this.settings.rate && this.permits[0]! < now - SLACK && this.missedTurns < MOST_MISSED_TURNS) {
      while (this.permits[0]! < now - SLACK) this.permits.shift();
      this.missedTurns++;
    }
    if (now < this.aloneUntil) return share ? Math.max(this.permits[0] ?? Infinity, this.pacer.readyAt) : Infinity;
    return this.permits[0] ?? Infinity;
  }

  override get isUndecided(): boolean {
    return this.coordinator.isUp && !this.isScarce;
  }

  override get promised(): number {
    return this.permits.length;
  }

  override take(cost: number, now: number, slack: number): number {
    if (!this.coordinator.isUp || now < this.aloneUntil) this.pacer.spend(cost, now, slack);
    this.slots.inUse++;
    if (!this.coordinator.isUp) return this.slots.inUse * this.coordinator.processes;
    this.permits.shift();
    this.missedTurns = 0;
    this.extraTurns += Math.max(0, cost - this.claimed!.cost);
    return this.latest!.held - this.permits.length;
  }

  override owe(cost: number, now: number): void {
    if (!this.coordinator.isUp) return super.owe(cost, now);
    this.extraTurns += cost;
    this.update();
  }

  override waitFor({ requests, cost }: Backlog, start: number): number {
    const { isUp, processes } = this.coordinator;
    if (!isUp) return super.waitFor({ requests: requests * processes, cost }, start);
    const { rate, burst = 1 } = this.settings;
    const interval = rate ? rate.period / rate.count : 0;
    if (!this.isScarce)
      return Math.max((cost + 1 - burst) * interval, this.slots.waitFor(requests - this.slots.limit), 0);
    const { askAgainAt, clients } = this.latest!;
    const slowness = Math.max(1, clients / this.claimed!.clients);
    const firstTurn = askAgainAt > 0 ? Math.max(0, askAgainAt + this.clockOffset - start) : 0;
    return Math.max(firstTurn + cost * interval * slowness, this.slots.waitFor(requests) * slowness);
  }

  override update(): void {
    if (!this.coordinator.isUp) return;
    const demand = this.user.demand();
    // A permit that nobody here can use now belongs to someone else.
    if (!demand) this.permits = [];
    if (this.isAsking) return;
    const { claimed, latest } = this;
    const hasFreed =
      this.slots.inUse + this.permits.length < (claimed ? claimed.held + (latest?.turns.length ?? 0) : 0);
    const wants = Math.max(0, (demand?.requests ?? 0) - this.permits.length);
    const isNews = this.isScarce ? wants === 0 || demand!.lane !== claimed!.lane : wants > 0;
    if (hasFreed || isNews || this.isStale || this.extraTurns > 0 || this.user.pauses.unshared.length > 0) {
      void this.ask(wants, demand);
    }
  }

  /** Whether the coordinator has said that some must wait. */
  private get isScarce(): boolean {
    return this.latest !== undefined && this.latest.turns.length < this.claimed!.wants;
  }

  private ownShare(): Protection {
    const { rate, burst = 1 } = this.settings;
    const { processes } = this.coordinator;
    const ownRate = rate && { ...rate, count: rate.count / processes };
    return { ...this.settings, rate: ownRate, burst: Math.max(1, Math.floor(burst / processes)) };
  }

  private wake(): void {
    const now = this.clock.now();
    if (!this.coordinator.isUp) {
      this.permits = [];
      this.latest = undefined;
      this.aloneUntil = Infinity;
      this.pacer.configure(this.ownShare(), now);
    } else if (this.aloneUntil === Infinity) {
      this.aloneUntil = now + RECOVERY;
    }
    this.isStale = true;
    this.user.capacityChanged();
  }

  private async ask(wants: number, demand: Demand | undefined): Promise<void> {
    const { rate, burst = 1 } = this.settings;
    const askedAt = this.clock.now();
    const request: PermitRequest = {
      owner: this.coordinator.owner,
      slots: this.slots.limit < Infinity ? this.slots.limit : 0,
      isEstimated: this.slots.isEstimated,
      interval: rate ? rate.period / rate.count : 0,
      burst,
      held: this.slots.inUse + this.permits.length,
      wants: Math.min(wants, MOST_WANTED),
      lane: demand?.lane ?? 0,
      clients: demand?.clients ?? 1,
      cost: demand?.cost ?? 1,
      extraTurns: this.extraTurns,
      pauses: this.user.pauses.unshared.splice(0).map(([target, until]) => [target, until - askedAt]),
    };
    [this.isAsking, this.isStale, this.extraTurns] = [true, false, 0];
    const grant = await this.coordinator.allot(this.upstream, request).catch(() => undefined);
    if (grant) this.accept(request, grant, askedAt);
    // Asking again at once could spin.
    else await new Promise<void>((resolve) => this.clock.idly(ASK_EVERY, resolve));
    this.isAsking = false;
    this.user.capacityChanged();
  }

  private accept(request: PermitRequest, grant: PermitGrant, askedAt: number): void {
    const now = this.clock.now();
    // The coordinator read its clock between our asking and now, which also corrects for any drift or jump.
    const offset = (this.clockOffset = Math.min(Math.max(this.clockOffset, askedAt - grant.now), now - grant.now));
    [this.claimed, this.latest] = [request, grant];
    for (const turn of grant.turns) this.permits.push(turn + offset);
    if (!grant.leads) this.slots.follow(grant.slots);
    for (const [target, until] of grant.pauses) this.user.pauses.learn(target, until + offset);

    this.timer?.cancel();
    const pacedIn = grant.askAgainAt > 0 ? grant.askAgainAt - grant.now : Infinity;
    const delay = this.isScarce ? Math.min(ASK_EVERY, pacedIn) : RENEW_EVERY;
    if (request.held + request.wants > 0 || grant.turns.length > 0)
      this.timer = this.clock.idly(delay, () => this.wake());
  }
}
