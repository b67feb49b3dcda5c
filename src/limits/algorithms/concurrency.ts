import { SECOND } from '../../util/units.js';
import type { ConcurrencyRule } from '../../config/rules.js';
import type { Algorithm } from './algorithm.js';

export interface ConcurrencyState {
  inProgress: number;
}

/** Requests in progress, each counted as one whatever its cost. A request ends by being refunded. */
export const concurrency: Algorithm<ConcurrencyRule, ConcurrencyState> = {
  fresh: () => ({ inProgress: 0 }),

  assess(state, rule, charge) {
    charge.fits = state.inProgress < rule.capacity;
    charge.wait = charge.fits ? 0 : SECOND;
    charge.remaining = Math.max(0, rule.capacity - state.inProgress);
    charge.resetIn = SECOND;
  },

  spend(state, _rule, charge) {
    state.inProgress++;
    charge.remaining--;
  },

  refund(state) {
    state.inProgress = Math.max(0, state.inProgress - 1);
  },

  freshAt: (state) => (state.inProgress > 0 ? Infinity : 0),
};
