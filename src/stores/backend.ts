import type { KeyArchive } from '../auth/jwks.js';
import type { Config, Scope } from '../config/model.js';
import type { Coordinator } from '../protect/sharing/coordinator.js';
import type { Store } from '../limits/store.js';
import type { TableUsage } from './memory/store.js';
import type { Standby } from './standby.js';

export interface BackendState {
  tables: Record<string, TableUsage>;
  /** Undefined when no quota is kept on disk. */
  quotasAreSaved?: boolean;
  redis?: {
    isUp: boolean;
    cause: string | undefined;
    processes: number;
    calls: number;
    failures: number;
    fallbacks: number;
    /** Its `maxmemory-policy`, if that drops keys. */
    evictionPolicy: string | undefined;
  };
}

/** An engine's state: the store for its counters, and the means to share and save them. */
export interface StateBackend {
  readonly store: Store;
  /** Undefined if this process has nobody to share fetched keys with. */
  readonly keyArchive?: KeyArchive;
  /** Undefined if this process does not share an upstream's capacity at this scope. */
  coordinatorFor(scope: Scope): Coordinator | undefined;
  /** Gets ready for a config, before any request is decided under it. @throws Failure */
  prepare(config: Config): Promise<void>;
  state(): BackendState;
  /** @throws Failure if counts are left unsaved */
  close(): Promise<void>;
}

/** The backend for one instance's own counters. They are in this process or, for a worker, in the primary. */
export interface InstanceBackend extends StateBackend {
  readonly standby: Standby;
}
