import type { Candidate } from './candidates.js';

/** Which of two routes that both fit a request gets it. The router, `weir explain` and `weir check` all go by this. */

/** The longest that a DNS name can be. */
const MAX_HOST = 253;

/**
 * Calls `find` with each `host` setting that could match `host`, the most specific first, until it returns something.
 * The last is '', which stands for routes with no `host`.
 */
export function findByHost<Found>(host: string, find: (setting: string) => Found | undefined): Found | undefined {
  let found = host === '' ? undefined : find(host);
  let dot = host.indexOf('.', Math.max(1, host.length - MAX_HOST));
  for (; !found && dot > 0; dot = host.indexOf('.', dot + 1)) found = find('*' + host.slice(dot));
  return found ?? find('');
}

/** The first outranks the rest. */
export const PATH_KINDS = ['exact', 'regex', 'path'] as const;

interface Rule {
  /** Above zero if `a` wins by this rule, below if `b` does. */
  compare(a: Candidate, b: Candidate): number;
  reason(winner: Candidate, loser: Candidate): string;
}

const kindOf = ({ route }: Candidate): (typeof PATH_KINDS)[number] => route.pattern.kind;

function more(count: (candidate: Candidate) => number, reason: string): Rule {
  return { compare: (a, b) => count(a) - count(b), reason: ({ route }) => `${route.name} ${reason}` };
}

/** For routes with the same host, in order. */
const RULES: Rule[] = [
  {
    compare: (a, b) => PATH_KINDS.indexOf(kindOf(b)) - PATH_KINDS.indexOf(kindOf(a)),
    reason: (winner, loser) => `${kindOf(winner)} outranks ${kindOf(loser)}`,
  },
  more((each) => (kindOf(each) === 'regex' ? -each.fileOrder : 0), 'comes first in the file'),
  more(({ pattern }) => pattern.steps.length, 'has a longer path'),
  {
    compare: ({ pattern: a }, { pattern: b }) => {
      const first = a.steps.findIndex((step, i) => (step === undefined) !== (b.steps[i] === undefined));
      return first < 0 ? 0 : a.steps[first] === undefined ? -1 : 1;
    },
    reason: ({ route }) => `${route.name} has a literal segment where this has a :name`,
  },
  more(({ route, clause }) => Number(Boolean(route.methods ?? clause?.methods)), 'names its methods'),
  more(({ clause }) => clause?.headers?.size ?? 0, 'has more header conditions'),
  more(({ clause }) => clause?.query?.size ?? 0, 'has more query conditions'),
  more(
    ({ clause: { cookies, ip, path, scheme, listener } = {} }) =>
      (cookies?.size ?? 0) + [ip, path, scheme, listener].filter(Boolean).length,
    'has more conditions',
  ),
  more(({ fileOrder }) => -fileOrder, 'comes first in the file'),
];

/** Sorts candidates with the same host so that the winner comes first. */
export function byPrecedence(a: Candidate, b: Candidate): number {
  for (const rule of RULES) {
    const lead = rule.compare(b, a);
    if (lead !== 0) return lead;
  }
  return 0;
}

export function whyOutranks(winner: Candidate, loser: Candidate): string | undefined {
  return RULES.find((rule) => rule.compare(winner, loser) !== 0)?.reason(winner, loser);
}
