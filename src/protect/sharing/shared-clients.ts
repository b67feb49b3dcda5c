import { SECOND } from '../../util/units.js';
import type { Standings } from '../learning/standings.js';
import type { News } from './report.js';

/** One call tells of at most this many new regulars, and this many of the busiest clients. */
const MOST_REGULARS = 1000;
const MOST_BUSY = 200;
const MOST_COUNTED = 4000;
const MEMORY = 2 * SECOND;

/** A client's requests: since the last call, and of late in this process and in the others. */
interface Counts {
  untold: number;
  untoldCharge: number;
  here: number;
  elsewhere: number;
}

/**
 * Lets the processes treat a client alike, whichever of them its requests reach. They tell each other who has become a
 * regular and, while requests wait, who asks the most.
 */
export class SharedClients {
  private readonly regulars = new Map<string, boolean>();
  private readonly counts = new Map<string, Counts>();
  private fadedAt = 0;

  constructor(
    private readonly standings: Standings,
    private readonly membership: { readonly processes: number },
  ) {
    standings.fleet = this;
  }

  get processes(): number {
    return this.membership.processes;
  }

  get hasRegulars(): boolean {
    return this.regulars.size > 0;
  }

  changed(key: string, isRegular: boolean): void {
    if (this.regulars.size < MOST_REGULARS) this.regulars.set(key, isRegular);
  }

  /** The part of a client's requests that come here. Its weight is divided in the same way, so that it counts once. */
  partOf(key: string): number {
    const counts = this.counts.get(key);
    return counts?.elsewhere ? (counts.here + 1) / (counts.here + 1 + counts.elsewhere) : 1;
  }

  asked(key: string, charge: number): void {
    const counts = this.countsOf(key);
    if (!counts) return;
    counts.untold++;
    counts.untoldCharge += charge;
    counts.here++;
  }

  tell(now: number): News {
    const kept = Math.exp((this.fadedAt - now) / MEMORY);
    const asked: News['asked'] = [];
    this.fadedAt = now;
    for (const [key, counts] of this.counts) {
      if (counts.untold > 0) asked.push([key, counts.untold, counts.untoldCharge]);
      counts.untold = counts.untoldCharge = 0;
      counts.here *= kept;
      counts.elsewhere *= kept;
      if (counts.here + counts.elsewhere < 1) this.counts.delete(key);
    }
    const regulars = [...this.regulars];
    this.regulars.clear();
    return {
      regulars,
      pressed: this.standings.pressedFor(now),
      asked: asked.sort((a, b) => b[1] - a[1]).slice(0, MOST_BUSY),
    };
  }

  hear({ regulars = [], pressed = [], asked = [] }: News, now: number): void {
    for (const [key, isRegular] of regulars) this.standings.adopt(key, isRegular, now);
    // The next news may be a second away.
    pressed.forEach((length, share) => length > 0 && this.standings.pressedElsewhere(share, now + length + SECOND));
    for (const [key, requests, charge] of asked) {
      const counts = this.countsOf(key);
      if (counts) counts.elsewhere += requests;
      this.standings.askedElsewhere(key, requests, charge, now);
    }
  }

  close(): void {
    this.standings.fleet = undefined;
  }

  private countsOf(key: string): Counts | undefined {
    let counts = this.counts.get(key);
    if (!counts && this.counts.size < MOST_COUNTED)
      this.counts.set(key, (counts = { untold: 0, untoldCharge: 0, here: 0, elsewhere: 0 }));
    return counts;
  }
}
