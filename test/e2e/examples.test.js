import { generateKeyPairSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { SignJWT } from 'jose';
import t from 'tap';
import { parse, parseAllDocuments } from 'yaml';
import { needsBrowser, openPage } from '../support/browser.js';
import { needsRedis, startRedis } from '../support/redis.js';
import { heldService, service, statusesOf, until } from '../support/sockets.js';
import { ROOT, startWeir } from '../support/weir.js';

/** The example as it stands, but on a port of the system's choosing. */
const startExample = (t, name, env) =>
  startWeir(t, { ...parse(readFileSync(join(ROOT, 'examples', name), 'utf8')), listen: '127.0.0.1:0' }, { env });

t.test(
  "a heavy web page loads whole through the README's first config, and the sample one",
  needsBrowser,
  async (t) => {
    const images = Array.from({ length: 90 }, (_, i) => `<img src="/${i}.svg">`).join('');
    const site = await service(t, (req, res) => {
      const isImage = req.url.endsWith('.svg');
      res.writeHead(200, { 'Content-Type': isImage ? 'image/svg+xml' : 'text/html', 'Cache-Control': 'no-store' });
      res.end(isImage ? '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>' : images);
    });
    const [, first] = /```yaml\n(.*?)```/s.exec(readFileSync(join(ROOT, 'README.md'), 'utf8'));
    const page = await openPage(t);
    for (const text of [first, readFileSync(join(ROOT, 'gateway.yaml'), 'utf8')]) {
      const config = parse(text.replace('http://127.0.0.1:9000', site.url));
      const weir = await startWeir(t, { ...config, listen: '127.0.0.1:0', admin: false });
      for (const path of ['/', '/next', '/third']) {
        await page.goto(weir.url + path);
        t.equal(await page.$$eval('img', (all) => all.filter(({ naturalWidth }) => naturalWidth > 0).length), 90);
      }
    }
  },
);

t.test('soap-service.yaml', async (t) => {
  const soap = await heldService(t);
  const weir = await startExample(t, 'soap-service.yaml', { SERVICE_URL: soap.url, LOAD_BALANCER: '127.0.0.1' });
  const call = (action, client) =>
    weir.send('/', {
      method: 'POST',
      body: '<x/>',
      headers: { SOAPAction: `"urn:${action}"`, 'X-Forwarded-For': client },
    });
  const reports = [call('GenerateReport', '192.0.2.1'), call('GenerateReport', '192.0.2.1')];
  await until(() => soap.held.length === 2);
  t.equal((await call('GenerateReport', '192.0.2.2')).status, 429);
  const others = Array.from({ length: 5 }, () => call('GetPrice', '192.0.2.3'));
  await weir.reaches('queue_length', 3);
  await until(() => soap.held.length === 4);
  await until(() => (soap.release(), weir.log.length === 8));
  t.same(
    (await Promise.all([...reports, ...others])).map(({ status }) => status),
    Array(7).fill(200),
  );
  t.equal(weir.log.at(-1).client, '192.0.2.3');
});

t.test('vendor-api.yaml', async (t) => {
  const vendor = await service(t);
  const weir = await startExample(t, 'vendor-api.yaml', { VENDOR_URL: `${vendor.url}/v1`, VENDOR_KEY: 'key' });
  for (let i = 0; i < 100; i++) weir.send('/batch/items').catch(() => {});
  await until(async () => vendor.seen.length + (await weir.metric('queue_length')) === 100);
  t.equal((await weir.send('/web/price')).status, 200);
  t.ok((await weir.metric('queue_length')) > 0, 'it overtook the batch');
  t.match(vendor.seen.find(({ url }) => url === '/v1/price').headers, { authorization: 'Bearer key' });
});

t.test('login.yaml', async (t) => {
  const site = await service(t, (req, res) => res.writeHead(req.body.toString() === 'wrong' ? 401 : 200).end());
  const weir = await startExample(t, 'login.yaml', { SERVICE_URL: site.url });
  const login = (body, options) => weir.send('//Login/', { method: 'POST', body, ...options });
  t.same(await statusesOf(7, () => login('right')), Array(7).fill(200));
  t.same(await statusesOf(5, () => login('wrong')), Array(5).fill(401));
  t.match(await login('right'), {
    status: 429,
    text: /^<h1>/,
    headers: { 'content-type': /^text\/html/, 'retry-after': /^\d+$/ },
  });
  t.same([(await login('right', { from: 2 })).status, (await weir.send('/login')).status], [200, 200]);
});

t.test('saas-api.yaml', async (t) => {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const issuer = await service(t, (req, res) =>
    res.end(JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] })),
  );
  const api = await service(t);
  const weir = await startExample(t, 'saas-api.yaml', { SERVICE_URL: api.url, JWKS_URL: issuer.url });
  const token = await new SignJWT({ iss: 'https://id.example.com', aud: 'api', org: 'small' })
    .setProtectedHeader({ alg: 'EdDSA' })
    .setExpirationTime('1h')
    .sign(privateKey);
  const browser = { Origin: 'https://app.example.com', Authorization: `Bearer ${token}`, 'X-Consumer': 'acme' };

  const searches = await Promise.all(Array.from({ length: 9 }, () => weir.send('/v1/search', { headers: browser })));
  t.match(searches.find(({ status }) => status === 429).headers, {
    'access-control-allow-origin': browser.Origin,
    ratelimit: /^"pace";r=/,
  });
  t.equal(api.seen[0].headers['x-consumer'], 'small');
  t.same(
    await statusesOf(9, () => weir.send('/v1/search', { headers: { 'X-Api-Key': 'example-key' } })),
    Array(9).fill(200),
  );
  t.match(api.seen.at(-1).headers, { 'x-consumer': 'acme', 'x-api-key': undefined });
  t.equal((await weir.send('/v1/items')).status, 401);
  t.equal((await weir.send('/v1/status', { headers: { 'X-Consumer': 'acme' } })).status, 200);
  t.equal(api.seen.at(-1).headers['x-consumer'], undefined);
});

t.test('a header that one route sets from the identity cannot be forged on another', async (t) => {
  const api = await service(t);
  const routes = [{ path: '/private', request_headers: { 'X-Consumer': { from: 'consumer' } } }, { path: '/public' }];
  const weir = await startWeir(t, { defaults: { upstream: api.url }, routes });
  await weir.send('/public', { headers: { 'x-consumer': 'forged', X_Consumer: 'forged' } });
  t.notMatch(api.seen[0].rawHeaders.join(), /forged/);
});

t.test('the configs for Compose and Kubernetes make a fleet', needsRedis, async (t) => {
  const read = (name) => readFileSync(join(ROOT, 'examples', name), 'utf8');
  const [configMap] = parseAllDocuments(read('kubernetes/weir.yaml')).map((document) => document.toJS());
  const env = { REDIS_URL: (await startRedis(t)).url, SERVICE_URL: (await service(t)).url };
  const fleet = [];
  for (const text of [read('compose/gateway.yaml'), configMap.data['gateway.yaml']]) {
    fleet.push(await startWeir(t, { ...parse(text), listen: '127.0.0.1:0', admin: '127.0.0.1:0' }, { env }));
  }
  await fleet[0].reaches('fleet_processes', 2);
  t.same(await statusesOf(2, (i) => fleet[i].send()), [200, 200]);
});
