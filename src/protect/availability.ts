import type { Words } from './learning/words.js';
import { opensAt, Pauses, type Objection, type Pause } from './pauses.js';
import type { Applicant } from './queue/ticket.js';

type Asker = Pick<Applicant, 'words' | 'target'>;

/**
 * Which of an upstream's targets may be sent a request: those that are neither down nor paused. A target is a URL here,
 * with all its addresses, since a vendor's pause is meant for all of them. Where a method takes a request or its
 * `words`, leaving that out asks only about pauses of whole targets.
 */
export class Availability {
  /** Pauses that began here, for other processes to be told of. */
  unshared: [name: string, until: number][] = [];
  /** Called when a target goes down or comes back. */
  onChange: (() => void) | undefined;
  private targets: readonly string[] = [];
  private canPause = false;
  private readonly down = new Set<string>();
  private readonly pauses = new Pauses();

  /** @param canPause false if there is no gate to hold requests back, and so nothing to end a pause */
  configure(targets: readonly string[], canPause: boolean): void {
    this.targets = targets;
    this.canPause = canPause;
    for (const target of this.down) if (!targets.includes(target)) this.down.delete(target);
    this.pauses.keepOnly(canPause ? targets : []);
  }

  get hasPauses(): boolean {
    return this.pauses.byName.size > 0;
  }

  isUp(target: string): boolean {
    return this.down.size === 0 || !this.down.has(target);
  }

  /** Whether it has asked to be spared anything, and that time has not yet run out or is being probed. */
  isPaused(target: string, now: number): boolean {
    return [...this.pauses.byName.values()].some((pause) => pause.target === target && opensAt(pause) > now);
  }

  isAvailable(target: string, words?: Words): boolean {
    return this.isUp(target) && !(this.hasPauses && this.pauses.covering(target, words));
  }

  setUp(target: string, isUp: boolean): void {
    if (isUp === this.isUp(target)) return;
    if (isUp) this.down.delete(target);
    else this.down.add(target);
    this.onChange?.();
  }

  /** When some target can next be sent the request; Infinity while that depends on a probe. */
  opensAt(request?: Asker): number {
    if (!this.hasPauses) return -Infinity;
    const [up, words] = [this.targetsFor(request), request?.words];
    // With every target down, requests go on to be refused at once.
    return up.length > 0 ? Math.min(...up.map((target) => opensAt(this.pauses.covering(target, words)))) : -Infinity;
  }

  nextPauseEnd(now: number): number {
    let next = Infinity;
    for (const { until } of this.hasPauses ? this.pauses.byName.values() : [])
      if (until > now) next = Math.min(next, until);
    return next;
  }

  /** A pause of this request's that has run out, now marked as being probed. */
  claimProbe(request: Asker, now: number): Pause | undefined {
    for (const target of this.hasPauses ? this.targetsFor(request) : []) {
      const pause = this.pauses.covering(target, request.words);
      if (pause && opensAt(pause) <= now) return Object.assign(pause, { isProbing: true });
    }
    return undefined;
  }

  /** As `Pauses.replied`. */
  replied(
    target: string,
    words: Words,
    objection: Objection | undefined,
    isProbe: boolean,
    now: number,
  ): Pause | undefined {
    if (objection && (!this.canPause || !this.targets.includes(target))) return undefined;
    const pause = this.pauses.replied(target, words, objection, isProbe, now);
    if (pause) this.unshared = [...this.unshared.filter(([name]) => name !== pause.name), [pause.name, pause.until]];
    this.unshared.length = Math.min(this.unshared.length, 100);
    return pause;
  }

  /** Takes on a pause that began in another process. */
  learn(name: string, until: number, now: number): void {
    if (until <= (this.pauses.byName.get(name)?.until ?? now) + 100) return;
    this.pauses.start(name, until, now);
    this.pauses.keepOnly(this.canPause ? this.targets : []);
  }

  /** Those that are up; but for a sticky request only its own, while that is. */
  private targetsFor(request: Asker | undefined): string[] {
    const up = this.targets.filter((target) => this.isUp(target));
    return request?.target !== undefined && up.includes(request.target) ? [request.target] : up;
  }
}
