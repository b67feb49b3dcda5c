import type { Clock } from '../util/time/clock.js';
import { Deadline } from '../util/time/deadline.js';

/** Times a client that is sending or taking a body, and gives up on one that moves no byte for `longestStall`. */
export class StallTimer extends Deadline {
  constructor(
    clock: Clock,
    private readonly longestStall: number,
    giveUp: () => void,
  ) {
    super(clock, giveUp);
  }

  /** The next move is the client's. */
  wait(): void {
    this.set(this.clock.now() + this.longestStall);
  }
}
