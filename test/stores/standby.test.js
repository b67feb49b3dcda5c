import t from 'tap';
import { LocalBackend } from '#weir/stores/local-backend';
import { silentLog } from '#weir/util/log';
import { limitOf } from '../support/config.js';
import { chargeOf, epochClock } from '../support/stores.js';

t.test("debts wait until each worker's late calls are refunded, or can no longer run", async (t) => {
  const clock = epochClock();
  const { standby } = new LocalBackend(clock, silentLog);
  standby.owe(Object.assign(chargeOf(limitOf({ rate: '5/h' })), { resetIn: 600_000 }), 1);
  standby.holdDebts('one', 1000);
  standby.holdDebts('dead', 1500);
  standby.holdDebts('one', 0);
  clock.advance(1499);
  t.equal(standby.debts(10).length, 0);
  clock.advance(1);
  t.equal(standby.debts(10).length, 1);
});
