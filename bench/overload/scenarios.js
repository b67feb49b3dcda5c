import { idFrom, titleFrom } from '../../test/support/overloads.js';

export const SECONDS = 10;
export const WORKERS = 8;
/** Where a scenario is `warm`, its users begin this many seconds before the rest. */
export const CALM = 4;

/** What a page costs the service, in times its usual 20 to 60 ms. */
export function costOf(url) {
  return url.includes('/export/') ? 25 : url.includes('diff=') ? 250 : url.includes('/search/') ? Infinity : 1;
}

const article = (random) => `/article/${idFrom(random)}/${titleFrom(random)}`;
const spread = (first) => (n) => `127.${first + (n % 100)}.${(n >> 8) & 255}.${1 + (Math.floor(n / 100) % 250)}`;
const poolOf = (size) => (_, random) => spread(130)(Math.floor(random() * size));

const polite = { count: 20, perSecond: 1, isUser: true };
const users = { count: 25, perSecond: 2, isUser: true, url: article, address: spread(2) };
const askingFor = (url) => ({ count: 1, perSecond: 50, url, swarm: poolOf(100) });
const search = (random) => `/search/${titleFrom(random)}`;
const scraper = (swarm, more) => ({ count: 1, perSecond: 500, url: article, swarm, ...more });
const visitors = { count: 1, perSecond: 5, url: article, swarm: (n) => `127.${105 + (n % 20)}.0.${1 + n}`, visits: 5 };

/** HAProxy as an expert would set it up, who knew the trouble in advance. */
const apart = (condition) => ({ apart: condition });
const KNOWN_FIRST = {
  rules: `stick-table type ip size 100k expire 1d store gpc0
    http-request track-sc0 src
    http-request set-priority-class int(-1) if { sc_get_gpc0(0) gt 0 }
    http-response sc-inc-gpc0(0) if { be_conn lt 7 }`,
};

const troubles = {
  costly: {
    title: '100 clients ask for pages that cost 25×, by path',
    clients: [users, askingFor((random) => `/export/${idFrom(random)}/${titleFrom(random)}`)],
    tuned: apart('path_beg /export/'),
  },
  costlier: {
    title: 'the same at 250×, by a query parameter',
    clients: [users, askingFor((random) => `${article(random)}?diff=${idFrom(random)}`)],
    tuned: apart('urlp(diff) -m found'),
  },
  'hang-one': {
    title: 'an endpoint hangs, for one client',
    clients: [users, { count: 1, perSecond: 20, url: search, address: spread(130) }],
    tuned: apart('path_beg /search/'),
  },
  'hang-many': {
    title: 'an endpoint hangs, for 100 clients',
    clients: [users, askingFor(search)],
    tuned: apart('path_beg /search/'),
  },
  network: {
    title: 'a scraper at 500/s from one /16',
    clients: [users, scraper((n) => `127.250.${(n >> 7) & 255}.${1 + (n & 127)}`)],
    tuned: { rules: 'http-request set-priority-class int(1) if { src 127.250.0.0/16 }' },
  },
  everywhere: {
    title: 'the same, with one request an address',
    clients: [users, scraper(spread(130))],
    tuned: KNOWN_FIRST,
  },
  pool: { title: 'the same, from a pool of 300', clients: [users, scraper(poolOf(300))], tuned: KNOWN_FIRST },
  visitors: {
    title: 'the pool, and 5 new visitors a second',
    clients: [users, scraper(poolOf(300)), visitors],
    tuned: KNOWN_FIRST,
    protect: { waiting_room: true },
    seconds: 25,
  },
  'cookie-bots': {
    title: 'the same, and the bots keep cookies',
    clients: [users, scraper(poolOf(300), { keepsCookies: true }), visitors],
    tuned: KNOWN_FIRST,
    protect: { waiting_room: true },
    seconds: 25,
  },
  'give-up': {
    title: '40 clients give up after 120 ms and retry',
    clients: [users, { count: 40, retry: 120, url: article, address: spread(130) }],
    tuned: { rules: 'option abortonclose', queueTimeout: '55ms' },
  },
};

const warm = Object.entries(troubles).map(([name, trouble]) => [name, { ...trouble, isWarm: true, maxWait: '2s' }]);
const cold = ['costly', 'hang-many', 'network', 'everywhere', 'pool', 'give-up'].map((name) => [
  `cold-${name}`,
  { ...troubles[name], title: `from a cold start: ${name}`, isCold: true, maxWait: '2s' },
]);

/**
 * `slowness` multiplies the service's times. Clients arrive at random unless they `retry`, are `slow` or pay `visits`.
 * A `swarm` sends each request from the address that it gives.
 */
export const scenarios = {
  flood: { title: 'one client floods at 600/s', clients: [polite, { count: 1, perSecond: 600 }] },
  'slow-flood': { title: 'the same, service 3× slower', slowness: 3, clients: [polite, { count: 1, perSecond: 600 }] },
  crowd: {
    title: '12 clients at 25/s, service 3× slower',
    slowness: 3,
    clients: [polite, { count: 12, perSecond: 25 }],
  },
  batch: { title: 'a lone batch client at 400/s', clients: [{ count: 1, perSecond: 400 }] },
  impatient: { title: '40 clients give up after 100 ms and retry', clients: [polite, { count: 40, retry: 100 }] },
  'slow-clients': {
    title: '20 slow transfers beside a batch client',
    clients: [polite, { count: 1, perSecond: 400 }, { count: 20, slow: true }],
  },
  ...Object.fromEntries([...warm, ...cold]),
};
