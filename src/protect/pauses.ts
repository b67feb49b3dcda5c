import { MINUTE, SECOND } from '../util/units.js';
import { HEAD_WORDS, isText, type Words } from './learning/words.js';

const STRIKES = 3;
const LONGEST_PAUSE = 2 * MINUTE;
/** A target that has this many kinds paused is paused as a whole. */
const MOST_KINDS = 64;
/** In a pattern, this matches any word. */
const ANY = 0;

/** A time for which a target is to be spared some requests, or all. */
export interface Pause {
  /** The target, and the pattern if there is one. It is the same in every process. */
  readonly name: string;
  readonly target: string;
  /** The words that the spared requests have. It is empty if all are spared. */
  readonly pattern: Words;
  until: number;
  isProbing: boolean;
}

/** Replies that asked for a pause, with none between them to a request like theirs that did not. */
interface Strikes {
  count: number;
  pattern: Words;
  /** The last request since the first strike that got an ordinary reply. */
  served: Words | undefined;
}

/** What a reply asks for. */
export interface Objection {
  length: number;
  /** Whether it speaks of the caller rather than of the request, as a 429 does. */
  isOverall: boolean;
}

/**
 * The pauses that targets have asked for. A pause covers what the refused requests had in common: one endpoint, or
 * everything if they had nothing. Once it has run out, a single request probes it before the rest follow.
 */
export class Pauses {
  readonly byName = new Map<string, Pause>();
  private readonly strikes = new Map<string, Strikes>();

  /** The pause that keeps this request from this target, if any does; the longest, if several do. */
  covering(target: string, words: Words | undefined): Pause | undefined {
    let longest: Pause | undefined;
    for (const pause of this.byName.values()) {
      const covers = pause.target === target && (words ? fits(words, pause.pattern) : pause.pattern.length === 0);
      if (covers && (!longest || opensAt(pause) > opensAt(longest))) longest = pause;
    }
    return longest;
  }

  /** Takes note of a reply, and returns the pause that it starts or renews, if it does. */
  replied(
    target: string,
    words: Words,
    objection: Objection | undefined,
    isProbe: boolean,
    now: number,
  ): Pause | undefined {
    const pause = this.byName.size > 0 ? this.covering(target, words) : undefined;
    // Replies to requests sent before the pause say nothing new.
    if (pause && !isProbe) return undefined;
    if (!objection) {
      if (pause) this.byName.delete(pause.name);
      return this.served(target, words);
    }
    const until = now + Math.min(objection.length, LONGEST_PAUSE);
    if (pause) return this.start(pause.name, until, now);
    const { count, pattern, served } = this.strike(target, words);
    if (count < STRIKES) return undefined;
    const isKind = served !== undefined || (!objection.isOverall && namesEndpoint(pattern));
    return this.start(isKind && this.byName.size < MOST_KINDS ? `${target} ${pattern.join('.')}` : target, until, now);
  }

  /** Starts or lengthens a pause, whether it began here or in another process. */
  start(name: string, until: number, now: number): Pause {
    // A kind that nobody has asked for again needs no probe after all this time.
    for (const old of this.byName.values()) if (old.until < now - LONGEST_PAUSE) this.byName.delete(old.name);
    const [, target = name, written] = /^(.*) ([\d.]+)$/.exec(name) ?? [];
    const pattern = written?.split('.').map(Number) ?? [];
    const pause = {
      name,
      target,
      pattern,
      until: Math.max(until, this.byName.get(name)?.until ?? 0),
      isProbing: false,
    };
    this.byName.set(name, pause);
    return pause;
  }

  keepOnly(targets: readonly string[]): void {
    for (const { name, target } of this.byName.values()) if (!targets.includes(target)) this.byName.delete(name);
    for (const target of this.strikes.keys()) if (!targets.includes(target)) this.strikes.delete(target);
  }

  private served(target: string, words: Words): undefined {
    const strikes = this.strikes.size > 0 ? this.strikes.get(target) : undefined;
    if (strikes && fits(words, strikes.pattern)) this.strikes.delete(target);
    else if (strikes) strikes.served = words;
    return undefined;
  }

  private strike(target: string, words: Words): Strikes {
    const former = this.strikes.get(target);
    const pattern = former?.pattern.slice(0, words.length).map((word, i) => (word === words[i] ? word : ANY));
    const isRun = former && pattern && !(former.served && fits(former.served, pattern));
    const strikes = isRun
      ? { count: former.count + 1, pattern, served: former.served }
      : { count: 1, pattern: words, served: undefined };
    this.strikes.set(target, strikes);
    return strikes;
  }
}

/** Infinity while that depends on a probe. */
export function opensAt(pause: Pause | undefined): number {
  return pause ? (pause.isProbing ? Infinity : pause.until) : -Infinity;
}

function fits(words: Words, pattern: Words): boolean {
  return pattern.every((word, i) => word === ANY || word === words[i]);
}

/** Whether it has a word of a path or a query, or is one exact URL. */
function namesEndpoint(pattern: Words): boolean {
  return !pattern.includes(ANY) || pattern.slice(HEAD_WORDS).some(isText);
}

/** RFC 9110, section 10.2.3: seconds, or a date. */
export function parseRetryAfter(value: string | undefined, wall: number): number | undefined {
  if (value === undefined) return undefined;
  const delay = /^\d+(\.\d+)?$/.test(value.trim()) ? Number(value) * SECOND : Date.parse(value) - wall;
  return Number.isNaN(delay) ? undefined : Math.max(0, delay);
}
