// The promises of docs/protection.md, against generated overloads on the virtual clock.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { anywhere, inOneNetwork, Overload, play, SITES, TROUBLES, visit } from '../support/overloads.js';
import { seeded } from '../support/random.js';

const isScraper = (name) => name.includes('scraper');
const FIFO = { fair_by: 'global' };

/** Large services are played more briefly, and with slower pages, to bound the number of requests. */
const sized = (sizes) =>
  fc
    .record({
      slots: sizes,
      time: fc.constantFrom(10, 25, 40, 100),
      seed: fc.integer({ min: 1, max: 1e6 }),
      site: fc.constantFrom(...Object.keys(SITES).filter((name) => name !== 'not at all')),
    })
    .map(({ slots, time, ...rest }) => ({ slots, time: Math.max(time, slots), ...rest }));

function played(trouble, { site, ...settings }, protect, calm = 4000) {
  const length = settings.time * Math.max(20, Math.min(600, 4000 / settings.slots));
  return play(trouble, { ...settings, site: SITES[site], protect }, { calm, length });
}

const holds = (t, runs, ...parts) =>
  t.doesNotThrow(() => fc.assert(fc.property(...parts), { ...seeded(runs), endOnFailure: true }));

const anySize = (least) => fc.oneof(fc.integer({ min: least, max: 12 }), fc.integer({ min: 13, max: 500 }));
const troubles = (wanted) => fc.constantFrom(...Object.keys(TROUBLES).filter(wanted));

t.test('users do not notice costly pages or a hung endpoint, which first come, first served fails', async (t) => {
  holds(
    t,
    18,
    sized(anySize(2)),
    troubles((name) => !isScraper(name)),
    (settings, name) => {
      const { served, p95, mostInService } = played(TROUBLES[name], settings);
      assert.ok(served >= 0.99 && mostInService <= settings.slots, `${served} served`);
      // With two or three slots, users are left one or two, and queue behind each other.
      assert.ok(p95 <= (settings.slots < 4 ? 3 : 2) * played(undefined, settings).p95, `p95 ${p95}`);
      assert.ok(played(TROUBLES[name], settings, { ...FIFO, max_wait: `${5 * settings.time}ms` }).served < 0.9);
    },
  );
});

t.test('nor a scraper, and the service stays busy', async (t) => {
  holds(t, 12, sized(anySize(1)), troubles(isScraper), (settings, name) => {
    const { served, p95, busy, mostInService } = played(TROUBLES[name], settings);
    const bound = 2 * played(undefined, settings).p95;
    assert.ok(served >= 0.99 && mostInService <= settings.slots, `${served} served`);
    assert.ok(p95 <= bound && busy >= 0.95, `p95 ${p95}, busy ${busy}`);
    const fifo = played(TROUBLES[name], settings, FIFO);
    assert.ok(fifo.served < 0.9 || fifo.p95 > bound);
  });
});

t.test('nor any mix of costs and crowds at once', async (t) => {
  const crowd = fc.record({
    cost: fc.constantFrom(1, 1, 25, 60, 250, 1e6),
    load: fc.constantFrom(0.1, 0.5, 2),
    size: fc.constantFrom(1, 10, 300, 1e6),
    address: fc.constantFrom(anywhere, inOneNetwork),
  });
  holds(t, 20, sized(anySize(4)), fc.array(crowd, { minLength: 2, maxLength: 3 }), (settings, crowds) => {
    const trouble = (overload, duration) =>
      crowds.forEach(({ cost, load, size, address }, i) => {
        const from = (_, random) => address(i * 1000 + Math.floor(random() * size));
        overload.crowd(load * overload.capacity, duration, from, { cost });
      });
    const { served, mostInService } = played(trouble, settings);
    assert.ok(served >= 0.99 && mostInService <= settings.slots, `${served} served`);
  });
});

t.test('with concurrency: auto, users are 97% served', async (t) => {
  holds(t, 20, sized(fc.integer({ min: 4, max: 30 })), troubles(Boolean), (settings, name) => {
    const { served } = played(TROUBLES[name], settings, { concurrency: 'auto' });
    assert.ok(served >= 0.97, `${served} served`);
  });
});

