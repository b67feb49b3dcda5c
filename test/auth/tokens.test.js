import { generateKeyPairSync } from 'node:crypto';
import { SignJWT, UnsecuredJWT } from 'jose';
import t from 'tap';
import { errorsOf, UPSTREAM } from '../support/config.js';
import { Simulation } from '../support/simulation.js';
import { service, until } from '../support/sockets.js';

const SECRET = 'a secret of at least thirty-two bytes';
const pair = () => generateKeyPairSync('ec', { namedCurve: 'P-256' });
const sign = (claims, key = Buffer.from(SECRET), header = { alg: 'HS256' }) =>
  new SignJWT({ exp: 9e9, ...claims }).setProtectedHeader(header).sign(key);

function verifying(jwt, route = { auth: 'required' }) {
  const settings = {
    auth: { jwt },
    tiers: { gold: {}, silver: {} },
    consumers: { acme: { tier: 'silver' } },
    routes: [route],
  };
  const simulation = new Simulation(settings);
  const begin = (token) => simulation.send({ headers: { Authorization: `bearer ${token}` } });
  const present = async (token) => {
    const request = begin(await token);
    await until(() => request.context.phase !== 'authenticating');
    return request.code ?? request.context.request.identity;
  };
  return { simulation, settings, begin, present };
}

t.test('a token proves a consumer and a tier', async (t) => {
  const { present } = verifying({
    secret: SECRET,
    issuer: 'id',
    audience: 'api',
    consumer_claim: 'org.name',
    tier_claim: 'https://id.test/plan',
  });
  const good = { iss: 'id', aud: ['api'], org: { name: 'acme' } };
  t.match(await present(sign({ ...good, 'https://id.test/plan': 'gold' })), { consumer: 'acme', tier: 'gold' });
  t.match(await present(sign({ ...good, 'https://id.test/plan': 'unknown' })), { tier: 'silver' });
  const bad = [
    sign({ ...good, iss: 'other' }),
    sign({ ...good, aud: 'other' }),
    sign({ ...good, org: {} }),
    sign({ ...good, exp: 1 }),
    sign({ ...good, nbf: 9e9 }),
    sign(good, Buffer.from('another secret')),
    new UnsecuredJWT(good).encode(),
    'a.b.c',
    'rubbish',
  ];
  for (const token of bad) t.equal(await present(token), 'unauthorized');
});

t.test('the cause of a failure is kept for the log', async (t) => {
  const { simulation, present } = verifying({ secret: SECRET, audience: 'api' });
  for (const claims of [{ sub: 'a', aud: 'other' }, { aud: 'api' }]) await present(sign(claims));
  t.match(
    simulation.requests.map(({ context }) => context.outcome.authFailure),
    [/"aud"/, /no sub claim/],
  );
});

t.test('a known token is not verified again, and is never accepted past its expiry', async (t) => {
  const { simulation, settings, begin, present } = verifying({ secret: SECRET });
  const token = await sign({ sub: 'a', exp: simulation.clock.wall() / 1000 + 60 });
  await present(token);
  simulation.advance(59_999);
  simulation.reload(settings);
  t.equal(begin(token).context.outcome.decision, 'forwarded', 'at once, even after a reload');
  simulation.advance(1);
  t.equal(await present(token), 'unauthorized');
  const lasting = await sign({ sub: 'a' });
  await present(lasting);
  simulation.reload({ ...settings, auth: { jwt: { secret: SECRET.toUpperCase() } } });
  t.equal(await present(lasting), 'unauthorized');
});

t.test('made-up tokens earn no allowance, and their claims are not keys', async (t) => {
  const { present } = verifying({ secret: SECRET }, { limits: { rate: '1/h', key: 'jwt.team' } });
  const forged = (team) => present(sign({ sub: 'a', team }, Buffer.from('guess')));
  t.strictSame([await forged(1), await forged(2)], [undefined, 'rate_limited']);
  t.match(
    [await present(sign({ sub: 'a', team: 1 })), await present(sign({ sub: 'b', team: 1 }))],
    [{ consumer: 'a' }, 'rate_limited'],
  );
});

t.test('a public key cannot be used as a secret', async (t) => {
  const { publicKey, privateKey } = pair();
  const public_key = publicKey.export({ type: 'spki', format: 'pem' });
  const { present } = verifying({ public_key });
  t.match(await present(sign({ sub: 'a' }, privateKey, { alg: 'ES256' })), { consumer: 'a' });
  t.equal(await present(sign({ sub: 'a' }, Buffer.from(public_key))), 'unauthorized');
});

