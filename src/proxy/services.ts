import type { Clock } from '../util/time/clock.js';
import type { Log } from '../util/log.js';
import type { Engine } from '../engine/engine.js';
import type { ConnectionRefusal, RequestRecord } from '../telemetry/record.js';
import type { Pools } from '../upstream/targets/pool.js';
import type { Buffers } from '../downstream/buffers.js';
import type { StalledReplies } from '../downstream/stalled-replies.js';

/** What the gateway lends to each exchange. */
export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly engine: Engine;
  readonly pools: Pools;
  /** For request heads and bodies, which cannot do without it. */
  readonly buffers: Buffers;
  /** For replies, which are otherwise only read more slowly. */
  readonly readAhead: Buffers;
  readonly stalledReplies: StalledReplies;
  /** What this gateway calls itself in Via. */
  readonly name: string;
  /** Once set, each connection closes after its current reply. */
  readonly isClosing: boolean;
  finished(record: RequestRecord): void;
  refused(refusal: ConnectionRefusal): void;
}
