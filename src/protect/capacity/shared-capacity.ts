import type { Protection } from '../../config/schema/upstreams.js';
import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Availability } from '../availability.js';
import type { Backlog, Demand } from '../queue/fair-queue.js';
import { Capacity } from './capacity.js';
import type { Coordinator, PermitGrant, PermitRequest } from './coordinator.js';
import { SLACK } from './pacer.js';
import type { Slots } from './slots.js';

/** A wake-up can be lost, so a process that waits also asks this often. */
const ASK_EVERY = 100;
/** A process that holds slots but wants no more renews them this often. That also restores them if Redis loses data. */
const RENEW_EVERY = 500;
/** After a failure, others may still be using their shares for this long. */
const RECOVERY = SECOND;
const MOST_WANTED = 500;
/** After missing its turns this many times in a row, a process sends late, so that an overloaded one is not starved. */
const MOST_MISSED_TURNS = 3;

export interface CapacityUser {
  readonly availability: Availability;
  demand(): Demand | undefined;
  /** There may be permits now, or it may be known that there are none. */
  capacityChanged(): void;
}

/** The last request to the coordinator, and its answer. */
interface Round {
  request: PermitRequest;
  grant: PermitGrant;
}

type State =
  /** The coordinator is down, so this process keeps to an equal share. */
  | { phase: 'alone' | 'closed' }
  /**
   * `current`: the coordinator is up to date. `due`: it must be asked again.
   * `asking`: a call is in flight. `overtaken`: a call is in flight, and another must follow it.
   */
  | { phase: 'current' | 'due' | 'asking' | 'overtaken'; last: Round | undefined };

/** An upstream's capacity, shared with other processes through a coordinator. */
export class SharedCapacity extends Capacity {
  private state: State;
  /** For each permit in hand, when its request may be sent. */
  private sendTimes: number[] = [];
  /** Turns that requests have taken beyond what their permits paid for. */
  private extraTurns = 0;
  private missedTurns = 0;
  /** Our clock minus the coordinator's, estimated from the quickest answer. */
  private clockOffset = Infinity;
  /** Until this time, just after an outage, a request needs a permit and must also fit this process's equal share. */
  private recoveredAt = -Infinity;
  private timer: Timer | undefined;

  constructor(
    slots: Slots,
    private settings: Protection,
    private readonly upstream: string,
    private readonly coordinator: Coordinator,
    private readonly user: CapacityUser,
    private readonly clock: Clock,
  ) {
    super(slots);
    this.state = coordinator.isUp ? { phase: 'current', last: undefined } : { phase: 'alone' };
    coordinator.watch(upstream, () => this.wake());
  }

  override configure(settings: Protection, now: number): void {
    this.settings = settings;
    super.configure(this.ownShare(), now);
    if (this.last || this.slots.inUse > 0) this.markDue();
  }

  override get opensAt(): number {
    const now = this.clock.now();
    const hasShare = this.slots.inUse < Math.max(1, Math.floor(this.slots.limit / this.coordinator.processes));
    if (!this.isSharing) return hasShare ? this.pacer.readyAt : Infinity;
    if (this.settings.rate) this.dropMissedTurns(now);
    const next = this.sendTimes[0] ?? Infinity;
    if (now >= this.recoveredAt) return next;
    return hasShare ? Math.max(next, this.pacer.readyAt) : Infinity;
  }

  override get isUndecided(): boolean {
    return this.isSharing && !this.shortage;
  }

  override get promised(): number {
    return this.sendTimes.length;
  }

  override take(cost: number, now: number, slack: number): number {
    const { last } = this;
    if (!last || now < this.recoveredAt) this.pacer.spend(cost, now, slack);
    this.slots.inUse++;
    if (!last) return this.slots.inUse * this.coordinator.processes;
    this.sendTimes.shift();
    this.missedTurns = 0;
    this.extraTurns += Math.max(0, cost - last.request.cost);
    return last.grant.held - this.sendTimes.length;
  }

  override waitFor({ requests, cost }: Backlog, start: number): number {
    if (!this.isSharing) return super.waitFor({ requests: requests * this.coordinator.processes, cost }, start);
    const { interval, shortage, slots } = this;
    const { burst = 1 } = this.settings;
    if (!shortage) return Math.max((cost + 1 - burst) * interval, slots.waitFor(requests - slots.limit), 0);
    const { askAgainAt, clients } = shortage.grant;
    const slowness = Math.max(1, clients / shortage.request.clients);
    const firstTurn = askAgainAt > 0 ? Math.max(0, askAgainAt + this.clockOffset - start) : 0;
    return Math.max(firstTurn + cost * interval * slowness, slots.waitFor(requests) * slowness);
  }

