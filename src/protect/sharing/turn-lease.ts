import { INSTANT } from '../../util/time/deadline.js';
import { SLACK, type Pace } from '../capacity/pacer.js';
import type { Span } from './coordinator.js';

/**
 * The turns of a shared pace that one process has been dealt, on the coordinator's clock. A request takes as many in a
 * row as it costs. One that has passed is lost, since a request sent late would crowd another process's.
 */
export class TurnLease {
  /** How many it has ever been dealt. */
  dealt = 0;
  /** The time of the next turn that nobody has been dealt. */
  paidAt = 0;
  private spans: Span[] = [];

  constructor(private readonly pace: Pace) {}

  receive([from, to]: Span): void {
    const { spans } = this;
    // Answers and bulletins come by different connections, so may overtake each other.
    const index = spans.findLastIndex(([other]) => other < from) + 1;
    const before = spans[index - 1];
    if (before && Math.abs(before[1] - from) < INSTANT) before[1] = to;
    else spans.splice(index, 0, [from, to]);
  }

  /** When a request may next be sent; Infinity if it has no turns for it. */
  opensAt(cost: number, now: number): number {
    const span = this.spanFor(cost, now);
    return span ? span[0] - (this.pace.burst - 1) * this.pace.interval : Infinity;
  }

  spend(cost: number, now: number, slack: number): void {
    const span = this.spanFor(cost, now);
    if (span) span[0] = Math.min(span[1], Math.max(span[0], now - slack) + cost * this.pace.interval);
  }

  count(now: number): number {
    let count = 0;
    for (const span of this.spans) count += this.turnsIn(span, now);
    return count;
  }

  /** Whether its last turns could be taken back, and are worth a call. */
  hasUnused(isNeeded: boolean, after: number, now: number): boolean {
    const last = this.spans.at(-1);
    if (last?.[1] !== this.paidAt || last[1] < Math.max(after, last[0] + this.pace.interval / 2)) return false;
    return !isNeeded || this.turnsIn(last, now) === 0;
  }

  giveUpLast(): Span | undefined {
    return this.spans.pop();
  }

  clear(): void {
    this.spans = [];
  }

  private spanFor(cost: number, now: number): Span | undefined {
    const { spans } = this;
    while (spans[0] && (spans[0][1] < now - SLACK || spans[0][1] - spans[0][0] < INSTANT)) spans.shift();
    return spans.find((span) => this.turnsIn(span, now) >= cost);
  }

  private turnsIn([from, to]: Span, now: number): number {
    return Math.max(0, Math.floor((to - Math.max(from, now - SLACK) + INSTANT) / this.pace.interval));
  }
}
