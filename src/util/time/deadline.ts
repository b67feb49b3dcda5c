import type { Clock, Timer } from './clock.js';

/** Below this, two times are the same time: it absorbs rounding in sums of milliseconds. */
export const INSTANT = 1e-3;

/**
 * A timer that never fires early and is cheap to move. Putting it off only stores a number,
 * so a busy connection can do that on every request.
 */
export class Deadline {
  private due = Infinity;
  private armedFor = Infinity;
  private timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly expire: () => void,
  ) {}

  /** Infinity while it is not set. */
  get time(): number {
    return this.due;
  }

  set(due: number): void {
    this.due = due;
    if (due < this.armedFor) this.arm();
  }

  /** Leaves the underlying timer running, on the bet that `set` follows soon. */
  suspend(): void {
    this.due = Infinity;
  }

  cancel(): void {
    this.timer?.cancel();
    this.timer = undefined;
    this.due = this.armedFor = Infinity;
  }

  private arm(): void {
    this.timer?.cancel();
    this.armedFor = this.due;
    this.timer = this.clock.after(this.due - this.clock.now(), () => this.check());
  }

  private check(): void {
    this.timer = undefined;
    this.armedFor = Infinity;
    if (this.due === Infinity) return;
    if (this.due - this.clock.now() > INSTANT) return this.arm();
    this.due = Infinity;
    this.expire();
  }
}