  override update(): void {
    const { state, last, shortage } = this;
    if (!this.isSharing) return;
    const demand = this.user.demand();
    // Permits that no request here can use are given up, so that other processes can have them.
    if (!demand) this.sendTimes = [];
    if (state.phase === 'asking' || state.phase === 'overtaken') return;
    const wants = Math.max(0, (demand?.requests ?? 0) - this.sendTimes.length);
    const hasFreed = last && this.slots.inUse + this.sendTimes.length < last.request.held + last.grant.turns.length;
    const hasNewDemand = shortage ? wants === 0 || demand?.lane !== shortage.request.lane : wants > 0;
    const hasNews = this.extraTurns > 0 || this.user.availability.unshared.length > 0;
    if (state.phase === 'due' || hasFreed || hasNewDemand || hasNews) void this.ask(wants, demand);
  }

  override close(): void {
    this.state = { phase: 'closed' };
    this.timer?.cancel();
  }

  private get isSharing(): boolean {
    return 'last' in this.state;
  }

  private get last(): Round | undefined {
    return 'last' in this.state ? this.state.last : undefined;
  }

  /** The last round, if it granted fewer permits than were wanted. */
  private get shortage(): Round | undefined {
    const { last } = this;
    return last && last.grant.turns.length < last.request.wants ? last : undefined;
  }

  private get interval(): number {
    const { rate } = this.settings;
    return rate ? rate.period / rate.count : 0;
  }

  private ownShare(): Protection {
    const { rate, burst = 1 } = this.settings;
    const { processes } = this.coordinator;
    const ownRate = rate && { ...rate, count: rate.count / processes };
    return { ...this.settings, rate: ownRate, burst: Math.max(1, Math.floor(burst / processes)) };
  }

  /** Sending a paced request late would crowd the one that another process sends next. */
  private dropMissedTurns(now: number): void {
    const isMissed = (): boolean => (this.sendTimes[0] ?? Infinity) < now - SLACK;
    if (!isMissed() || this.missedTurns >= MOST_MISSED_TURNS) return;
    while (isMissed()) this.sendTimes.shift();
    this.missedTurns++;
  }

  private markDue(): void {
    const { state } = this;
    if (state.phase === 'current') state.phase = 'due';
    else if (state.phase === 'asking') state.phase = 'overtaken';
  }

  /** The coordinator has permits for this process, or has gone down, or has come back; or it is time to ask again. */
  private wake(): void {
    const now = this.clock.now();
    if (this.state.phase === 'closed') return;
    if (!this.coordinator.isUp) {
      this.state = { phase: 'alone' };
      this.sendTimes = [];
      this.pacer.configure(this.ownShare(), now);
    } else if (this.state.phase === 'alone') {
      this.state = { phase: 'due', last: undefined };
      this.recoveredAt = now + RECOVERY;
    } else {
      this.markDue();
    }
    this.user.capacityChanged();
  }

  private async ask(wants: number, demand: Demand | undefined): Promise<void> {
    const askedAt = this.clock.now();
    const request = this.requestFor(wants, demand, askedAt);
    const asking: State = { phase: 'asking', last: this.last };
    this.state = asking;
    this.extraTurns = 0;
    const grant = await this.coordinator.allot(this.upstream, request).catch(() => undefined);
    // After a failure, asking again at once could spin.
    if (!grant) await new Promise<void>((resolve) => this.clock.idly(ASK_EVERY, resolve));
    // An answer from before an outage says nothing of the state after it.
    if (this.state !== asking) return;
    const isDue = asking.phase === 'overtaken' || !grant;
    this.state = { phase: isDue ? 'due' : 'current', last: grant ? { request, grant } : asking.last };
    if (grant) this.accept(request, grant, askedAt);
    this.user.capacityChanged();
  }

  private requestFor(wants: number, demand: Demand | undefined, now: number): PermitRequest {
    const { slots } = this;
    return {
      owner: this.coordinator.owner,
      slots: slots.limit < Infinity ? slots.limit : 0,
      isEstimated: slots.isEstimated,
      interval: this.interval,
      burst: this.settings.burst ?? 1,
      held: slots.inUse + this.sendTimes.length,
      wants: Math.min(wants, MOST_WANTED),
      lane: demand?.lane ?? 0,
      clients: demand?.clients ?? 1,
      cost: demand?.cost ?? 1,
      extraTurns: this.extraTurns,
      pauses: this.user.availability.unshared.splice(0).map(([target, until]) => [target, until - now]),
    };
  }

  private accept(request: PermitRequest, grant: PermitGrant, askedAt: number): void {
    // The coordinator read its clock between our asking and now, which also corrects for any drift or jump.
    const offset = Math.min(Math.max(this.clockOffset, askedAt - grant.now), this.clock.now() - grant.now);
    this.clockOffset = offset;
    for (const turn of grant.turns) this.sendTimes.push(turn + offset);
    if (!grant.leads) this.slots.follow(grant.slots);
    for (const [target, until] of grant.pauses) this.user.availability.learn(target, until + offset);

    this.timer?.cancel();
    const pacedIn = grant.askAgainAt > 0 ? grant.askAgainAt - grant.now : Infinity;
    const delay = this.shortage ? Math.min(ASK_EVERY, pacedIn) : RENEW_EVERY;
    if (request.held + request.wants > 0 || grant.turns.length > 0)
      this.timer = this.clock.idly(delay, () => this.wake());
  }
}
