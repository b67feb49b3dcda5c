import { mkdtempSync, rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { formatDuration } from '../util/units.js';
import type { ConfigText } from '../config/load/text.js';
import { PlainServer } from '../downstream/http1/plain-server.js';
import { fileSource } from '../config/sources/source.js';
import { playTraffic, TRAFFIC_TIME } from './demo-traffic.js';
import { serve } from './run.js';

const SAMPLE_CONFIG = fileURLToPath(new URL('../../gateway.yaml', import.meta.url));

/** The pretend clients all come from this machine, and would bury the terminal in log lines. */
const FOR_TRAFFIC = '\ntrusted_proxies: [127.0.0.0/8, "::1"]\naccess_log: false\n';

export async function demo({ traffic }: { traffic?: boolean }): Promise<void> {
  const service = await startSampleService();
  const sample = fileSource(SAMPLE_CONFIG);
  const read = (): Promise<ConfigText> =>
    sample.read().then((file) => (traffic ? { ...file, text: file.text + FOR_TRAFFIC } : file));
  // Each demo starts with fresh counters, and leaves nothing behind.
  const stateDir = mkdtempSync(join(tmpdir(), 'weir-demo-'));
  process.on('exit', () => rmSync(stateDir, { recursive: true, force: true }));
  const env = { ...process.env, SERVICE_URL: service };
  const { urls, admin } = await serve(
    { ...sample, read },
    { env, stateDir, obstacleToUpgrade: 'this is the demo, whose service would end with it' },
  );
  if (traffic) {
    playTraffic(urls[0]!);
    return console.log(
      `\nTraffic plays for ${formatDuration(TRAFFIC_TIME)}. Watch it at ${admin}/\nCtrl-C stops it.\n`,
    );
  }
  const report = `-s -o /dev/null -w '%{http_code} after %{time_total}s\\n'`;
  console.log(`
A slow sample service is on ${service}, and Weir is in front of it,
as set out in ${SAMPLE_CONFIG}. In another terminal:

  # A plain request: 200
  curl -i ${urls[0]}/hello

  # Reports leave one a second, so each of these is queued for longer than the last
  for i in 1 2 3 4; do curl ${report} ${urls[0]}/reports & done; wait

  # Logins are limited to three a minute: the fourth gets 429
  for i in 1 2 3 4; do curl -X POST ${urls[0]}/login; done

The dashboard is at ${admin}/
Ctrl-C stops both.
`);
}

/** Takes 50 to 150 ms over every request. */
function startSampleService(): Promise<string> {
  const server = new PlainServer(async ({ url }) => {
    const took = 50 + Math.round(Math.random() * 100);
    await sleep(took);
    return {
      status: 200,
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify({ path: url, took_ms: took }) + '\n',
    };
  });
  return server.listen({ host: '127.0.0.1', port: 0 });
}
