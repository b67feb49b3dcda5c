// Overloads on the virtual clock: a service with a fixed number of workers, its users, and some trouble.
import { Fleet } from './fleet.js';
import { randomFrom } from './random.js';
import { protecting, Simulation } from './simulation.js';

const SYLLABLES = [
  'al',
  'be',
  'cor',
  'dun',
  'el',
  'fa',
  'gor',
  'hel',
  'is',
  'jo',
  'ka',
  'lun',
  'mor',
  'ne',
  'or',
  'pa',
];

/** One of 4,096 titles, a few of which are far more popular than the rest. */
export function titleFrom(random) {
  const n = Math.floor(4096 ** random()) - 1;
  return [0, 4, 8].map((shift) => SYLLABLES[(n >> shift) & 15]).join('');
}

export const idFrom = (random) => Math.floor(100_000 ** random());

/** The nth of many addresses that are spread over the internet. */
export const anywhere = (n) =>
  `${11 + (n % 100)}.${(n * 37 + Math.floor(n / 100)) & 255}.${(n >> 14) & 255}.${(n >> 6) & 255}`;
export const inOneNetwork = (n) => `198.18.${(n >> 8) & 255}.${n & 255}`;

/** Sites, by how their usual pages and their costly ones are spelt. */
export const SITES = {
  'by first segment': [(r) => `/article/${idFrom(r)}/${titleFrom(r)}`, (r) => `/export/${idFrom(r)}/${titleFrom(r)}`],
  'by last segment': [(r) => `/wiki/${titleFrom(r)}`, (r) => `/wiki/${titleFrom(r)}/history`],
  'by a parameter': [(r) => `/wiki/${titleFrom(r)}`, (r) => `/wiki/${titleFrom(r)}?diff=${idFrom(r)}`],
  'by a value': [
    (r) => `/index.php?title=${titleFrom(r)}&action=view`,
    (r) => `/index.php?title=${titleFrom(r)}&action=history`,
  ],
  'not at all': [(r) => `/item/${idFrom(r)}`, (r) => `/item/${idFrom(r)}`],
};

export function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(share * values.length))];
}

export class Overload {
  work = [];

  /** `time` is a usual page's mean time. The service keeps an unbounded backlog, and never cancels. */
  constructor({ slots, time, seed = 1, site = SITES['by a parameter'], protect, more, fleet }) {
    Object.assign(this, { slots, time, site, random: randomFrom(seed), capacity: (slots * 1000) / time });
    const backlog = [];
    let busy = 0;
    const startWork = () => {
      for (; backlog.length > 0 && busy < slots; busy++) {
        const { request, reply } = backlog.shift();
        const duration = (request.cost ?? 1) * time * (0.5 + this.random());
        this.work.push({ request, from: this.now, to: this.now + duration });
        this.simulation.clock.after(duration, () => (busy--, startWork(), reply()));
      }
    };
    const settings = protecting({ concurrency: slots, max_wait: `${Math.max(2000, 20 * time)}ms`, ...protect }, more);
    const service = (request, reply) => (backlog.push({ request, reply }), startWork());
    this.simulation = fleet ? new Fleet(settings, service, fleet) : new Simulation(settings, service);
  }

  get now() {
    return this.simulation.clock.now();
  }

  stream(perSecond, duration, request) {
    this.simulation.stream(perSecond, duration, request, Math.floor(this.random() * 2 ** 30) + 1);
  }

  /** They take a quarter of the capacity, at up to two pages a second each. */
  users(duration, address = (n) => anywhere(n + 1_000_000)) {
    const count = Math.max(3, Math.round(this.capacity / 8));
    for (let n = 0; n < count; n++) {
      const page = () => ({ from: address(n), url: this.site[0](this.random), isUser: true });
      this.simulation.clock.after(this.random() * 500, () => this.simulation.send(page()));
      this.stream(this.capacity / 4 / count, duration, page);
    }
  }

