import { MINUTE, SECOND } from '../util/units.js';

const STRIKES = 3;
const LONGEST_PAUSE = 2 * MINUTE;

interface Pause {
  until: number;
  probing: boolean;
}

/** Targets that have asked for a pause. When one runs out, a single request probes before the rest follow. */
export class Availability {
  /** Pauses that began here, for other processes to be told of. */
  unshared: [target: string, until: number][] = [];
  private targets: readonly string[] = [];
  private isUp!: (target: string) => boolean;
  private readonly strikes = new Map<string, number>();
  private readonly paused = new Map<string, Pause>();

  configure(targets: readonly string[], isUp: (target: string) => boolean): void {
    this.targets = targets;
    this.isUp = isUp;
    for (const known of [this.strikes, this.paused]) {
      for (const target of known.keys()) if (!targets.includes(target)) known.delete(target);
    }
  }

  has(target: string): boolean {
    return this.paused.size > 0 && this.paused.has(target);
  }

  /** When some target can next be sent a request; Infinity while that depends on a probe. */
  get opensAt(): number {
    if (this.paused.size === 0) return -Infinity;
    const times = this.targets.filter(this.isUp).map((target) => {
      const pause = this.paused.get(target);
      return pause ? (pause.probing ? Infinity : pause.until) : -Infinity;
    });
    // With every target down, requests go on to be refused at once.
    return times.length > 0 ? Math.min(...times) : -Infinity;
  }

  /** A target whose pause has run out, now marked as being probed. */
  claimProbe(now: number): string | undefined {
    if (this.paused.size === 0) return undefined;
    for (const [target, pause] of this.paused) {
      if (pause.probing || pause.until > now || !this.isUp(target)) continue;
      pause.probing = true;
      return target;
    }
    return undefined;
  }

  /** The probe ended with no reply from that target, so another request may try. */
  abandonProbe(target: string): void {
    const pause = this.paused.get(target);
    if (pause) pause.probing = false;
  }

  /**
   * Takes note of a reply.
   * @param asksFor how long a pause the reply asks for, if it does
   */
  replied(target: string, asksFor: number | undefined, isProbe: boolean, now: number): void {
    // Replies to requests sent before the pause say nothing new.
    if (this.has(target) && !isProbe) return;
    if (asksFor === undefined) {
      if (this.strikes.size > 0) this.strikes.delete(target);
      if (isProbe) this.paused.delete(target);
      return;
    }
    const strikes = (this.strikes.get(target) ?? 0) + 1;
    this.strikes.set(target, strikes);
    if (strikes < STRIKES && !isProbe) return;
    const until = now + Math.min(asksFor, LONGEST_PAUSE);
    this.learn(target, until);
    this.unshared = [...this.unshared.filter(([other]) => other !== target), [target, until]];
  }

  /** Starts or lengthens a pause. */
  learn(target: string, until: number): void {
    if (!this.targets.includes(target)) return;
    this.paused.set(target, { until: Math.max(until, this.paused.get(target)?.until ?? 0), probing: false });
  }
}

/** RFC 9110, section 10.2.3: seconds, or a date. */
export function parseRetryAfter(value: string | undefined, wall: number): number | undefined {
  if (value === undefined) return undefined;
  const delay = /^\d+(\.\d+)?$/.test(value.trim()) ? Number(value) * SECOND : Date.parse(value) - wall;
  return Number.isNaN(delay) ? undefined : Math.max(0, delay);
}
