/**
 * Whether one kind's or one client's requests are still being answered. As with TCP's window, only a few may be sent
 * beyond the last timely answer before the next is in doubt. So a hang shows as soon as it starts, not when it ends.
 */
export class Progress {
  running = 0;
  answeredAt = -Infinity;
  /** Sent since `answeredAt`, and still running. */
  unanswered = 0;
  /** Set while tickets wait because this is in doubt. */
  hasWaiters = false;

  /** @param window how many may be unanswered */
  constructor(public window: number) {}

  get isInDoubt(): boolean {
    return this.unanswered >= Math.floor(this.window);
  }

  /**
   * A window that was filled for no reason widens, and then narrows again slowly. So it comes to fit the usual bursts.
   * @param leastWindow the window when nothing else is running
   */
  answered(leastWindow: number, now: number): void {
    const { window } = this;
    const learnt = this.isInDoubt ? window + Math.max(1, window / 4) : window - 1 / (10 * window);
    this.window = Math.max(learnt, leastWindow + Math.sqrt(this.running));
    this.answeredAt = now;
    this.unanswered = 0;
  }

  /** A request that was counted as unanswered at `sentAt` no longer is. */
  forget(sentAt: number): void {
    if (sentAt >= this.answeredAt && this.unanswered > 0) this.unanswered--;
  }
}
