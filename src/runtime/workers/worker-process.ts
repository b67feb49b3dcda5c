import cluster, { type Worker } from 'node:cluster';
import { fstatSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { Channel } from '../../util/channel.js';
import { every, systemClock } from '../../util/time/clock.js';
import { SECOND } from '../../util/units.js';
import type { SocketHandle } from '../../downstream/bind.js';
import { WorkerSession, type PrimaryStore } from '../../stores/primary/worker-session.js';
import type { LogSink } from '../../telemetry/log-sink.js';
import type { Snapshot } from '../../telemetry/snapshot.js';
import type { WorkerApi } from './worker.js';

const PING_EVERY = SECOND / 2;
/** Pings are counted rather than timed, so that a stall of the primary is not held against its workers. */
const UNRESPONSIVE_AFTER = 3;
const FROZEN_AFTER = 12;
const FROZEN_AT_START_AFTER = 60;

/** Whether a standard stream is a pipe, which workers write to only through the primary. */
export function isPipe(fd: 1 | 2): boolean {
  return fstatSync(fd).isFIFO() || fstatSync(fd).isSocket();
}

export function setUpCluster(): void {
  // Workers accept for themselves. When the primary hands connections out, one that a worker cannot take is lost,
  // and that worker is never sent another.
  cluster.schedulingPolicy = cluster.SCHED_NONE;
  // Lines from several writers would be torn in a pipe, and a child that inherits one makes it block for its parent.
  const stdio = ['ignore', isPipe(1) ? 'pipe' : 'inherit', isPipe(2) ? 'pipe' : 'inherit', 'ipc'];
  const exec = fileURLToPath(new URL('worker.js', import.meta.url));
  cluster.setupPrimary({ exec, args: [], serialization: 'advanced', stdio });
}

/** The primary's handle on one worker. It kills a worker that has stopped answering. */
export class WorkerProcess {
  readonly owner: string;
  readonly channel: Channel<WorkerApi>;
  /** Node drops a message that comes before the worker listens for any, so the worker speaks first. */
  readonly hasSpoken: Promise<unknown>;
  /** Resolves to how it ended. */
  readonly ended: Promise<string>;
  /** Its last snapshot, so that its counts do not vanish with it. */
  snapshot: Snapshot | undefined;
  isListening = false;
  private readonly worker: Worker = cluster.fork();
  private readonly handles: SocketHandle[] = [];
  private silentPings = 0;

  constructor(primary: PrimaryStore, stdout: LogSink | undefined, stderr: LogSink) {
    const { worker } = this;
    this.owner = `worker-${worker.process.pid}`;
    const session = new WorkerSession(primary, this.owner, (...news) => this.channel.tell('publish', ...news));
    this.channel = new Channel<WorkerApi>((messages) => worker.send(messages, () => {}), session);
    relayLines(worker.process.stdout, stdout);
    relayLines(worker.process.stderr, stderr);
    worker.on('error', () => {});
    worker.on('message', (messages: unknown[], handle: unknown) => {
      this.silentPings = 0;
      if (handle) this.handles.push(handle as SocketHandle);
      else this.channel.receive(messages);
    });
    const watchdog = every(systemClock, PING_EVERY, () => this.ping());
    this.ended = new Promise((resolve) => {
      const end = (cause: string): void => {
        watchdog.cancel();
        session.close();
        resolve(this.isFrozen ? 'it had stopped answering' : cause);
        this.channel.close();
      };
      worker.once('exit', (code, signal) => end(signal ?? `status ${code}`));
      // A process that could not be made has no exit.
      if (worker.process.pid === undefined) worker.process.once('error', (error) => end(error.message));
    });
    this.hasSpoken = new Promise((resolve) => void (worker.once('message', resolve), this.ended.then(resolve)));
  }

  get id(): number {
    return this.worker.id;
  }

  get pid(): number | undefined {
    return this.worker.process.pid;
  }

  get isResponsive(): boolean {
    return this.isListening && this.silentPings <= UNRESPONSIVE_AFTER;
  }

  /** Copies of its listening sockets, which the caller must close. */
  async copySockets(): Promise<SocketHandle[]> {
    await this.channel.ask('sendSockets');
    return this.handles.splice(0);
  }

  kill(): void {
    this.worker.process.kill('SIGKILL');
  }

  private get isFrozen(): boolean {
    return this.silentPings > (this.isListening ? FROZEN_AFTER : FROZEN_AT_START_AFTER);
  }

  private ping(): void {
    this.silentPings++;
    if (this.isFrozen) this.kill();
    else this.channel.ask('ping').catch(() => {});
  }
}

function relayLines(from: NodeJS.ReadableStream | null | undefined, to: LogSink | undefined): void {
  if (from) createInterface(from).on('line', (line) => to?.write(line + '\n'));
}
