import type { Charge } from '../limits/charge.js';
import type { Store } from '../limits/store.js';
import type { Charges } from './limit-resolver.js';

/** What a request gets back of what it has paid. */

/** For a request that was never sent. */
export function refund(store: Store, charges: Charges): void {
  for (const charge of charges) giveBack(store, charge);
}

/** Refunds the limits that count only other statuses. */
export function refundByStatus(store: Store, charges: Charges, status: number): void {
  for (const charge of charges) if (charge.limit.count_status?.includes(status) === false) giveBack(store, charge);
}

export function releaseConcurrency(store: Store, charges: Charges): void {
  for (const charge of charges) if (charge.rule.kind === 'concurrency') store.giveBack(charge);
}

/** The client is told of its allowance as it is after the refund. */
function giveBack(store: Store, charge: Charge): void {
  if (!charge.paid) return;
  store.giveBack(charge);
  if (charge.wait === 0) charge.remaining = Math.min(charge.remaining + charge.cost, charge.rule.capacity);
}
