import { rm } from 'node:fs/promises';
import type { AdminServer } from '../admin/server.js';
import { openSocketOf } from '../downstream/bind.js';
import type { Supervisor } from '../runtime/supervisor.js';
import type { Predecessor } from '../runtime/upgrade/predecessor.js';
import { Successor } from '../runtime/upgrade/successor.js';
import type { LocalBackend } from '../stores/local-backend.js';
import type { EventLog } from '../telemetry/event-log.js';
import { LogSink } from '../telemetry/log-sink.js';
import { messageOf } from '../util/errors.js';
import { plural } from '../util/text.js';

/** npm passes on a Ctrl-C that the terminal has also delivered, and that is not a second signal. */
const ECHO = 500;

/** The parts of a running gateway. */
export interface Instance {
  supervisor: Supervisor;
  local: LocalBackend;
  admin: AdminServer | undefined;
  predecessor: Predecessor | undefined;
  log: EventLog;
  pidFile: string | undefined;
  /** Why a successor could not carry on, if it could not. */
  obstacleToUpgrade: string | undefined;
}

/** Reloads, upgrades and stops a gateway, as signals ask. */
export class Lifecycle {
  /** Settles once an upgrade has failed or has handed over. */
  private upgrading: Promise<void> | undefined;
  private successor: Successor | undefined;
  private isRelieved = false;
  private isStopping = false;
  private signalledAt: number | undefined;

  constructor(private readonly instance: Instance) {}

  obeySignals(): void {
    for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => this.signalled(signal));
    process.on('SIGHUP', () => void this.instance.supervisor.reload('SIGHUP'));
    process.on('SIGUSR2', () => this.startUpgrade());
  }

  private signalled(signal: string): void {
    if (this.signalledAt !== undefined) return performance.now() - this.signalledAt > ECHO ? exit(1) : undefined;
    this.signalledAt = performance.now();
    this.instance.log.info({ signal }, 'Draining; a second signal stops at once');
    void this.stop();
  }

  private async stop(): Promise<void> {
    const { supervisor, predecessor, pidFile } = this.instance;
    if (this.isStopping) return;
    this.isStopping = true;
    predecessor?.stop();
    if (!this.isRelieved) this.successor?.abort('the gateway is shutting down');
    await this.upgrading;
    const stopped = supervisor.stop();
    // A process that has been relieved is on its way out already, and this only hurries it.
    if (this.isRelieved) return void stopped.catch(() => {});
    const removePidFile = (): unknown => pidFile && rm(pidFile, { force: true }).catch(() => {});
    await this.finish(stopped.finally(removePidFile), 'shutdown.timeout');
  }

  private startUpgrade(): void {
    const { log, obstacleToUpgrade } = this.instance;
    const obstacle = this.isStopping ? 'it is shutting down' : this.upgrading ? 'one is under way' : obstacleToUpgrade;
    if (obstacle) return log.warn({}, `Weir cannot be upgraded: ${obstacle}`);
    this.upgrading = this.upgrade().catch((error) => {
      this.upgrading = this.successor = undefined;
      log.error({}, `The upgrade has failed, and the old process goes on: ${messageOf(error)}`);
    });
  }

  private async upgrade(): Promise<void> {
    const { supervisor, local, admin, log } = this.instance;
    log.info({}, 'Upgrading: a new process is starting');
    const ofAdmin = admin ? [openSocketOf(admin.handle)] : [];
    const successor = await supervisor.runner.lendSockets(
      (sockets) => (this.successor = new Successor(supervisor, local, [...sockets, ...ofAdmin])),
    );
    if (this.isStopping) successor.abort('the gateway is shutting down');
    await successor.serving;
    this.isRelieved = true;
    log.info(
      { successor: successor.pid },
      `Process ${successor.pid} has taken over, and this one finishes its requests`,
    );
    void successor.stopping.then(() => this.stop());
    const retired = Promise.all([supervisor.retire(), admin?.close()]);
    void this.finish(
      retired.then(([cut]) => cut),
      'shutdown.upgrade_timeout',
    );
  }

  /** It outlasts its predecessor, whose counts and calls pass through it. */
  private async finish(drained: Promise<number>, setting: string): Promise<void> {
    const { log, predecessor } = this.instance;
    let status = 0;
    try {
      const cut = await drained;
      await predecessor?.ended;
      await this.successor?.flush();
      const what = this.isRelieved ? 'The old process has stopped' : 'Stopped';
      log.info({ cut }, cut > 0 ? `${what}, cutting ${plural(cut, 'request')} at ${setting}` : what);
    } catch (error) {
      log.error({}, `Stopped with an error. ${messageOf(error)}`);
      status = 1;
    }
    await log.sink.close();
    exit(status);
  }
}

/** `process.exit` waits for a write that is blocked, as one to a paused terminal is. A signal does not. */
function exit(status: number): void {
  if (!LogSink.isAnyBlocked) process.exit(status);
  process.removeAllListeners('SIGTERM').kill(process.pid, 'SIGTERM');
}
