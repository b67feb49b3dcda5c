/**
 * What the processes that share an upstream say to its coordinator, and what they hear back. Each call is answered with
 * a bulletin, which the others are sent too, so nobody polls. Figures are totals rather than changes, so the next
 * message makes up for a lost one.
 */

export interface Call {
  owner: string;
  /** The upstream's figures. 0 slots means no bound, and an interval of 0 no pace. */
  slots: number;
  isEstimated: boolean;
  interval: number;
  burst: number;
  /** It will have called again within this long, or else it keeps to `share` slots. */
  renewsIn: number;
  share: number;
  /** How much longer than that its requests beyond `share` may run. */
  drainsIn: number;

  /** The slots that it keeps, and how many it knows that it has ever been given. */
  held: number;
  received: number;
  /** The slots that it is due and lacks. Gateways of release 0.1 read this, since they read no reports. */
  lacks: number;
  /** Free slots go to these members, in order, until each holds this many. */
  targets: [owner: string, slots: number][];

  /** The turns that it lacks, and how many it knows that it has ever been dealt. */
  asks: number;
  dealt: number;
  /** The part of the pace that it expects to need beyond those. */
  flow: number;
  /** It is dealt this many turns in a row, so that a costly request fits. */
  piece: number;
  /** How long a turn takes to reach it. */
  lead: number;
  /** Whether bulletins reach it. If not, only its own calls deal it turns. */
  isListening: boolean;
  /** How turns are divided between the members that ask, and for how long beyond the lead. */
  weights: [owner: string, weight: number][];
  horizon: number;
  /** Turns take this many times as long, which leaves their share of the pace to silent members. */
  stretch: number;
  /** For how long the turns are paid that it spent before it began to share. */
  spentFor: number;
  /** Turns that it will not use. They are taken back if none has been dealt after them. */
  unused: Span | undefined;

  /** Pauses that targets have newly asked for, and their lengths. */
  pauses: [target: string, length: number][];
  /** For the other members. The report is kept for those who join later, and the news is not. */
  report: string;
  news: string;
  /** `quiet`: the others need not hear of this call. */
  manner: 'open' | 'quiet' | 'leaving';
}

/** A run of turns. A request may take one from `burst` − 1 intervals before its time, until its time. */
export type Span = [from: number, to: number];

/** What the coordinator knows of one process. One of release 0.1 has no report, and asks for a slot with each turn. */
export interface Row extends Pick<Call, 'owner' | 'held' | 'received' | 'asks' | 'dealt' | 'flow' | 'lead' | 'report'> {
  /** The version of its last call. */
  seenAt: number;
  /** When its lease runs out, unless it calls again. */
  lapsesAt: number;
}

/** The outcome of one call. All its times are on the coordinator's clock. */
export interface Bulletin {
  now: number;
  /** Rises with each call, and is otherwise the time. */
  version: number;
  caller: string;
  news: string;
  slots: number;
  /** Whose estimate of the slots the others follow. */
  leader: string;
  /** The time of the next turn that has not been dealt. */
  paidAt: number;
  /** The caller is sent every row. The others are sent those that have changed, and only the caller's report. */
  rows: Row[];
  turns: [owner: string, ...span: Span][];
  pauses: [target: string, until: number][];
}

/** Where ledgers live: in Redis, or in the primary process. */
export interface Coordinator {
  readonly owner: string;
  readonly isUp: boolean;
  /** Whether the bulletins of others' calls reach this process. */
  readonly isListening: boolean;
  /** How many processes use this coordinator, for any upstream or none. */
  readonly processes: number;
  /** How many requests one call should serve, on a busy upstream. */
  readonly requestsPerCall: number;
  /** Rejects if there is no answer in time. */
  call(upstream: string, call: Call): Promise<Bulletin>;
  /** Until the result is called, `listener` gets others' bulletins, and is called with none when `isUp` changes. */
  watch(upstream: string, listener: Listener): () => void;
}

export type Listener = (bulletin?: Bulletin) => void;

/** A coordinator's listeners, one for each upstream. */
export class Listeners {
  private readonly byUpstream = new Map<string, Listener>();

  add(upstream: string, listener: Listener): () => void {
    this.byUpstream.set(upstream, listener);
    return () => this.byUpstream.get(upstream) === listener && this.byUpstream.delete(upstream);
  }

  tell(upstream: string, bulletin: Bulletin): void {
    this.byUpstream.get(upstream)?.(bulletin);
  }

  wakeAll(): void {
    for (const listener of this.byUpstream.values()) listener();
  }
}

/** The call by which a process gives up all that it has. */
export function leaving(last: Call): Call {
  const nothing = { held: 0, lacks: 0, targets: [], asks: 0, flow: 0, unused: undefined, pauses: [], news: '' };
  return { ...last, ...nothing, manner: 'leaving' };
}
