import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { needsBrowser, openPage } from '../support/browser.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { service, until } from '../support/sockets.js';
import { folder, proxyTo, weir as command, yamlOf } from '../support/weir.js';

const BROWSER = { Accept: 'text/html,*/*' };
const full = (waiting_room = true) => ({ protect: { concurrency: 1, queue: 0, waiting_room } });

/** A gateway whose one slot is taken until `free` is called. */
async function busyGateway(t, config = {}, options) {
  let held;
  const upstream = await service(t, (req, res) =>
    req.url === '/hold' ? (held = res) : res.setHeader('Content-Type', 'text/html').end('<title>The site</title>'),
  );
  const weir = await proxyTo(t, upstream.url, { upstream: full(), ...config }, options);
  const holding = weir.send('/hold', { from: 9 }).catch(() => {});
  await until(() => held);
  const free = async () => (held.end(), await holding, weir.reaches('slots_in_use', 0));
  const visit = (cookie, from = 2) =>
    weir.send('/', { from, headers: { ...BROWSER, ...(cookie && { Cookie: cookie }) } });
  const standingWith = async (cookie) => {
    const id = (await visit(cookie, 3)).headers['x-request-id'];
    return (await weir.logged((line) => line.id === id)).standing;
  };
  return { weir, upstream, free, visit, standingWith };
}

const cookieOf = ({ headers }) => headers['set-cookie'][0].split(';')[0];

t.test('only a refused browser gets the page and the cookie, which is never logged or passed on', async (t) => {
  const { weir, upstream, free, visit, standingWith } = await busyGateway(t);
  const page = await visit();
  t.match(page, { status: 503, text: /reload by itself/, headers: { 'cache-control': 'no-store' } });
  t.equal(page.headers.refresh, page.headers['retry-after']);
  t.match(page.headers['set-cookie'][0], /HttpOnly; SameSite=Lax$/);
  for (const options of [{}, { method: 'POST', headers: BROWSER }]) {
    t.match(await weir.send('/', options), {
      text: /queue_full/,
      headers: { 'set-cookie': undefined, refresh: undefined },
    });
  }
  const cookie = cookieOf(page);
  t.match(await visit(cookie), { status: 503, text: /reload/, headers: { 'set-cookie': undefined } });
  t.equal(await standingWith(cookie), 'returning');
  for (const forged of [cookie.replace(/\.(\w)/, '.0'), cookie.slice(0, -1), 'weir_wait=', 'weir_wait=é'])
    t.equal(await standingWith(forged), 'stranger');

  await free();
  t.match(await visit(`a=1; ${cookie}; b=2`), { status: 200, headers: { 'set-cookie': undefined } });
  await visit(cookie);
  t.same(
    upstream.seen.slice(-2).map(({ headers }) => headers.cookie),
    ['a=1; b=2', undefined],
  );
  t.notMatch(JSON.stringify([weir.log, weir.events]), cookie.split('.')[2]);
});

t.test('the secret survives a restart, and only its owner can read it', async (t) => {
  const first = await busyGateway(t, { state_dir: 'state' });
  const cookie = cookieOf(await first.visit());
  await first.free();
  await first.weir.stop();
  const file = join(first.weir.dir, 'state/secret.jsonl');
  t.equal(statSync(file).mode & 0o77, 0);
  const second = await busyGateway(t, { state_dir: 'state', workers: 2 }, { dir: first.weir.dir });
  for (let n = 0; n < 4; n++) t.equal(await second.standingWith(cookie), 'returning');
  const { secret } = JSON.parse(readFileSync(file, 'utf8').split('\n')[1]);
  for (const path of ['/api/config', '/api/status']) t.notMatch((await second.weir.api('GET', path)).text, secret);
  t.equal(await (await busyGateway(t)).standingWith(cookie), 'stranger', "another gateway's is another");
});

t.test('a fleet has one secret', needsRedis, async (t) => {
  const redis = { url: (await startRedis(t)).url, timeout: '2s' };
  const upstream = { protect: { ...full().protect, scope: 'instance' } };
  const [first, second] = [await busyGateway(t, { redis, upstream }), await busyGateway(t, { redis, upstream })];
  t.equal(await second.standingWith(cookieOf(await first.visit())), 'returning');
});

t.test("the operator's own page", async (t) => {
  const dir = folder({ 'wait.html': '<p>Un instant, s’il vous plaît', 'latin.html': Buffer.from('plaît', 'latin1') });
  const { visit } = await busyGateway(t, { upstream: full({ page: 'wait.html' }) }, { dir });
  t.match(await visit(), { text: '<p>Un instant, s’il vous plaît', headers: { refresh: /^\d+$/ } });
  for (const [page, message] of [
    [join(dir, 'latin.html'), /not UTF-8/],
    ['missing.html', /missing.html/],
  ]) {
    const upstreams = { service: { url: 'http://127.0.0.1:9', ...full({ page }) } };
    const cwd = folder({ 'gateway.yaml': yamlOf({ upstreams, routes: [{ upstream: 'service' }] }) });
    t.match(await command(['check'], { cwd }), { stderr: message });
  }
});

t.test('Chromium comes back by itself, with the cookie, and gets in', needsBrowser, async (t) => {
  const { weir, free } = await busyGateway(t);
  const page = await openPage(t, { javaScriptEnabled: false });
  await page.goto(`${weir.url}/article?id=7`);
  t.equal(await page.title(), 'One moment, please');
  t.ok(await weir.logged(({ standing, status }) => standing === 'returning' && status === 503));
  await free();
  t.ok(await until(async () => (await page.title().catch(() => '')) === 'The site'));
  t.equal(page.url(), `${weir.url}/article?id=7`);
  t.same(page.troubles, []);
});