  /** `from` is given the number of the request. */
  crowd(perSecond, duration, from, { cost = 1, ...rest } = {}) {
    let n = 0;
    const url = () => this.site[cost === 1 ? 0 : 1](this.random);
    this.stream(perSecond, duration, () => ({ from: from(n++, this.random), url: url(), cost, ...rest }));
  }

  /** How the users fared between two times. */
  fared(from, to) {
    const asked = this.simulation.requests.filter(
      ({ isUser, arrivedAt }) => isUser && arrivedAt >= from && arrivedAt < to,
    );
    const times = asked
      .filter(({ status }) => status === 200)
      .map(({ arrivedAt, finishedAt }) => finishedAt - arrivedAt);
    return { served: times.length / asked.length, p95: quantile(times, 0.95) };
  }

  /** The share of the workers' time between two times that went to requests that `counts`. */
  busy(from, to, counts = () => true) {
    const within = (job) => (counts(job.request) ? Math.max(0, Math.min(job.to, to) - Math.max(job.from, from)) : 0);
    return this.work.reduce((sum, job) => sum + within(job), 0) / (this.slots * (to - from));
  }
}

const pool = (size) => (_, random) => anywhere(Math.floor(random() * size));
const costly = (cost) => (overload, duration) =>
  overload.crowd(overload.capacity / 4, duration, pool(Math.max(20, overload.capacity)), { cost });
const scraper = (from) => (overload, duration) => overload.crowd(2.5 * overload.capacity, duration, from(overload));

export const TROUBLES = {
  'pages that cost 25 times as much': costly(25),
  'pages that cost 250 times as much': costly(250),
  'an endpoint that hangs for many': costly(1e6),
  'an endpoint that hangs for one': (overload) => {
    for (let n = 0; n < 2 * overload.slots; n++)
      overload.simulation.send({ from: anywhere(0), url: overload.site[1](overload.random), cost: 1e6 });
  },
  'a scraper in one network': scraper(() => inOneNetwork),
  'a scraper from everywhere': scraper(() => anywhere),
  'a scraper with a pool': scraper(({ capacity }) => pool(Math.max(300, 1.5 * capacity))),
};

/** Users browse, and after `calm` the trouble begins. */
export function play(
  trouble,
  settings,
  { calm = Math.max(3000, 30 * settings.time), length = 200 * settings.time } = {},
) {
  const overload = new Overload(settings);
  const [from, to] = [overload.now + calm, overload.now + calm + length];
  overload.users(calm + length, settings.address);
  overload.simulation.advance(calm);
  trouble?.(overload, length);
  overload.simulation.advance(length + 40 * settings.time + 2000);
  const { mostInService } = overload.simulation;
  return { ...overload.fared(from, to), busy: overload.busy(from, to), mostInService, overload };
}

/**
 * A browser that wants five pages, a second apart. It keeps its cookie, reloads when told to, and gives up on a page
 * after `tries` refusals. Returns a record that says whether it got them all.
 */
export function visit(overload, from, { pages = 5, tries = 5 } = {}) {
  const { simulation } = overload;
  const result = { isComplete: false };
  const headers = { Accept: 'text/html' };
  const ask = (pagesLeft, triesLeft, url = overload.site[0](overload.random)) => {
    const onFinished = ({ status, headers: { refresh, 'set-cookie': cookie } }) => {
      if (cookie) headers.Cookie = cookie.split(';')[0];
      if (status === 200 && pagesLeft === 1) result.isComplete = true;
      else if (status === 200) simulation.clock.after(1000, () => ask(pagesLeft - 1, tries));
      else if (refresh && triesLeft > 1)
        simulation.clock.after(refresh * 1000, () => ask(pagesLeft, triesLeft - 1, url));
    };
    simulation.send({ from, url, headers, onFinished });
  };
  ask(pages, tries);
  return result;
}
