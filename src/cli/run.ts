import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { AdminServer } from '../admin/server.js';
import { Failure, InputError, messageOf } from '../util/errors.js';
import { systemClock } from '../util/time/clock.js';
import { plural } from '../util/text.js';
import { parseDuration, SECOND } from '../util/units.js';
import type { ParseOptions } from '../config/load/load.js';
import type { Config } from '../config/model.js';
import { fileSource, type ConfigSource } from '../config/sources/source.js';
import { lacksHttp2Fixes } from '../http/http2.js';
import { boundsFor } from '../runtime/resources.js';
import type { Runner } from '../runtime/runner.js';
import { Supervisor } from '../runtime/supervisor.js';
import { notifyReady } from '../runtime/systemd.js';
import { Predecessor } from '../runtime/upgrade/predecessor.js';
import { UrlSource } from '../config/sources/url-source.js';
import type { StateBackend } from '../stores/backend.js';
import { LocalBackend } from '../stores/local-backend.js';
import { openBackend } from '../stores/open.js';
import { createEventLog, type EventLog } from '../telemetry/event-log.js';
import { Lifecycle } from './lifecycle.js';

const AS_INIT = 'it is process 1, whose end would stop its container; replace the container instead';

export interface RunOptions {
  poll?: string;
  stateDir?: string;
  pidFile?: string;
}

export interface ServeOptions extends ParseOptions {
  pidFile?: string;
  obstacleToUpgrade?: string;
}

export async function run(where: string, { poll, stateDir, pidFile }: RunOptions): Promise<void> {
  await serve(sourceOf(where, poll, stateDir), { stateDir, pidFile });
}

function sourceOf(where: string, poll: string | undefined, stateDir = '.weir'): ConfigSource {
  if (!/^https?:\/\//i.test(where)) {
    if (poll) throw new InputError('--poll is for a URL; a file is always watched');
    return fileSource(where);
  }
  if (!URL.canParse(where)) throw new InputError('that is not a valid URL');
  const pollEvery = poll ? parseDuration(poll) : 10 * SECOND;
  if (pollEvery < 100) throw new InputError('--poll must be at least 100ms');
  return new UrlSource(where, pollEvery, stateDir);
}

/** Runs a gateway until a signal ends the process. Resolves once it listens. */
export async function serve(source: ConfigSource, options: ServeOptions): Promise<{ urls: string[]; admin?: string }> {
  const log = createEventLog();
  const predecessor = await Predecessor.find();
  const supervisor = new Supervisor(source, options, log);
  if (predecessor?.legacy) supervisor.registry.inherit(predecessor.legacy);
  let local!: LocalBackend;
  const urls = await supervisor.start(async (config) => {
    local = new LocalBackend(systemClock, log);
    return {
      runner: await createRunner(config, local, predecessor, log),
      sockets: predecessor?.socketsFor(config) ?? [],
    };
  });
  const { config, version } = supervisor.running;
  const { connections, shortage, adminConnections } = boundsFor(config);
  if (shortage) {
    log.warn({ connections }, `Weir takes ${plural(connections, 'connection')} in a process, as ${shortage}`);
  }
  if (config.listen.some(({ http2 }) => http2) && lacksHttp2Fixes(process.versions.node)) {
    log.warn(
      {},
      `Node ${process.versions.node} lacks known security fixes to HTTP/2, so any client could stop this gateway. Run it on the latest Node 22, 24 or 26, or turn http2 off.`,
    );
  }
  const { pidFile, obstacleToUpgrade = process.pid === 1 ? AS_INIT : undefined } = options;
  const adminServer = config.admin ? new AdminServer(supervisor, adminConnections) : undefined;
  let admin: string | undefined;
  try {
    if (config.admin) admin = await adminServer?.listen(config.admin.address, predecessor?.socketsFor(config).at(-1));
    if (pidFile)
      await writePidFile(pidFile).catch((error: Error) =>
        predecessor ? log.error({}, error.message) : Promise.reject(error),
      );
  } catch (error) {
    // Counters that were restored must be saved again.
    await supervisor.runner.drain(0);
    throw error;
  }
  new Lifecycle({ supervisor, local, admin: adminServer, predecessor, log, pidFile, obstacleToUpgrade }).obeySignals();
  await notifyReady(log);
  predecessor?.relieve();
  void predecessor?.ended.then(() => (supervisor.runner.reshare(), local.predecessorEnded(supervisor.running.config)));
  const where = `${urls.join(', ')}${admin ? `; admin on ${admin}` : ''}`;
  const sharing = config.redis ? 'Limits are shared through Redis' : 'With no redis set, limits are per instance';
  log.info({ urls, admin, version, pid: process.pid }, `Weir is listening on ${where}. ${sharing}.`);
  return { urls, admin };
}

async function createRunner(
  config: Config,
  local: LocalBackend,
  predecessor: Predecessor | undefined,
  log: EventLog,
): Promise<Runner> {
  const options = { name: `weir-${randomBytes(6).toString('hex')}`, answers: predecessor?.answers };
  await predecessor?.tryAddresses(config);
  let backend: StateBackend = local;
  await local.prepare(config);
  try {
    await predecessor?.transferTo(local);
    if (config.workers > 1)
      return new (await import('../runtime/workers/pool.js')).WorkerPool(config, local, log, options);
    const { Gateway } = await import('../runtime/gateway.js');
    backend = await openBackend(config, systemClock, log, local);
    return new Gateway(config, backend, log, options);
  } catch (error) {
    await backend.close();
    throw error;
  }
}

async function writePidFile(file: string): Promise<void> {
  await writeFile(file, `${process.pid}\n`).catch((error) => {
    throw new Failure(`--pid-file cannot be written: ${messageOf(error)}`);
  });
}
