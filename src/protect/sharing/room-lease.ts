import type { Room } from '../room.js';
import { cellOf } from '../usage.js';
import type { Waiting } from './demand.js';
import type { Membership } from './membership.js';
import { NO_LANE, type Report } from './report.js';

/**
 * One process's places for work that leaves room. Several processes could otherwise each start such work at once, and
 * fill the room that they meant to leave. A place is reserved by a call, and is then used again without one.
 */
export class RoomLease {
  private running = 0;
  /** The places that the others know of, and those in its last report. */
  private places = 0;
  private reported = 0;
  private gainedAt = 0;
  /** Until this time it reserves nothing, so that another process gets the place that it has given up. */
  private reservesFrom = -Infinity;

  constructor(
    private readonly room: Room,
    private readonly membership: Membership,
  ) {}

  get hasPlace(): boolean {
    return this.running < this.places;
  }

  /** Whether another process waits for room. */
  get isWatched(): boolean {
    return this.membership.roster.peers.some(({ blockedLane }) => blockedLane < NO_LANE);
  }

  started(): void {
    this.running++;
  }

  /**
   * Gives the place up if another process waits with far fewer, or with fewer once this one has had its time. A lower
   * priority is owed nothing.
   */
  finished(lane: number, now: number): void {
    const { roster, remote, tenure } = this.membership;
    const mine = this.running;
    const isOwed = ({ blockedLane, places }: Report): boolean =>
      blockedLane <= lane && (places + 2 <= mine || (places < mine && now - this.gainedAt >= tenure));
    // A request may be from before a reload changed the upstream's scope.
    this.running = Math.max(0, mine - 1);
    if (!roster.peers.some(isOwed)) return;
    this.places = this.reported = this.running;
    this.reservesFrom = now + 2 * remote.roundTrip + 10;
  }

  lacks(waiting: Waiting, now: number): boolean {
    return this.wanted(waiting, now) > 0 && this.running >= this.reported;
  }

  /** Whether the others should hear of a change in what it holds, or that it waits for room. */
  hasNews(waiting: Waiting, now: number): boolean {
    const { me } = this.membership.roster;
    if (!me) return false;
    if (waiting.blockedLane < me.blockedLane || this.held > me.places) return true;
    return this.held < me.places && this.wanted(waiting, now) === 0 && this.isWatched;
  }

  report(waiting: Waiting, now: number): Pick<Report, 'load' | 'running' | 'reserved' | 'places' | 'blockedLane'> {
    const { blockedLane, reserves } = waiting;
    const count = Math.min(this.wanted(waiting, now), this.isWatched ? 1 : Infinity);
    this.reported = this.running + count;
    this.places = Math.min(this.places, this.reported);
    return {
      load: this.room.load.report(),
      running: this.room.running.report(),
      reserved: reserves && count > 0 ? [[cellOf(reserves.lane, reserves.level), count]] : [],
      places: this.held + count,
      blockedLane: Math.min(blockedLane, reserves && count === 0 ? reserves.lane : NO_LANE),
    };
  }

  /** The others have been told of its last report. */
  confirm(now: number): void {
    if (this.reported > this.places) this.gainedAt = now;
    this.places = this.reported;
  }

  /** A process that reserved after this one did has seen this one's places, and makes way for them. */
  countOthers(): void {
    const { me, peers } = this.membership.roster;
    const since = me?.reserved.length ? me.reportedAt : Infinity;
    this.room.load.setOthers(peers.flatMap(({ load }) => load));
    this.room.running.setOthers(
      peers.flatMap(({ running, reserved, reportedAt }) => (reportedAt > since ? running : [...running, ...reserved])),
    );
  }

  /** Work that started with no place takes up room too, once it turns out to be slow. */
  private get held(): number {
    return Math.max(this.running, this.room.ownSlowRunning);
  }

  private wanted({ reserves }: Waiting, now: number): number {
    return reserves && now >= this.reservesFrom ? reserves.count : 0;
  }
}
