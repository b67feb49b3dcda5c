import { statSync } from 'node:fs';
import { stat } from 'node:fs/promises';
import { every, type Clock, type Timer } from '../../util/time/clock.js';

const POLL_EVERY = 200;
/** Polls for which a file must stay the same, so that one being written in place is not read half done. */
const QUIET_POLLS = 2;
/** With more files than this, polls are skipped while nothing changes. */
const FILES_PER_POLL = 100;

type Stats = { ino: number; size: number; mtimeMs: number; ctimeMs: number } | undefined;

const stampOf = (stats: Stats): string =>
  stats ? `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}` : 'none';

/**
 * Notices changes to files by polling. Unlike change events, that sees a rename, a rewrite and a swapped symlink
 * alike, on any file system.
 */
export class FileWatcher {
  private stamps = new Map<string, string>();
  private quietPolls = Infinity;
  private timer: Timer | undefined;
  private isPolling = false;
  private skipped = 0;

  constructor(private readonly clock: Clock) {}

  /** Records the current state of `files` as the baseline, and forgets any change that has not been reported. */
  remember(files: readonly string[]): void {
    this.stamps = new Map();
    this.quietPolls = Infinity;
    this.add(files);
  }

  add(files: readonly string[]): void {
    for (const file of files) {
      try {
        if (!this.stamps.has(file)) this.stamps.set(file, stampOf(statSync(file)));
      } catch {
        this.stamps.set(file, stampOf(undefined));
      }
    }
  }

  start(onChange: () => void): void {
    this.timer = every(this.clock, POLL_EVERY, () => void this.poll(onChange));
  }

  stop(): void {
    this.timer?.cancel();
  }

  private async poll(onChange: () => void): Promise<void> {
    if (this.isPolling || (this.quietPolls > QUIET_POLLS && ++this.skipped * FILES_PER_POLL < this.stamps.size)) return;
    this.skipped = 0;
    this.isPolling = true;
    const { stamps } = this;
    this.quietPolls++;
    for (const [file, known] of stamps) {
      const stamp = stampOf(await stat(file).catch(() => undefined));
      if (stamp !== known && stamps === this.stamps) this.quietPolls = 0;
      stamps.set(file, stamp);
    }
    this.isPolling = false;
    if (this.quietPolls === QUIET_POLLS) onChange();
  }
}
