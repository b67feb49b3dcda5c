import type { Protection } from '../../config/schema/upstreams.js';
import { SECOND } from '../../util/units.js';
import type { Kind } from '../learning/kind.js';
import { levelOf, SLOW_GAP } from '../queue/levels.js';
import type { Ticket } from '../queue/ticket.js';
import type { Room } from '../room.js';
import { Estimator } from './estimator.js';
import type { Sample } from './reading.js';
import { SlowAllowance } from './slow-allowance.js';

/** A kind that has failed this many times in a row, while others succeed, is broken rather than overloaded. */
const BROKEN_AFTER = 3;

/** Whether requests are being held back. */
interface Pressure {
  readonly waiting: number;
  readonly capacity: { readonly isFull: boolean };
}

/** An upstream's slots: how many there are, and how many are in use. */
export class Slots {
  inUse = 0;
  /** Set while another process does the estimating, and is given the samples. */
  passOn: ((sample: Sample) => void) | undefined;
  private fixed = Infinity;
  private estimator: Estimator | undefined;
  private readonly allowance = new SlowAllowance();
  private lastSuccess: { kind: Kind | undefined; at: number } = { kind: undefined, at: -Infinity };

  get limit(): number {
    return this.estimator?.limit ?? this.fixed;
  }

  /** The most that slow work may hold beside quick work. Only an estimated limit needs this further bound. */
  get mostSlow(): number {
    return this.estimator ? this.allowance.slots : Infinity;
  }

  /** Whether the limit may be several times as high within a few requests' time. */
  get isGrowingFast(): boolean {
    return this.estimator?.isOpening ?? false;
  }

  get isEstimated(): boolean {
    return this.estimator !== undefined;
  }

  /** Replaces this process's estimate of the limit with the leading process's. */
  follow(limit: number): void {
    if (limit > 0) this.estimator?.adopt(limit);
  }

  configure(bounds: Protection['concurrency']): void {
    this.fixed = bounds?.max ?? Infinity;
    if (!bounds || bounds.min === bounds.max) this.estimator = undefined;
    else if (this.estimator) this.estimator.setBounds(bounds.min, bounds.max);
    else this.estimator = new Estimator(bounds.min, bounds.max);
  }

  learn(sample: Sample, now: number): void {
    if (this.passOn) this.passOn(sample);
    else this.estimator?.observe(sample, now);
  }

  /** @param status undefined if no reply came */
  observe(ticket: Ticket, kind: Kind, status: number | undefined, gate: Pressure, room: Room, now: number): void {
    const { waiting, capacity } = gate;
    const { estimator, allowance, lastSuccess } = this;
    const { grantedAt, load, isTransfer } = ticket;
    if (!estimator || isTransfer) return;
    const failed = status === undefined || status === 429 || (status >= 500 && status <= 504 && status !== 501);
    kind.failures = failed ? kind.failures + 1 : 0;
    if (!failed) Object.assign(lastSuccess, { kind, at: now });
    if (kind.failures >= BROKEN_AFTER && lastSuccess.kind !== kind && now - lastSuccess.at < SECOND) return;

    const latency = now - grantedAt;
    const { slowRunning } = room;
    const isSlow =
      levelOf(latency) >= levelOf(room.ordinary) + SLOW_GAP &&
      levelOf(kind.expected ?? latency) > levelOf(room.ordinary) + 1;
    if (!isSlow) allowance.quickAnswered(latency, slowRunning);
    else if (!failed && waiting > 0) allowance.slowAnswered(slowRunning, now);
    // Slow work that has proved harmless is limited by the room that it must leave, so that counts as the limit.
    const isRoomShort = isSlow && slowRunning < allowance.slots - 1;
    const isHeldBack = load >= estimator.limit || (waiting > 0 && (isRoomShort || capacity.isFull));
    this.learn({ grantedAt, latency, load, failed, isHeldBack }, now);
  }
}
