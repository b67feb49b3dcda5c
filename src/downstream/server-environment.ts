import type { Config } from '../config/model.js';
import type { ConnectionRefusal } from '../engine/record.js';
import type { IpAddress } from '../http/address.js';
import type { ClientSession } from '../upstream/targets/bound-connections.js';
import type { Log } from '../util/log.js';
import type { Clock } from '../util/time/clock.js';
import type { Memory } from './buffers.js';
import type { Downstream } from './downstream.js';

/** What listeners need of the gateway around them. */
export interface ServerEnvironment {
  readonly clock: Clock;
  readonly log: Log;
  readonly memory: Memory;
  /** The one in force now. */
  readonly config: Config;
  /** Once set, each connection closes after its current reply. */
  readonly isClosing: boolean;
  trusts(peer: IpAddress): boolean;
  serve(downstream: Downstream): void;
  reportCrash(error: unknown): void;
  refused(refusal: ConnectionRefusal): void;
  closed(session: ClientSession): void;
}
