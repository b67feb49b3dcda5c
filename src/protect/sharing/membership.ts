import type { Clock } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import { sum } from './apportion.js';
import { CallBudget } from './call-budget.js';
import { leaving, type Bulletin, type Call, type Coordinator } from './coordinator.js';
import { RemoteClock } from './remote-clock.js';
import { Roster } from './roster.js';

const RENEW_EVERY = SECOND;
/** One that hears no bulletins must ask, to know what the others do. */
const POLL_EVERY = 100;
const DORMANT_RENEW_EVERY = 30 * SECOND;
/** A renewal may be this late before the others take the process for silent. */
const GRACE = SECOND / 2;
const RETRY_AFTER = 100;

/** Is given each bulletin once the roster has it, and none when the coordinator goes down or comes back. */
type Observer = (bulletin?: Bulletin) => void;

/** One process's standing with an upstream's coordinator: its calls, its lease, and what it knows of the others. */
export class Membership {
  readonly roster: Roster;
  readonly remote = new RemoteClock();
  readonly budget: CallBudget;
  /** Until this time the coordinator keeps its slots for it. A dormant process has no lease. */
  leasedUntil = -Infinity;
  last: Call | undefined;
  calledAt = -Infinity;
  callsInFlight = 0;
  /** Set by a failure, after which calling again at once could spin. */
  private retryAt: number | undefined;
  /** After an outage, the others have until this time to come back. */
  private regroupsUntil = -Infinity;
  private unwatch: (() => void) | undefined;

  constructor(
    private readonly upstream: string,
    readonly coordinator: Coordinator,
    private readonly clock: Clock,
    private readonly observer: Observer,
  ) {
    this.roster = new Roster(coordinator.owner);
    this.budget = new CallBudget(coordinator.requestsPerCall);
    this.unwatch = coordinator.watch(upstream, (bulletin) => (bulletin ? this.hear(bulletin) : this.changed()));
  }

  /** How many processes share the upstream. Until it has been told, it assumes that all do. */
  get processes(): number {
    return this.roster.members.length || this.coordinator.processes;
  }

  get isLeased(): boolean {
    return this.leasedUntil > -Infinity;
  }

  /** How long a slot or a place stays with one process while others want it, so that moving it wastes little. */
  get tenure(): number {
    return Math.max(5 * this.coordinator.requestsPerCall, 12 * this.remote.roundTrip, 20);
  }

  get renewsAt(): number {
    const { last, coordinator } = this;
    if (!coordinator.isUp || !this.unwatch) return Infinity;
    if (!last || this.retryAt !== undefined) return this.retryAt ?? -Infinity;
    return this.calledAt + (coordinator.isListening || last.manner === 'quiet' ? last.renewsIn - GRACE : POLL_EVERY);
  }

  get mayCall(): boolean {
    return this.coordinator.isUp && this.unwatch !== undefined && this.clock.now() >= (this.retryAt ?? 0);
  }

  call(figures: Omit<Call, 'owner' | 'renewsIn' | 'lead' | 'isListening' | 'manner'>, isDormant: boolean): void {
    const { coordinator, roster, clock } = this;
    const { owner, isListening } = coordinator;
    const renewsIn = (isDormant ? DORMANT_RENEW_EVERY : RENEW_EVERY) + GRACE;
    const manner = isDormant && roster.me?.state === 'dormant' && figures.pauses.length === 0 ? 'quiet' : 'open';
    const call: Call = (this.last = { ...figures, owner, renewsIn, lead: this.remote.lead, isListening, manner });
    const [askedAt, known] = [(this.calledAt = clock.now()), roster.version];
    this.retryAt = undefined;
    this.callsInFlight++;
    const settle = (bulletin: Bulletin | undefined): void => {
      const now = clock.now();
      this.callsInFlight--;
      if (!this.unwatch) return;
      if (!bulletin) {
        this.retryAt = now + RETRY_AFTER;
        return this.observer();
      }
      this.remote.answered(askedAt, bulletin.now, now);
      this.leasedUntil = isDormant ? -Infinity : askedAt + renewsIn;
      roster.accept(bulletin, known, now < this.regroupsUntil);
      this.pass(bulletin, now);
    };
    coordinator.call(this.upstream, call).then(settle, () => settle(undefined));
  }

  /** Frees its slots, rather than leaving them to lapse. */
  leave(): void {
    const { coordinator, last } = this;
    this.unwatch?.();
    this.unwatch = undefined;
    if (last && coordinator.isUp) coordinator.call(this.upstream, leaving(last)).catch(() => {});
  }

  private hear(bulletin: Bulletin): void {
    const now = this.clock.now();
    this.remote.heard(bulletin.now, now);
    this.roster.hear(bulletin);
    if (this.roster.me) this.pass(bulletin, now);
  }

  private pass(bulletin: Bulletin, now: number): void {
    this.budget.count(sum(this.roster.members.map(({ served }) => served)), this.processes, now);
    this.observer(bulletin);
  }

  private changed(): void {
    this.retryAt = 0;
    this.regroupsUntil = this.clock.now() + RENEW_EVERY + GRACE;
    this.observer();
  }
}
