import type { Permit } from './permit.js';
import type { Pool } from './targets/pool.js';
import type { Target } from './targets/target.js';

/** RFC 9110, section 9.2.2. */
const IDEMPOTENT = new Set(['GET', 'HEAD', 'OPTIONS', 'TRACE', 'PUT', 'DELETE', 'QUERY']);

/** Each request earns this much of a retry, so that retries add at most a fifth to an outage's load. */
const RETRY_SHARE = 0.2;
const FIRST_RETRIES = 10;
const MOST_SAVED_RETRIES = 100;

const MOST_REFUSALS = 3;

export function isIdempotent(method: string): boolean {
  return IDEMPOTENT.has(method);
}

/** How many retries an upstream may still be sent. */
export class RetryBudget {
  /** All retries so far, free ones included. */
  retries = 0;
  private saved = FIRST_RETRIES;

  earn(): void {
    this.saved = Math.min(this.saved + RETRY_SHARE, MOST_SAVED_RETRIES);
  }

  spend(): boolean {
    if (this.saved < 1) return false;
    this.saved--;
    return true;
  }
}

/** The target of a request's first try. */
export function firstTarget(pool: Pool, { affinity, probeTarget, words }: Permit): Target | undefined {
  return affinity ? affinity.choose() : (pool.probed(probeTarget) ?? pool.pick(words));
}

/** One request's further tries. */
export class Retries {
  private readonly failedTargets: Target[] = [];
  /** Those of them that it could not reach. Only that moves a sticky request. */
  private readonly unreachable: Target[] = [];

  private refusals = 0;

  constructor(
    private readonly pool: Pool,
    private readonly permit: Permit,
  ) {}

  /** Whether it may be tried again after failing at `target`. If so, that is counted. */
  allow(target: Target, wasSent: boolean): boolean {
    const { pool, failedTargets } = this;
    // A sticky request goes back to a target that dropped it. If that has died, the two failures are one.
    const isSameFailure =
      this.permit.affinity && !wasSent && failedTargets.at(-1) === target && !this.unreachable.includes(target);
    if (!isSameFailure && failedTargets.push(target) > pool.upstream.retries) return false;
    if (!wasSent) this.unreachable.push(target);
    const { availability } = pool.service;
    const available = pool.targets.filter(
      ({ isUp, settings }) => isUp && availability.isAvailable(settings.url, this.permit.words),
    );
    // Taking an unsent request to another target adds to nobody's load, so it needs no budget.
    const isFree = !wasSent && available.some((other) => !failedTargets.includes(other));
    if (available.length === 0 || !(isFree || pool.retryBudget.spend())) return false;
    pool.retryBudget.retries++;
    return true;
  }

  /** Whether it may be sent again after a target has declined it. That is no failure, and adds to nobody's load. */
  allowAfterRefusal(): boolean {
    return ++this.refusals <= MOST_REFUSALS;
  }

  /** One that it has not failed at, if there is one. */
  pick(): Target | undefined {
    const { pool, failedTargets } = this;
    const { affinity, probeTarget, words } = this.permit;
    if (affinity) return affinity.choose(this.unreachable) ?? affinity.choose();
    // A target that this request has just probed is tried again only if there is no other.
    const probed = pool.probed(probeTarget);
    if (probed && probed !== failedTargets.at(-1)) return probed;
    return pool.pick(words, failedTargets) ?? pool.pick(words) ?? probed;
  }
}