t.test('from a cold start, users do as well as by first come, first served, within chance', async (t) => {
  for (const [name, trouble] of Object.entries(TROUBLES)) {
    const mean = (protect) =>
      [1, 2, 3, 4].reduce((sum, seed) => {
        const settings = { slots: 4 * seed, time: 40, seed, site: Object.keys(SITES)[seed - 1] };
        return sum + played(trouble, settings, protect, 0).served / 4;
      }, 0);
    const [fair, fifo] = [mean(), mean(FIFO)];
    t.ok(fair >= fifo - 0.02, `${name}: ${fair.toFixed(2)}, against ${fifo.toFixed(2)}`);
  }
});

t.test('an office behind one address, and users who share a network with the scraper', async (t) => {
  for (const address of [() => '203.0.113.7', (n) => inOneNetwork(60_000 + n)]) {
    for (const name of ['a scraper in one network', 'a scraper from everywhere', 'an endpoint that hangs for many']) {
      t.equal(play(TROUBLES[name], { slots: 8, time: 40, address }).served, 1, name);
    }
  }
});

t.test('with the waiting room, new visitors get their five pages', async (t) => {
  for (const name of Object.keys(TROUBLES).filter(isScraper)) {
    const visits = [];
    const trouble = (overload, duration) => {
      TROUBLES[name](overload, duration);
      for (let n = 0; n < 50; n++)
        overload.simulation.clock.after(n * 200, () => visits.push(visit(overload, anywhere(500_000 + n))));
    };
    const { served } = play(trouble, { slots: 8, time: 40, protect: { waiting_room: true } }, { length: 30_000 });
    t.same([served, visits.filter(({ isComplete }) => isComplete).length], [1, 50], name);
  }
});

t.test('bots that keep cookies take nothing from users, and gain nothing by minting in one network', async (t) => {
  const visitsBeside = (address) => {
    const visits = [];
    const trouble = (overload, duration) => {
      const jars = Array.from({ length: 300 }, () => ({ Accept: 'text/html' }));
      overload.stream(500, duration, () => {
        const n = Math.floor(overload.random() * 300);
        const onFinished = ({ headers }) =>
          headers['set-cookie'] && (jars[n].Cookie = headers['set-cookie'].split(';')[0]);
        return { from: address(n), url: overload.site[0](overload.random), headers: jars[n], onFinished };
      });
      for (let n = 0; n < 50; n++)
        overload.simulation.clock.after(n * 200, () => visits.push(visit(overload, anywhere(500_000 + n))));
    };
    const { served } = play(trouble, { slots: 8, time: 40, protect: { waiting_room: true } }, { length: 90_000 });
    t.ok(served >= 0.99, `${served} of users`);
    return visits.filter(({ isComplete }) => isComplete).length;
  };
  t.ok(visitsBeside(anywhere) > 0);
  t.equal(visitsBeside(inOneNetwork), 50);
});

t.test('work goes to clients who will still be there', async (t) => {
  const inTime = (slots, clients, protect) => {
    const overload = new Overload({ slots, time: 40, protect });
    const { simulation } = overload;
    const ask = (from) => {
      const onFinished = () => overload.now < 8000 && simulation.clock.after(1, () => ask(from));
      simulation.clock.after(120, simulation.send({ from, url: overload.site[0](overload.random), onFinished }).leave);
    };
    for (let n = 0; n < clients; n++) simulation.clock.after(overload.random() * 120, () => ask(anywhere(n)));
    overload.users(8000);
    simulation.advance(8000);
    return { useful: overload.busy(0, 8000, ({ status }) => status === 200), ...overload.fared(0, 7000) };
  };
  for (const [slots, clients] of [
    [1, 6],
    [8, 40],
    [8, 400],
    [50, 300],
  ]) {
    const { useful, served } = inTime(slots, clients);
    t.ok(useful >= 0.85 && served >= 0.97, `${slots} slots, ${clients} clients: ${useful.toFixed(2)}, ${served}`);
    t.ok(inTime(slots, clients, FIFO).useful < 0.6);
  }
});
