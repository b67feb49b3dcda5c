import { randomBytes } from 'node:crypto';
import { AdminServer } from '../admin/server.js';
import { InputError, messageOf } from '../util/errors.js';
import { systemClock } from '../util/time/clock.js';
import { plural } from '../util/text.js';
import { parseDuration, SECOND } from '../util/units.js';
import type { ParseOptions } from '../config/load/load.js';
import { fileSource, type ConfigSource } from '../config/sources/source.js';
import { boundsFor } from '../runtime/resources.js';
import { Supervisor } from '../runtime/supervisor.js';
import { UrlSource } from '../config/sources/url-source.js';
import { openBackend } from '../stores/open.js';
import { LogSink } from '../telemetry/log-sink.js';
import { createEventLog, type EventLog } from '../telemetry/event-log.js';

export interface RunOptions {
  poll?: string;
  stateDir?: string;
}

export async function run(where: string, { poll, stateDir }: RunOptions): Promise<void> {
  await serve(sourceOf(where, poll, stateDir), { stateDir });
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
export async function serve(source: ConfigSource, options: ParseOptions): Promise<{ urls: string[]; admin?: string }> {
  const log = createEventLog();
  const supervisor = new Supervisor(source, options, log);
  const name = `weir-${randomBytes(6).toString('hex')}`;
  const urls = await supervisor.start(async (config) => {
    if (config.workers > 1) return new (await import('../runtime/workers/pool.js')).WorkerPool(config, log, name);
    const { Gateway } = await import('../runtime/gateway.js');
    const backend = await openBackend(config, systemClock, log);
    try {
      return new Gateway(config, backend, log, { name });
    } catch (error) {
      await backend.close();
      throw error;
    }
  });
  const { config, version } = supervisor.running;
  const { connections, shortage, adminConnections } = boundsFor(config);
  if (shortage) {
    log.warn({ connections }, `Weir takes ${plural(connections, 'connection')} in a process, as ${shortage}`);
  }
  const admin = await (
    config.admin ? new AdminServer(supervisor, adminConnections).listen(config.admin.address) : undefined
  )
    // Counters that were restored must be saved again.
    ?.catch((error: Error) => supervisor.runner.drain(0).then(() => Promise.reject(error)));
  obeySignals(supervisor, log);
  const where = `${urls.join(', ')}${admin ? `; admin on ${admin}` : ''}`;
  const sharing = config.redis ? 'Limits are shared through Redis' : 'With no redis set, limits are per instance';
  log.info({ urls, admin, version }, `Weir is listening on ${where}. ${sharing}.`);
  return { urls, admin };
}

/** `process.exit` waits for a write that is blocked, as one to a paused terminal is. A signal does not. */
function exit(status: number): void {
  if (!LogSink.isAnyBlocked) process.exit(status);
  process.removeAllListeners('SIGTERM').kill(process.pid, 'SIGTERM');
}

function obeySignals(supervisor: Supervisor, log: EventLog): void {
  let stoppingSince: number | undefined;
  const stop = async (signal: string): Promise<void> => {
    // npm passes on a Ctrl-C that the terminal has also delivered, and that is not a second signal.
    if (stoppingSince !== undefined) return performance.now() - stoppingSince > 500 ? exit(1) : undefined;
    stoppingSince = performance.now();
    log.info({ signal }, 'Draining; a second signal stops at once');
    let status = 0;
    try {
      const cut = await supervisor.stop();
      log.info({ cut }, cut > 0 ? `Stopped, cutting ${plural(cut, 'request')} at shutdown.timeout` : 'Stopped');
    } catch (error) {
      log.error({}, `Stopped with an error. ${messageOf(error)}`);
      status = 1;
    }
    await log.sink.close();
    exit(status);
  };
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => void stop(signal));
  process.on('SIGHUP', () => void supervisor.reload('SIGHUP'));
}
