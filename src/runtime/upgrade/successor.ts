import { spawn, type ChildProcess } from 'node:child_process';
import type { OpenSocket } from '../../downstream/bind.js';
import type { LocalBackend } from '../../stores/local-backend.js';
import { CounterSender } from '../../stores/memory/handover.js';
import { Channel, NoAnswer } from '../../util/channel.js';
import { Failure } from '../../util/errors.js';
import { systemClock } from '../../util/time/clock.js';
import { MINUTE, SECOND } from '../../util/units.js';
import type { Supervisor } from '../supervisor.js';
import { clockOrigin, MARKER, socketNames, VERSION, type PredecessorApi, type SuccessorApi } from './protocol.js';

const TIME_TO_START = 2 * MINUTE;
const TIME_TO_ANSWER = 6 * SECOND;
/** After the three standard streams and the channel. */
const FIRST_SOCKET = 4;

/** An old process's handle on the one that is to take its place. */
export class Successor {
  /** Resolves once it serves. Rejects if it has ended before that, by when this process has everything back. */
  readonly serving: Promise<void>;
  /** Resolves if it ends, or is about to. */
  readonly stopping: Promise<void>;
  private readonly child: ChildProcess;
  private readonly channel: Channel<SuccessorApi>;
  private sender: CounterSender | undefined;
  private released: Promise<void> | undefined;
  private isServing = false;
  private endedBecause: string | undefined;

  /** @param sockets those of `socketNames`, in order */
  constructor(
    private readonly supervisor: Supervisor,
    private readonly local: LocalBackend,
    sockets: OpenSocket[],
  ) {
    const names = socketNames(supervisor.running.config);
    const [served, stopped] = [signal(), signal()];
    const api: PredecessorApi = {
      begin: async (versions) => {
        if (!versions.includes(VERSION)) throw new Failure('it is too far from the running release; restart instead');
        await (this.released = this.release());
        const inherited = sockets.map(({ port }, i): [string, OpenSocket] => [
          names[i]!,
          { fd: FIRST_SOCKET + i, port },
        ]);
        const answers = await supervisor.runner.answers();
        return {
          version: VERSION,
          answers,
          origin: clockOrigin(),
          sockets: inherited,
          registry: supervisor.registry.legacy,
        };
      },
      transfer: () => this.transfer(),
      publish: (upstream, bulletin) => local.ledgers.publish(upstream, bulletin),
      serving: () => ((this.isServing = true), served.give()),
      stop: stopped.give,
    };
    // The path as it was given, so that a link to the installed version is followed afresh.
    const child = (this.child = spawn(process.execPath, [...process.execArgv, ...process.argv.slice(1)], {
      stdio: ['ignore', 'inherit', 'inherit', 'ipc', ...sockets.map(({ fd }) => fd)],
      env: { ...process.env, [MARKER]: '1' },
    }));
    this.channel = new Channel((messages) => child.send(messages, () => {}), api);
    child.on('message', (messages: unknown[]) => this.channel.receive(messages));
    const ended = new Promise<string>((resolve) => {
      child.on('error', ({ message }) => resolve(`it could not be started: ${message}`));
      child.once('exit', (status, signal) => resolve(`it ended with ${signal ?? `status ${status}`}`));
    }).then((cause) => (this.detach(), this.endedBecause ?? cause));
    const timer = systemClock.after(TIME_TO_START, () => this.abort('it was not serving after two minutes'));
    this.stopping = Promise.race([stopped.given, ended.then(() => {})]);
    this.serving = Promise.race([served.given, ended]).then(async (cause) => {
      timer.cancel();
      if (cause === undefined) return;
      await this.takeBack();
      throw new Failure(cause);
    });
  }

  get pid(): number | undefined {
    return this.child.pid;
  }

  abort(cause: string): void {
    this.endedBecause = cause;
    this.child.kill('SIGKILL');
  }

  /** Resolves once it has heard of all that this process has spent and refunded. */
  async flush(): Promise<void> {
    await this.channel.askWithin(MINUTE, 'ping').catch(() => {});
  }

  private async release(): Promise<void> {
    this.local.sharers++;
    this.supervisor.runner.reshare();
    await this.local.releaseFiles();
  }

  private async transfer(): Promise<void> {
    const { channel, local } = this;
    if (this.sender) throw new Failure('the counters have been handed over once already');
    this.sender = new CounterSender(local.store, {
      copy: (copies) => channel.ask('copy', copies),
      move: (movement) => channel.tell('move', movement),
    });
    await this.sender.start();
    channel.tell('adoptLedgers', local.ledgers.state);
    local.ledgers.keeper = (upstream, call) =>
      channel.askWithin(TIME_TO_ANSWER, 'allot', upstream, call).catch((error: Error) => {
        // Without answers, this process would soon have no slots.
        if (error instanceof NoAnswer && !this.isServing) this.abort('it had stopped answering');
        throw error;
      });
  }

  private detach(): void {
    this.sender?.stop();
    this.local.ledgers.keeper = undefined;
    this.channel.close();
  }

  private async takeBack(): Promise<void> {
    if (!this.released) return;
    await this.released.catch(() => {});
    this.local.sharers--;
    this.supervisor.runner.reshare();
    await this.local.reclaimFiles();
  }
}

function signal(): { given: Promise<undefined>; give: () => void } {
  let give = (): void => {};
  const given = new Promise<undefined>((resolve) => (give = () => resolve(undefined)));
  return { given, give };
}
