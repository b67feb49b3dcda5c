import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { createServer } from 'node:net';
import type { Config } from '../../config/model.js';
import { bind, type OpenSocket } from '../../downstream/bind.js';
import type { LocalBackend } from '../../stores/local-backend.js';
import { CounterHeir } from '../../stores/memory/handover.js';
import { LedgerSession } from '../../stores/primary/ledgers.js';
import type { Legacy } from '../../stores/registry/registry.js';
import type { Answers } from '../../upstream/targets/names.js';
import { Channel } from '../../util/channel.js';
import {
  addressesOf,
  clockOrigin,
  MARKER,
  socketNames,
  VERSION,
  type PredecessorApi,
  type SuccessorApi,
} from './protocol.js';

/** A new process's handle on the one whose place it takes. */
export class Predecessor {
  /** Resolves once it has ended, and all that it held is free. */
  readonly ended: Promise<void>;
  legacy: Legacy | undefined;
  answers: Answers = [];
  private readonly channel: Channel<PredecessorApi>;
  private readonly api: Partial<SuccessorApi> = { ping: () => {} };
  private sockets = new Map<string, OpenSocket>();
  private readonly unclaimed = new Set<OpenSocket>();
  private shift = 0;
  private onEnd = (): void => {};

  private constructor() {
    this.channel = new Channel((messages) => process.send?.(messages, undefined, undefined, () => {}), this.api);
    process.on('message', (messages) => this.channel.receive(messages as unknown[]));
    this.ended = new Promise((resolve) => process.once('disconnect', resolve)).then(() => {
      this.channel.close();
      this.onEnd();
      keepOutputFromBlocking();
    });
  }

  /** Undefined unless an upgrade has started this process. */
  static async find(): Promise<Predecessor | undefined> {
    if (!process.env[MARKER] || !process.connected) return undefined;
    delete process.env[MARKER];
    const predecessor = new Predecessor();
    const { origin, sockets, registry, answers } = await predecessor.channel.ask('begin', [VERSION]);
    predecessor.shift = origin - clockOrigin();
    predecessor.sockets = new Map(sockets);
    predecessor.legacy = registry;
    predecessor.answers = answers;
    for (const [, socket] of sockets) predecessor.unclaimed.add(socket);
    return predecessor;
  }

  /** For each of `socketNames`, the socket that it has passed on, if it has. */
  socketsFor(config: Config): (OpenSocket | undefined)[] {
    const sockets = socketNames(config).map((name) => this.sockets.get(name));
    for (const socket of sockets) if (socket) this.unclaimed.delete(socket);
    return sockets;
  }

  /**
   * Once this process has accepted a connection, its failure would cut requests. So it tries its new addresses first.
   * @throws Failure
   */
  async tryAddresses(config: Config): Promise<void> {
    const sockets = this.socketsFor(config);
    for (const address of addressesOf(config).filter((_, index) => !sockets[index])) {
      const server = createServer((socket) => socket.destroy());
      await bind(server, address, 'http');
      await once(server.close(), 'close');
    }
  }

  /** Fetches its counters and ledgers into `local`, which then follows what it spends for as long as it lives. */
  async transferTo(local: LocalBackend): Promise<void> {
    const { channel, shift } = this;
    const heir = new CounterHeir(local.store, shift);
    const session = new LedgerSession(local.ledgers, (upstream, bulletin) =>
      channel.tell('publish', upstream, bulletin),
    );
    Object.assign(this.api, {
      copy: (copies) => heir.copy(copies),
      move: (movement) => heir.move(movement),
      adoptLedgers: (state) => local.ledgers.adopt(state, shift),
      allot: (upstream, call) => session.allot(upstream, call),
    } satisfies Partial<SuccessorApi>);
    local.sharers++;
    this.onEnd = () => {
      heir.close();
      session.close();
      local.sharers--;
    };
    await channel.ask('transfer');
  }

  /** This process serves now. Connections to an address that it has dropped must be refused, not left waiting. */
  relieve(): void {
    for (const { fd } of this.unclaimed) closeSync(fd);
    this.channel.tell('serving');
  }

  stop(): void {
    this.channel.tell('stop');
  }
}

/** When Node exits, it makes its pipes block again. They are this process's too, and a full one would stop it. */
function keepOutputFromBlocking(): void {
  for (const stream of [process.stdout, process.stderr]) {
    if (!stream.isTTY) (stream as { _handle?: { setBlocking?(blocks: boolean): void } })._handle?.setBlocking?.(false);
  }
}
