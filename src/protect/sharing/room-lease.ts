import type { Room } from '../room.js';
import type { Waiting } from './demand.js';
import type { Report } from './report.js';
import type { Roster } from './roster.js';

/**
 * One process's places for work that leaves room. Several processes could otherwise each start such work at once, and
 * fill the room that they meant to leave. A place is reserved by a call, and is then used again without one.
 */
export class RoomLease {
  running = 0;
  /** The places that the others know of. */
  private places = 0;
  private offered = 0;
  private gainedAt = 0;
  /** Until this time it reserves nothing, so that another process gets the place that it has given up. */
  reservesFrom = -Infinity;

  constructor(
    private readonly roster: Roster,
    private readonly room: Room,
  ) {}

  /** Work that started with no place takes up room too, once it turns out to be slow. */
  private get held(): number {
    return Math.max(this.running, this.room.ownSlowRunning);
  }

  get hasPlace(): boolean {
    return this.running < this.places;
  }

  /** Gives the place up if another process waits with fewer, and this one has had its time. */
  finished(tenure: number, roundTrip: number, now: number): void {
    const { peers } = this.roster;
    const mine = this.running--;
    const isOwed = ({ isBlocked, places }: Report): boolean =>
      isBlocked && (places + 2 <= mine || (places < mine && now - this.gainedAt >= tenure));
    if (!peers.some(isOwed)) return;
    this.places = this.offered = this.running;
    this.reservesFrom = now + 2 * roundTrip + 10;
  }

  /** Whether another process waits for room. */
  get isWatched(): boolean {
    return this.roster.peers.some(({ isBlocked }) => isBlocked);
  }

  lacks({ reserves }: Waiting, now: number): boolean {
    return reserves !== undefined && now >= this.reservesFrom && this.running >= this.offered;
  }

  /** Whether the others should hear of a change in what it holds, or that it waits for room. */
  hasNews({ isBlocked, reserves }: Waiting, now: number): boolean {
    const { me } = this.roster;
    if (!me) return false;
    if ((isBlocked && !me.isBlocked) || this.held > me.places) return true;
    const wantsPlace = reserves !== undefined && now >= this.reservesFrom;
    return !wantsPlace && this.held < me.places && this.isWatched;
  }

  report({ isBlocked, reserves }: Waiting, now: number): Pick<Report, 'load' | 'running' | 'reserved' | 'places' | 'isBlocked'> {
    const { load, running } = this.room;
    const most = now < this.reservesFrom ? 0 : this.isWatched ? 1 : Infinity;
    const count = Math.min(reserves?.[1] ?? 0, most);
    this.offered = this.running + count;
    this.places = Math.min(this.places, this.offered);
    return {
      load: load.report(),
      running: running.report(),
      reserved: reserves && count > 0 ? [[reserves[0], count]] : [],
      places: this.held + count,
      isBlocked: isBlocked || (reserves !== undefined && count === 0),
    };
  }

  /** The others have been told of its last report. */
  confirm(now: number): void {
    if (this.offered > this.places) this.gainedAt = now;
    this.places = this.offered;
  }

  /** A process that reserved after this one did has seen this one's places, and makes way for them. */
  countOthers(): void {
    const { me, peers } = this.roster;
    const since = me?.reserved.length ? me.reportedAt : Infinity;
    this.room.load.setOthers(peers.flatMap(({ load }) => load));
    this.room.running.setOthers(
      peers.flatMap(({ running, reserved, reportedAt }) => (reportedAt > since ? running : [...running, ...reserved])),
    );
  }
}
