import type { Memory } from '../downstream/buffers.js';
import type { Engine } from '../engine/engine.js';
import type { RequestRecord } from '../engine/record.js';
import type { BoundConnections } from '../upstream/targets/bound-connections.js';
import type { Pools } from '../upstream/targets/pools.js';
import type { Clock } from '../util/time/clock.js';
import type { Via } from './via.js';

/** What the gateway lends to each exchange. */
export interface ProxyEnvironment {
  readonly clock: Clock;
  readonly engine: Engine;
  readonly pools: Pools;
  readonly bound: BoundConnections;
  readonly memory: Memory;
  readonly via: Via;
  finished(record: RequestRecord): void;
}
