import type { Clock, Timer } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { Upstream } from '../../config/model.js';

const FAILED_REQUESTS = 3;
const FAILED_CHECKS = 2;
/** A target that cannot be reached is tried again this often. */
const RECONNECT_EVERY = 250;
/** One that takes connections but fails requests sits out this long, twice as long each time, up to a bound. */
const FIRST_BENCH = SECOND;
const LONGEST_BENCH = 30 * SECOND;
/** One user's slow page can bench a sound server. It loses its sessions only if it is benched this often with no reply between. */
const BENCHES_UNTIL_LOST = 3;

/** `unwell`: the target answered 400 or above. `skipped`: the check says nothing of the target. */
export type CheckResult =
  { outcome: 'passed' | 'skipped' } | { outcome: 'unwell' | 'unreachable' | 'silent'; cause: string };

export interface HealthHooks {
  /** Asks for the health path, or with none, only connects. */
  runCheck(done: (result: CheckResult) => void): void;
  /** Whether no other target is up. */
  isLast(): boolean;
  /** Whether its threads may all be at work, for this process or another. It could not answer a check then. */
  mayBeBusy(): boolean;
  changed(isUp: boolean, cause: string): void;
}

/** Judges whether a target is up, by how its requests fare and by active checks. */
export class Health {
  isUp = true;
  private checks: Upstream['health'];
  private failedRequests = 0;
  private failedChecks = 0;
  /** Checks that have ended since a request last got a reply below 500. */
  private checksSinceSuccess = Infinity;
  /** How often it has been benched since its last reply. */
  private benches = 0;
  private isOnBench = false;
  private timer: Timer | undefined;
  private isChecking = false;
  private isStopped = false;

  constructor(
    private readonly clock: Clock,
    private readonly hooks: HealthHooks,
  ) {}

  configure(checks: Upstream['health']): void {
    const isSame = checks?.path === this.checks?.path && checks?.every === this.checks?.every;
    this.checks = checks;
    if (!isSame) this.checkIn(0);
  }

  stop(): void {
    this.isStopped = true;
    this.timer?.cancel();
  }

  /** Whether it is so surely down that its sticky clients should move. */
  get isLost(): boolean {
    return !this.isUp && !(this.isOnBench && this.benches < BENCHES_UNTIL_LOST);
  }

  /** Whether the last request got no reply. */
  get isFailing(): boolean {
    return this.failedRequests > 0;
  }

  replied(status: number): void {
    if (status < 500) this.checksSinceSuccess = 0;
    this.failedRequests = 0;
    this.benches = 0;
  }

  /** @param reached whether the request got as far as the target */
  failed(cause: string, reached: boolean): void {
    if (++this.failedRequests < FAILED_REQUESTS || !this.isUp || this.isStopped) return;
    // One slow or broken endpoint must not take out the last target.
    if (reached && this.hooks.isLast()) return;
    const bench = reached ? Math.min(FIRST_BENCH * 2 ** this.benches++, LONGEST_BENCH) : RECONNECT_EVERY;
    this.isOnBench = reached;
    this.set(false, cause);
    this.checkIn(bench);
  }

  private set(isUp: boolean, cause: string): void {
    if (isUp === this.isUp) return;
    this.failedRequests = 0;
    this.isUp = isUp;
    this.hooks.changed(isUp, cause);
  }

  private checkIn(delay: number): void {
    this.timer?.cancel();
    if (this.isStopped || this.isChecking || (this.isUp && !this.checks)) return;
    this.timer = this.clock.idly(delay, () => {
      this.isChecking = true;
      this.hooks.runCheck((result) => this.checked(result));
    });
  }

  private checked(result: CheckResult): void {
    this.isChecking = false;
    if (this.isStopped) return;
    if (result.outcome === 'passed') this.set(true, 'it answers again');
    if (result.outcome === 'passed' || ('cause' in result && this.isOverruled(result.outcome))) this.failedChecks = 0;
    else if ('cause' in result && ++this.failedChecks >= FAILED_CHECKS) {
      this.isOnBench = false;
      this.set(false, `its health check failed: ${result.cause}`);
    }
    this.checksSinceSuccess++;
    this.checkIn(this.checks?.every ?? RECONNECT_EVERY);
  }

  /** Real traffic outranks a check. But a target that says it is unwell is drained, as long as another can take over. */
  private isOverruled(outcome: CheckResult['outcome']): boolean {
    const isServing = this.checksSinceSuccess === 0;
    if (outcome === 'unwell') return isServing && this.hooks.isLast();
    return isServing || (outcome === 'silent' && this.hooks.mayBeBusy() && !this.isFailing);
  }
}
