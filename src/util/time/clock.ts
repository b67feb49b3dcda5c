import { performance } from 'node:perf_hooks';

export interface Timer {
  cancel(): void;
}

/** All times and durations in Weir are milliseconds. */
export interface Clock {
  /** Never goes back, whatever is done to the system's date. */
  now(): number;
  /** Time since the Unix epoch, for calendars and logs. */
  wall(): number;
  /** May fire a millisecond early, so a caller that needs exactness checks `now()`. */
  after(delay: number, fire: () => void): Timer;
  /** Like `after`, for housekeeping that must not keep the process alive. */
  idly(delay: number, fire: () => void): Timer;
}

/** Node fires a longer timer at once. */
const LONGEST_DELAY = 2 ** 31 - 1;

class SystemTimer implements Timer {
  private readonly handle: NodeJS.Timeout;

  constructor(delay: number, fire: () => void, keepsAlive: boolean) {
    this.handle = setTimeout(fire, Math.min(Math.max(Math.ceil(delay), 1), LONGEST_DELAY));
    if (!keepsAlive) this.handle.unref();
  }

  cancel(): void {
    clearTimeout(this.handle);
  }
}

export const systemClock: Clock = {
  now: () => performance.now(),
  wall: () => Date.now(),
  after: (delay, fire) => new SystemTimer(delay, fire, true),
  idly: (delay, fire) => new SystemTimer(delay, fire, false),
};

/** Calls `tick` every `period` until cancelled, without keeping the process alive. */
export function every(clock: Clock, period: number, tick: () => void): Timer {
  const fire = (): void => {
    timer = clock.idly(period, fire);
    tick();
  };
  let timer = clock.idly(period, fire);
  return { cancel: () => timer.cancel() };
}
