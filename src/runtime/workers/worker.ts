// The program of a worker process.
import { Channel } from '../../util/channel.js';
import { systemClock } from '../../util/time/clock.js';
import type { Config } from '../../config/model.js';
import type { Inherited } from '../../downstream/bind.js';
import type { Inquiry } from '../../engine/balances.js';
import { openBackend } from '../../stores/open.js';
import type { Bulletin } from '../../protect/sharing/coordinator.js';
import { PrimaryBackend } from '../../stores/primary/backend.js';
import type { SessionApi } from '../../stores/primary/worker-session.js';
import { createEventLog } from '../../telemetry/event-log.js';
import { Gateway, type GatewayOptions } from '../gateway.js';

const log = createEventLog();
let primary: PrimaryBackend | undefined;
/** Calls that come while it is starting wait for it. */
let gateway: Promise<Gateway>;

const api = {
  start: async (config: Config, owner: string, options: GatewayOptions, inherited: (Inherited | undefined)[]) => {
    primary = new PrimaryBackend(channel, owner, config.workers, systemClock);
    gateway = openBackend(config, systemClock, log, primary).then(
      (backend) => new Gateway(config, backend, log, options),
    );
    return (await gateway).listen(inherited);
  },
  /** Each goes in a message of its own, before the answer. */
  sendSockets: async () => {
    for (const handle of (await gateway).handles) process.send!('socket', handle as never);
  },
  answers: async () => (await gateway).answers(),
  configure: async (config: Config) => (await gateway).configure(config),
  ping: () => true,
  reopenLogs: async () => (await gateway).reopenLogs(),
  snapshot: async () => (await gateway).snapshot(),
  inquire: async (inquiries: Inquiry[], reset: boolean) => (await gateway).inquire(inquiries, reset),
  drain: async (timeout: number) => (await gateway).drain(timeout),
  retire: async (timeout: number) => (await gateway).retire(timeout),
  publish: (upstream: string, bulletin: Bulletin) => primary?.listeners.tell(upstream, bulletin),
};

export type WorkerApi = typeof api;

// A failure to send means that the primary is gone, which ends this process anyway.
const send = (messages: unknown[]): boolean => process.send!(messages, undefined, undefined, () => {});
const channel = new Channel<SessionApi>(send, api);
process.on('message', (messages) => channel.receive(messages as unknown[]));
// A terminal or a service manager signals the whole group. The primary decides what follows, and its exit ends this.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGUSR2']) process.on(signal, () => {});
send([]);