t.test('a JWKS is fetched once; while it cannot be, the answer is 503 rather than 401', async (t) => {
  const { publicKey, privateKey } = pair();
  let status = 500;
  const issuer = await service(t, (req, res) =>
    res.writeHead(status).end(JSON.stringify({ keys: [{ ...publicKey.export({ format: 'jwk' }), kid: 'one' }] })),
  );
  const { present, simulation } = verifying({ jwks_url: issuer.url, waive: ['issuer', 'audience'] });
  const token = (sub, kid = 'one') => sign({ sub }, privateKey, { alg: 'ES256', kid });
  t.equal(await present(token('a')), 'auth_unavailable');
  status = 200;
  simulation.advance(1000);
  t.match(
    [await present(token('b')), await present(token('c')), await present(token('d', 'made-up'))],
    [{ consumer: 'b' }, { consumer: 'c' }, 'unauthorized'],
  );
  t.equal(issuer.seen.length, 2);
});

t.test('the config must check who a token is for, or waive that by name', async (t) => {
  const errors = (jwt) => errorsOf(JSON.stringify({ auth: { jwt }, routes: [{ upstream: UPSTREAM }] }));
  const jwks_url = 'https://id.example.com/keys';
  t.match(errors({ jwks_url }), [/needs issuer: .*waive: \[issuer\]/, /needs audience: .*waive: \[audience\]/]);
  t.same(errors({ jwks_url, issuer: 'id', waive: 'audience' }), []);
  t.match(errors({ secret: 'x' }), [/at least 32/]);
  const endless = await sign({ sub: 'a', exp: undefined });
  t.equal(await verifying({ secret: SECRET }).present(endless), 'unauthorized');
  t.match(await verifying({ secret: SECRET, waive: 'exp' }).present(endless), { consumer: 'a' });
});

t.test("an issuer's clock may be a minute ahead, and names may have dots at any depth", async (t) => {
  const { present, simulation } = verifying({ secret: SECRET, consumer_claim: 'kubernetes.io.account.v1.name' });
  const [now, claims] = [simulation.clock.wall() / 1000, { 'kubernetes.io': { 'account.v1': { name: 'a' } } }];
  t.match(await present(sign({ ...claims, nbf: now + 59 })), { consumer: 'a' });
  for (const times of [{ nbf: now + 61 }, { exp: now - 1 }])
    t.equal(await present(sign({ ...claims, ...times })), 'unauthorized');
});

t.test('the last good keys serve for a day, and fetches back off', async (t) => {
  const { publicKey, privateKey } = pair();
  let answer = (res) => res.end(JSON.stringify({ keys: [{ ...publicKey.export({ format: 'jwk' }), kid: 'one' }] }));
  const issuer = await service(t, (req, res) => answer(res));
  const { present, simulation } = verifying({ jwks_url: issuer.url, waive: ['issuer', 'audience'] });
  const token = (sub, kid = 'one') => sign({ sub }, privateKey, { alg: 'ES256', kid });
  await present(token('first'));
  answer = (res) => res.writeHead(502).end();
  simulation.advance(11 * 60_000);
  for (const sub of 'abcdef') t.match(await present(token(sub)), { consumer: sub });
  t.equal(await present(token('g', 'rotated')), 'auth_unavailable');
  t.equal(issuer.seen.length, 2);
  simulation.advance(24 * 3_600_000);
  t.equal(await present(token('late')), 'auth_unavailable');
});

t.test('a key server that hangs holds up a token for half a second at most', async (t) => {
  const { publicKey, privateKey } = pair();
  const keys = JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] });
  const issuer = await service(t, (req, res) => issuer.seen.length === 1 && res.end(keys));
  const { present, simulation } = verifying({ jwks_url: issuer.url, waive: ['issuer', 'audience'] });
  const token = (sub) => sign({ sub }, privateKey, { alg: 'ES256' });
  await present(token('first'));
  simulation.advance(11 * 60_000);
  const waiting = present(token('a'));
  await until(() => issuer.seen.length === 2);
  t.match(await present(token('b')), { consumer: 'b' });
  simulation.advance(500);
  t.match(await waiting, { consumer: 'a' });
});
