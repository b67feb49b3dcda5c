import { setTimeout as sleep } from 'node:timers/promises';
import { every, systemClock, type Timer } from '../util/time/clock.js';
import { Failure, InputError, messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import { listed } from '../util/text.js';
import { ConfigError, formatDiagnostic } from '../config/diagnostics/diagnostics.js';
import { needingRestart, withFixedSettings } from '../config/fixed.js';
import { parseConfig, type LoadedConfig, type ParseOptions } from '../config/load/load.js';
import type { ConfigText } from '../config/load/text.js';
import type { Config } from '../config/model.js';
import type { OpenSocket } from '../downstream/bind.js';
import { warningsIn } from '../engine/warnings.js';
import { Registry } from '../stores/registry/registry.js';
import type { ConfigState, Snapshot } from '../telemetry/snapshot.js';
import type { ConfigSource } from '../config/sources/source.js';
import { FileWatcher } from '../config/sources/file-watcher.js';
import type { Runner } from './runner.js';

const MOST_WARNINGS = 20;

/** Keeps a runner on the newest good config, from start to shutdown. */
export class Supervisor {
  /** What is in force. */
  running!: LoadedConfig;
  runner!: Runner;
  readonly registry: Registry;
  private readonly state: ConfigState = {
    source: '',
    version: '',
    loadedAt: 0,
    reloads: 0,
    failures: 0,
    needsRestart: [],
  };
  private readonly watcher = new FileWatcher(systemClock);
  private isRunning = false;
  private isRetired = false;
  private poller: Timer | undefined;
  private lastRead: string | undefined;
  private latestReload = Promise.resolve();
  private reloadsDue = 0;

  constructor(
    private readonly source: ConfigSource,
    private readonly options: ParseOptions,
    private readonly log: Log,
  ) {
    this.registry = new Registry(systemClock, log, () => this.reapply());
  }

  /** Whether a new request would be served. */
  get isReady(): boolean {
    return (this.isRunning || this.isRetired) && this.runner.isServing;
  }

  /** Resolves to the URLs that it listens on. */
  async start(
    createRunner: (config: Config) => Promise<{ runner: Runner; sockets: (OpenSocket | undefined)[] }>,
  ): Promise<string[]> {
    this.watcher.remember(this.source.files);
    const startFrom = async (input: ConfigText): Promise<string[]> => {
      const loaded = parseConfig(input, this.options);
      const confirm = await this.registry.identify(loaded.config);
      const { runner, sockets } = await createRunner(loaded.config);
      this.runner = runner;
      const urls = await runner
        .listen(sockets)
        .catch((error: Error) => this.runner.drain(0).then(() => Promise.reject(error)));
      await confirm();
      this.adopt(loaded);
      return urls;
    };
    const urls = await this.read()
      .then(startFrom)
      .catch(async (error) => startFrom(await this.lastGoodInsteadOf(error)));
    await this.source.keep(this.running);
    this.watcher.start(() => void this.reload('a file changed'));
    const { pollEvery } = this.source;
    if (pollEvery) this.poller = every(systemClock, pollEvery, () => this.reloadsDue === 0 && void this.reload('poll'));
    this.isRunning = true;
    return urls;
  }

  /** Reloads run one at a time. It never rejects: a failure is logged, and is in the state that it resolves to. */
  async reload(trigger: 'a file changed' | 'poll' | 'SIGHUP' | 'the admin API'): Promise<ConfigState> {
    if (trigger === 'SIGHUP') this.runner.reopenLogs();
    this.reloadsDue++;
    await (this.latestReload = this.latestReload.then(() => this.reloadNow(trigger)));
    this.reloadsDue--;
    return this.state;
  }

  async snapshot(): Promise<Snapshot> {
    return { ...(await this.runner.snapshot()), config: this.state };
  }

  /** Resolves to the number of requests that had to be cut. */
  async stop(): Promise<number> {
    const { delay, timeout } = this.running.config.shutdown;
    this.stopFollowing();
    await sleep(this.isRetired ? 0 : delay);
    return this.runner.drain(timeout);
  }

  /** Like `stop`, once a successor serves. Health checks that still reach this process are told that all is well. */
  retire(): Promise<number> {
    this.stopFollowing();
    this.isRetired = true;
    return this.runner.retire(this.running.config.shutdown.upgrade_timeout);
  }

  private stopFollowing(): void {
    this.isRunning = false;
    this.registry.close();
    this.watcher.stop();
    this.poller?.cancel();
  }

  private async lastGoodInsteadOf(error: unknown): Promise<ConfigText> {
    const copy = error instanceof InputError || error instanceof Failure ? await this.source.lastGood() : undefined;
    if (!copy) throw error;
    this.fail(error, 'Starting from the last good copy of the config');
    return copy;
  }

  private async read(): Promise<ConfigText> {
    this.lastRead = undefined;
    const input = await this.source.read();
    this.lastRead = input.text;
    return input;
  }

  private async reloadNow(trigger: string): Promise<void> {
    if (!this.isRunning) return;
    try {
      const { lastRead } = this;
      if (trigger !== 'poll') this.watcher.remember([...this.source.files, ...this.running.config.files]);
      const input = await this.read();
      if (trigger === 'poll' && input.text === lastRead && !this.state.error) return;
      const loaded = parseConfig(input, this.options);
      // A new folder changes nothing yet, but a file may follow.
      this.watcher.add(loaded.config.files);
      const isForced = trigger === 'SIGHUP' || trigger === 'the admin API';
      if (loaded.version !== this.running.version || isForced) await this.apply(loaded, trigger);
      else if (this.state.error) this.log.info({}, 'The config is good again, and is the one that is running');
      this.state.error = undefined;
    } catch (error) {
      // The fix may be to a file, such as a certificate, that only the new config names, so watch those too.
      if (error instanceof ConfigError) this.watcher.add(error.files);
      // A config server that keeps failing in the same way is reported once.
      if (trigger === 'poll' && messageOf(error) === this.state.error) return;
      this.fail(error, 'The config was not reloaded, and the old one is still running');
    }
  }

  private async apply(loaded: LoadedConfig, trigger: string): Promise<void> {
    const effective = { ...loaded, config: withFixedSettings(this.running.config, loaded.config) };
    const needsRestart = needingRestart(this.running.config, loaded.config);
    const confirm = await this.registry.identify(effective.config);
    await this.runner.configure(effective.config);
    await confirm();
    this.adopt(effective);
    this.state.needsRestart = needsRestart;
    this.state.reloads++;
    this.log.info({ version: loaded.version, trigger }, `Reloaded the config (${trigger})`);
    if (needsRestart.length > 0) {
      this.log.warn({ needsRestart }, `The change to ${listed(needsRestart, 'and')} takes effect only after a restart`);
    }
    await this.source.keep(loaded).catch((error) => this.log.error({}, messageOf(error)));
  }

  /** Passes on the running config once more, as the ids of its limits have changed. */
  private reapply(): void {
    this.latestReload = this.latestReload
      .then(() => this.runner.configure(this.running.config))
      .catch((error) => this.log.error({}, messageOf(error)));
  }

  private adopt(loaded: LoadedConfig): void {
    const isNew = loaded.version !== this.state.version;
    this.running = loaded;
    this.watcher.add(loaded.config.files);
    Object.assign(this.state, { source: loaded.source, version: loaded.version, loadedAt: Date.now() });
    for (const warning of isNew ? warningsIn(loaded).slice(0, MOST_WARNINGS) : []) {
      this.log.warn({}, formatDiagnostic(loaded.source, warning));
    }
  }

  private fail(error: unknown, consequence: string): void {
    this.state.failures++;
    this.state.error = messageOf(error);
    this.log.error({}, `${consequence}:\n${this.state.error}`);
  }
}
