import { NoAnswer } from '../../util/channel.js';
import { systemClock } from '../../util/time/clock.js';
import { Failure, messageOf } from '../../util/errors.js';
import { SECOND } from '../../util/units.js';
import type { Config } from '../../config/model.js';
import type { Balance, Inquiry } from '../../engine/balances.js';
import { openSocketOf, type Inherited, type OpenSocket } from '../../downstream/bind.js';
import type { LocalBackend } from '../../stores/local-backend.js';
import { PrimaryStore } from '../../stores/primary/worker-session.js';
import type { EventLog } from '../../telemetry/event-log.js';
import { LogSink } from '../../telemetry/log-sink.js';
import { countersOf, mergeSnapshots } from '../../telemetry/merge.js';
import type { Snapshot } from '../../telemetry/snapshot.js';
import type { Answers } from '../../upstream/targets/names.js';
import type { GatewayOptions } from '../gateway.js';
import type { Runner } from '../runner.js';
import { isPipe, setUpCluster, WorkerProcess } from './worker-process.js';

/** A worker that keeps dying is not replaced more often than this. */
const REPLACE_EVERY = SECOND;
/** How long a worker has for each kind of question. To drain, it has this long beyond the shutdown's timeout. */
const DEADLINES = {
  snapshot: SECOND,
  inquire: 5 * SECOND,
  configure: 30 * SECOND,
  start: 60 * SECOND,
  drain: 5 * SECOND,
};

/** Runs a gateway in each of several processes. They share limits and protection through this one, the primary. */
export class WorkerPool implements Runner {
  private readonly primary: PrimaryStore;
  /** Those that have been given a config. */
  private readonly workers = new Set<WorkerProcess>();
  private readonly stdout = isPipe(1) ? new LogSink(process.stdout) : undefined;
  private departed: Snapshot[] = [];
  private inherited: readonly (Inherited | undefined)[] = [];
  private closed: Promise<void> | undefined;
  private restarts = 0;
  private state: 'starting' | 'running' | 'draining' = 'starting';

  constructor(
    private config: Config,
    private readonly backend: LocalBackend,
    private readonly log: EventLog,
    private readonly options: GatewayOptions,
  ) {
    this.primary = new PrimaryStore(backend.store, backend.standby, backend.ledgers);
    setUpCluster();
  }

  get isServing(): boolean {
    return this.responsive.length > 0;
  }

  private get responsive(): WorkerProcess[] {
    return [...this.workers].filter(({ isResponsive }) => isResponsive);
  }

  async listen(inherited: readonly (Inherited | undefined)[]): Promise<string[]> {
    this.inherited = inherited;
    const starts = Array.from({ length: this.config.workers }, () => this.startWorker());
    // If one fails, the others must not be left half started.
    await Promise.allSettled(starts);
    const [urls] = await Promise.all(starts);
    this.state = 'running';
    for (let missing = this.config.workers - this.workers.size; missing > 0; missing--) this.replaceWorker();
    return urls!;
  }

  async lendSockets<Result>(use: (sockets: OpenSocket[]) => Result): Promise<Result> {
    const handles = await this.responsive[0]?.copySockets();
    if (!handles) throw new Failure('no worker is running');
    try {
      return use(handles.map(openSocketOf));
    } finally {
      for (const handle of handles) handle.close();
    }
  }

  async answers(): Promise<Answers> {
    return (await this.responsive[0]?.channel.askWithin(DEADLINES.inquire, 'answers')) ?? [];
  }

  /** Workers always share through the ledgers. */
  reshare(): void {}

  async configure(config: Config): Promise<void> {
    await this.backend.prepare(config);
    const former = this.config;
    const failure = await this.passOn(config);
    if (!failure) return;
    await this.passOn(former);
    throw failure;
  }

  reopenLogs(): void {
    for (const { channel } of this.workers) channel.tell('reopenLogs');
  }

