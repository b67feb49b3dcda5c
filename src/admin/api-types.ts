/** What the admin API answers. The dashboard reads these too, so this file imports nothing. */

export interface Status {
  ready: boolean;
  uptime_s: number;
  config: {
    source: string;
    version: string;
    loaded_at: string;
    reloads: number;
    error: string | null;
    needs_restart: string[];
  };
  redis: { up: boolean; error: string | null; processes: number; eviction_policy: string | null } | null;
  workers: number;
  connections: number;
  waiting: number;
  /** Since the start. `forwarded` went at once, and `delayed` after a wait. */
  requests: Record<'forwarded' | 'delayed' | 'limited' | 'shed' | 'rejected' | 'answered' | 'abandoned', number>;
}

export interface Refused {
  key: string;
  count: number;
}

export interface UpstreamView {
  name: string;
  queue: { waiting: number; wait_ms: number; slots_in_use: number; slots: number | null } | null;
  targets: { url: string; up: boolean; paused: boolean; in_progress: number }[];
  most_refused: Refused[];
}

export interface LimitView {
  name: string;
  allows: string;
  dry_run: boolean;
  /** For a dry run, those that it would have refused. */
  refused: number;
  delayed: number;
  most_refused: Refused[];
}

export interface Overview {
  status: Status;
  upstreams: UpstreamView[];
  /** Only those that have refused someone lately, and dry runs. */
  limits: LimitView[];
}
