import { MINUTE, SECOND } from '../util/units.js';

const STRIKES = 3;
const LONGEST_PAUSE = 2 * MINUTE;

interface Pause {
  until: number;
  probing: boolean;
}

/**
 * Which of an upstream's targets may be sent a request: those that are neither down nor paused. A target pauses when
 * its replies ask for that. Once the pause has run out, a single request probes it before the rest follow.
 */
export class Availability {
  /** Pauses that began here, for other processes to be told of. */
  unshared: [target: string, until: number][] = [];
  /** Called when a target goes down or comes back. */
  onChange: (() => void) | undefined;
  private targets: readonly string[] = [];
  private canPause = false;
  private readonly down = new Set<string>();
  private readonly strikes = new Map<string, number>();
  private readonly paused = new Map<string, Pause>();

  /** @param canPause false if there is no gate to hold requests back, and so nothing to end a pause */
  configure(targets: readonly string[], canPause: boolean): void {
    this.targets = targets;
    this.canPause = canPause;
    for (const known of [this.down, this.strikes, this.paused]) {
      for (const target of known.keys()) if (!targets.includes(target)) known.delete(target);
    }
    if (!canPause) this.paused.clear();
  }

  isUp(target: string): boolean {
    return this.down.size === 0 || !this.down.has(target);
  }

  isPaused(target: string): boolean {
    return this.paused.size > 0 && this.paused.has(target);
  }

  isAvailable(target: string): boolean {
    return this.isUp(target) && !this.isPaused(target);
  }

  /** Whether no other target is up. */
  isLast(target: string): boolean {
    return this.targets.every((other) => other === target || !this.isUp(other));
  }

  get targetsUp(): number {
    return this.targets.length - this.down.size;
  }

  setUp(target: string, isUp: boolean): void {
    if (isUp === this.isUp(target)) return;
    if (isUp) this.down.delete(target);
    else this.down.add(target);
    this.onChange?.();
  }

  /** When some target can next be sent a request; Infinity while that depends on a probe. */
  get opensAt(): number {
    if (this.paused.size === 0) return -Infinity;
    const times = this.targets
      .filter((target) => this.isUp(target))
      .map((target) => {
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
    if (this.isPaused(target) && !isProbe) return;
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

  /** Starts or lengthens a pause, whether it began here or in another process. */
  learn(target: string, until: number): void {
    if (!this.canPause || !this.targets.includes(target)) return;
    this.paused.set(target, { until: Math.max(until, this.paused.get(target)?.until ?? 0), probing: false });
  }
}

/** RFC 9110, section 10.2.3: seconds, or a date. */
export function parseRetryAfter(value: string | undefined, wall: number): number | undefined {
  if (value === undefined) return undefined;
  const delay = /^\d+(\.\d+)?$/.test(value.trim()) ? Number(value) * SECOND : Date.parse(value) - wall;
  return Number.isNaN(delay) ? undefined : Math.max(0, delay);
}
