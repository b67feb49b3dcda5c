import type { Sample } from '../capacity/reading.js';
import type { Slots } from '../capacity/slots.js';
import type { Bulletin } from './coordinator.js';
import type { Membership } from './membership.js';
import type { News } from './report.js';

/** A call carries the latest this many samples, and is made early once there are enough. */
const SAMPLES = { most: 128, enough: 32 };

/** `concurrency: auto` for several processes: the leader learns from the samples of all, and the rest follow it. */
export class SharedEstimate {
  private samples: Sample[] = [];
  private leads = false;

  constructor(
    private readonly slots: Slots,
    private readonly membership: Membership,
  ) {}

  /** Whether this process leads, and has moved the limit since its last call. */
  get hasMoved(): boolean {
    return this.leads && this.slots.isEstimated && this.slots.limit !== this.membership.last?.slots;
  }

  get hasSamples(): boolean {
    const { slots, membership } = this;
    return (
      this.samples.length >= (slots.isGrowingFast ? Math.max(2, slots.limit / membership.processes) : SAMPLES.enough)
    );
  }

  tell(): Pick<News, 'samples'> {
    const { remote } = this.membership;
    return {
      samples: this.samples.splice(0).map((sample) => ({ ...sample, grantedAt: remote.toRemote(sample.grantedAt) })),
    };
  }

  hear({ leader, slots: limit, version }: Bulletin, { samples = [] }: News, now: number): void {
    const { slots, membership } = this;
    const { coordinator, remote, roster } = membership;
    if (version === roster.version) {
      if (!this.leads || leader !== coordinator.owner) slots.follow(limit);
      this.leads = leader === coordinator.owner;
      slots.passOn = this.leads ? undefined : (sample) => this.keep(sample);
    }
    for (const sample of this.leads ? samples : [])
      slots.learn({ ...sample, grantedAt: remote.toLocal(sample.grantedAt) }, now);
  }

  close(): void {
    this.slots.passOn = undefined;
  }

  private keep(sample: Sample): void {
    if (this.samples.push(sample) > SAMPLES.most) this.samples.shift();
  }
}
