import type { Clock } from '../../util/time/clock.js';
import type { Standings } from '../learning/standings.js';

const ANNOUNCE_EVERY = 100;
/** Beyond this many at a time, a new regular is known only where it was served. */
const MOST_AT_ONCE = 500;

/**
 * Tells other processes of each client that becomes a regular here, since its next connection may reach one of them.
 * @returns what to call with their news
 */
export function shareRegulars(
  standings: Standings,
  announce: (news: string) => void,
  clock: Clock,
): (news: string) => void {
  const keys: string[] = [];
  standings.onRegular = (key) => {
    if (keys.length === 0) clock.idly(ANNOUNCE_EVERY, () => announce(keys.splice(0).join('\n')));
    if (keys.length < MOST_AT_ONCE) keys.push(key);
  };
  return (news) => {
    for (const key of news.split('\n')) standings.adopt(key, clock.now());
  };
}