  /** A worker that does not answer in time is represented by its last snapshot. */
  async snapshot(): Promise<Snapshot> {
    await Promise.allSettled(
      this.responsive.map(async (worker) => {
        worker.snapshot = await worker.channel.askWithin(DEADLINES.snapshot, 'snapshot');
      }),
    );
    const merged = mergeSnapshots([...this.departed, ...[...this.workers].flatMap(({ snapshot }) => snapshot ?? [])]);
    return {
      ...merged,
      backend: { ...merged.backend, ...this.backend.state() },
      droppedLogLines: merged.droppedLogLines + this.log.sink.dropped + (this.stdout?.dropped ?? 0),
      workers: { running: this.responsive.length, restarts: this.restarts },
    };
  }

  /** Asks every worker, since each has its own leases and refusal counts to reset. Any one's answer is enough. */
  async inquire(inquiries: Inquiry[], reset: boolean): Promise<Balance[]> {
    const answers = this.responsive.map(({ channel }) =>
      channel.askWithin(DEADLINES.inquire, 'inquire', inquiries, reset),
    );
    if (answers.length === 0) throw new Failure('no worker is running');
    if (reset) await Promise.allSettled(answers);
    return Promise.any(answers).catch(() => answers[0]!);
  }

  drain(timeout: number): Promise<number> {
    return this.close('drain', timeout);
  }

  retire(timeout: number): Promise<number> {
    return this.close('retire', timeout);
  }

  private async close(manner: 'drain' | 'retire', timeout: number): Promise<number> {
    this.state = 'draining';
    const cuts = await this.askAll(({ channel }) => channel.askWithin(timeout + DEADLINES.drain, manner, timeout));
    // One that is writing to a paused terminal could not exit by itself.
    if (process.stdout.isTTY || process.stderr.isTTY) for (const worker of this.workers) worker.kill();
    await (this.closed ??= this.backend.close().finally(() => this.stdout?.close()));
    return cuts.reduce<number>((sum, cut) => sum + (typeof cut === 'number' ? cut : 0), 0);
  }

  /** Resolves to a worker's reason for refusing the config, if one does. */
  private async passOn(config: Config): Promise<Error | undefined> {
    this.config = config;
    const results = await this.askAll(({ channel }) => channel.askWithin(DEADLINES.configure, 'configure', config));
    return results.find((result) => result instanceof Error);
  }

  /** Asks every worker, and returns the answers or errors of those still running. One that times out is killed. */
  private async askAll<Result>(ask: (worker: WorkerProcess) => Promise<Result>): Promise<(Result | Error)[]> {
    const workers = [...this.workers];
    const results = await Promise.all(workers.map((worker) => ask(worker).catch((error: Error) => error)));
    return results.filter((result, i) => {
      if (result instanceof NoAnswer) workers[i]!.kill();
      return this.workers.has(workers[i]!) && !(result instanceof NoAnswer);
    });
  }

  private async startWorker(): Promise<string[]> {
    const worker = new WorkerProcess(this.primary, this.stdout, this.log.sink);
    const { id, pid } = worker;
    const startedAt = systemClock.now();
    let hasEnded = false;
    void worker.ended.then((cause) => {
      hasEnded = true;
      this.workers.delete(worker);
      if (worker.snapshot) this.departed = [mergeSnapshots([...this.departed, countersOf(worker.snapshot)])];
      if (this.state !== 'running') return;
      this.restarts++;
      this.log.error({ pid }, `A worker ended (${cause}), and is being replaced`);
      systemClock.after(startedAt + REPLACE_EVERY - systemClock.now(), () => this.replaceWorker());
    });
    await worker.hasSpoken;
    try {
      if (this.state === 'draining') throw new Failure('the gateway is shutting down');
      if (!hasEnded) this.workers.add(worker);
      const options = { ...this.options, isReplacement: this.state === 'running' };
      const sockets = this.inherited.map((socket) => socket && { ...socket, mayBeClosed: options.isReplacement });
      const urls = await worker.channel.askWithin(
        DEADLINES.start,
        'start',
        this.config,
        worker.owner,
        options,
        sockets,
      );
      worker.isListening = true;
      this.log.info({ worker: id, pid }, `Worker ${id} is running`);
      return urls;
    } catch (error) {
      worker.kill();
      throw error;
    }
  }

  private replaceWorker(): void {
    if (this.state !== 'running') return;
    this.startWorker().catch((error) => this.log.error({}, `A worker could not start: ${messageOf(error)}`));
  }
}
