import type { Assessor } from '../learning/assessor.js';
import type { Kind } from '../learning/kind.js';
import type { Words } from '../learning/words.js';
import type { Ticket } from '../queue/ticket.js';
import type { News } from './report.js';

/** One call tells of at most this many kinds. */
const MOST_KINDS = 16;

/**
 * Tells the other processes how long the kinds take that this one has lately had answered. Each would otherwise have
 * to put every kind on trial for itself, and only a few requests may be on trial at once.
 */
export class SharedKinds {
  /** Whether any of them has never been told of. */
  hasNews = false;
  private readonly answered = new Map<Kind, Words>();
  private readonly told = new WeakSet<Kind>();

  constructor(private readonly assessor: Assessor) {}

  finished({ assessment, applicant, isAnswered }: Ticket): void {
    const kind = assessment?.kind;
    if (!kind?.isProven || !isAnswered || this.answered.size >= MOST_KINDS || this.answered.has(kind)) return;
    this.answered.set(kind, applicant.words);
    this.hasNews ||= !this.told.has(kind);
  }

  tell(): Pick<News, 'kinds'> {
    const kinds: News['kinds'] = [];
    for (const [kind, words] of this.answered) {
      this.told.add(kind);
      if (!kind.isInDoubt) kinds.push([words, kind.isOfRegulars, Math.ceil(kind.time.mean)]);
    }
    this.answered.clear();
    this.hasNews = false;
    return { kinds };
  }

  hear({ kinds = [] }: News, now: number): void {
    for (const [words, isOfRegulars, time] of kinds) {
      const kind = this.assessor.kindOf(words, isOfRegulars);
      this.told.add(kind);
      if (!kind.isProven && kind.running === 0) kind.adopt(time, now);
    }
  }
}
