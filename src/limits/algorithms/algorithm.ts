import type { Rule } from '../../config/rules.js';
import type { Charge } from '../charge.js';

/** The arithmetic of one kind of limit, on one key's state. It keeps nothing, and time is an argument. */
export interface Algorithm<R extends Rule, State> {
  fresh(): State;
  /**
   * Answers `charge` without paying it. Another config may have written `state`, and may come back to it,
   * so only `spend` moves the stored state to `rule`.
   */
  assess(state: State, rule: R, charge: Charge, now: number): void;
  /** Pays a charge that `assess` has just found to fit. */
  spend(state: State, rule: R, charge: Charge, now: number): void;
  refund(state: State, rule: R, charge: Charge, now: number): void;
  /** The time at which `state` has fully refilled, and so can be dropped. */
  freshAt(state: State): number;
  /** A copy with its times moved by `offset`, for another clock. */
  shifted?(state: State, offset: number): State;
}
