import type { Clock, Timer } from '../../util/time/clock.js';
import { Failure, messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { SECOND } from '../../util/units.js';

const SAVE_EVERY = 2 * SECOND;

export interface Saved {
  /** What it is, to start a sentence with. */
  readonly subject: string;
  /** Differs whenever there is something new to write. */
  readonly changes: number;
  write(): Promise<void>;
}

/** Writes something to disk every two seconds while it changes, and a last time at the end. */
export class Autosave {
  /** Why the last write failed, if it did. */
  failure: string | undefined;
  private savedChanges = 0;
  private timer: Timer | undefined;
  private saving = Promise.resolve();
  private isClosed = false;

  constructor(
    private readonly saved: Saved,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {}

  /** Also after `close`. */
  start(): void {
    this.isClosed = false;
    this.saveIn(SAVE_EVERY);
  }

  /** Never rejects; see `failure`. */
  save(): Promise<void> {
    return (this.saving = this.saving.then(() => this.saveIfChanged()));
  }

  /** @throws Failure if something is left unsaved */
  async close(): Promise<void> {
    this.isClosed = true;
    this.timer?.cancel();
    await this.save();
    if (this.failure) throw new Failure(`${this.saved.subject} could not be saved: ${this.failure}`);
  }

  private saveIn(delay: number): void {
    this.timer?.cancel();
    if (this.isClosed) return;
    this.timer = this.clock.idly(delay, () => {
      const startedAt = this.clock.now();
      // However much there is, saving takes at most a fifth of the time.
      void this.save().then(() => this.saveIn(Math.max(SAVE_EVERY, 4 * (this.clock.now() - startedAt))));
    });
  }

  private async saveIfChanged(): Promise<void> {
    const { subject, changes } = this.saved;
    if (changes === this.savedChanges) return;
    try {
      await this.saved.write();
      if (this.failure) this.log.info({}, `${subject} are being saved again`);
      [this.savedChanges, this.failure] = [changes, undefined];
    } catch (error) {
      if (!this.failure) this.log.error({}, `${subject} cannot be saved: ${messageOf(error)}`);
      this.failure = messageOf(error);
    }
  }
}
