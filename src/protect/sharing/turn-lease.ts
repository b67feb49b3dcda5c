import type { Protection } from '../../config/schema/upstreams.js';
import { INSTANT } from '../../util/time/deadline.js';
import { intervalOf, SLACK } from '../capacity/pacer.js';
import type { Bulletin, Row, Span } from './coordinator.js';

/**
 * The turns of a shared pace that one process has been dealt. All its times are on the coordinator's clock. A request
 * takes as many turns in a row as it costs. One that has passed is lost, since a late request would crowd another's.
 */
export class TurnLease {
  interval = 0;
  burst = 1;
  /** How many it has ever been dealt. */
  dealt = 0;
  /** The time of the first turn that nobody has been dealt. */
  paidAt = 0;
  private spans: Span[] = [];

  /** How long before its time a turn may be taken. */
  get advance(): number {
    return (this.burst - 1) * this.interval;
  }

  /** When the first turn that nobody has been dealt could be taken. */
  get undealtAt(): number {
    return this.paidAt - this.advance;
  }

  configure({ rate, burst = 1 }: Protection): void {
    if (intervalOf(rate) !== this.interval) [this.spans, this.paidAt] = [[], 0];
    [this.interval, this.burst] = [intervalOf(rate), burst];
  }

  /** Answers and bulletins come by different connections, so may overtake each other. */
  receive({ turns, paidAt }: Bulletin, me: Row, isLatest: boolean): void {
    const { spans } = this;
    this.dealt = Math.max(this.dealt, me.dealt);
    if (isLatest) this.paidAt = paidAt;
    for (const [owner, from, to] of turns) {
      if (owner !== me.owner || this.interval === 0) continue;
      const index = spans.findLastIndex(([other]) => other < from) + 1;
      const before = spans[index - 1];
      if (before && Math.abs(before[1] - from) < INSTANT) before[1] = to;
      else spans.splice(index, 0, [from, to]);
    }
  }

  /** When a request may next be sent; Infinity if it has no turns for it. */
  opensAt(cost: number, now: number): number {
    return (this.spanFor(cost, now)?.[0] ?? Infinity) - this.advance;
  }

  /** @param slack how late this request may be considered to be */
  spend(cost: number, now: number, slack: number): void {
    const span = this.spanFor(cost, now);
    if (span) span[0] = Math.min(span[1], Math.max(span[0], now - slack) + cost * this.interval);
  }

  count(now: number): number {
    this.dropPast(now);
    return this.spans.reduce((count, span) => count + this.turnsIn(span, now), 0);
  }

  /** Whether it will not use its last turns, and they can be taken back and would be of use `after` that time. */
  hasUnused(isNeeded: boolean, after: number, now: number): boolean {
    const last = this.spans.at(-1);
    if (last?.[1] !== this.paidAt || last[1] < Math.max(after, last[0] + this.interval / 2)) return false;
    return !isNeeded || this.turnsIn(last, now) === 0;
  }

  giveUpLast(): Span | undefined {
    return this.spans.pop();
  }

  private spanFor(cost: number, now: number): Span | undefined {
    this.dropPast(now);
    return this.spans.find((span) => this.turnsIn(span, now) >= cost);
  }

  private dropPast(now: number): void {
    const { spans } = this;
    while (spans[0] && (spans[0][1] < now - SLACK || spans[0][1] - spans[0][0] < INSTANT)) spans.shift();
  }

  private turnsIn([from, to]: Span, now: number): number {
    return Math.max(0, Math.floor((to - Math.max(from, now - SLACK) + INSTANT) / this.interval));
  }
}
