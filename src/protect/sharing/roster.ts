import type { Bulletin, Row } from './coordinator.js';
import { BLANK_REPORT, reportOf, type Report } from './report.js';

export interface Member extends Row, Report {
  /** Of the bulletins that its row and its report came in. */
  version: number;
  reportVersion: number;
  /** When the coordinator had its report. */
  reportedAt: number;
}

/** The processes that share an upstream, as the coordinator has last told of them. */
export class Roster {
  members: Member[] = [];
  /** Those whose lease has run out. They may be dead, or only cut off. */
  silent: Member[] = [];
  /** The others, apart from this process. */
  peers: Member[] = [];
  me: Member | undefined;
  /** Of the latest bulletin. */
  version = 0;
  /** When it was last sorted, and when time alone will next change it, on the coordinator's clock. */
  reviewedAt = 0;
  changesAt = Infinity;

  constructor(private readonly owner: string) {}

  /** Whether a gateway of release 0.1 shares the upstream. It publishes nothing, and reads no reports. */
  get hasOldPeer(): boolean {
    return this.peers.some(({ report }) => !report);
  }

  /** Takes in another process's call. */
  hear(bulletin: Bulletin): void {
    const { caller, rows } = bulletin;
    if (!rows.some(({ owner }) => owner === caller))
      this.members = this.members.filter(({ owner }) => owner !== caller);
    for (const row of rows) this.merge(row, bulletin, row.owner === caller, 0);
    this.version = Math.max(this.version, bulletin.version);
  }

  /**
   * Takes in the answer to this process's call. A member that it lacks may only have been lost with Redis's data, so
   * stays until its lease has run out.
   * @param known the latest version when the call was made, which the answer is newer than whatever its own says
   * @param keepsAll whether silent members stay too, since they may be just coming back from an outage
   */
  accept(bulletin: Bulletin, known: number, keepsAll: boolean): void {
    const present = new Set(bulletin.rows.map(({ owner }) => owner));
    this.members = this.members.filter(
      ({ owner, report, lapsesAt }) => present.has(owner) || keepsAll || (report && bulletin.now < lapsesAt),
    );
    for (const row of bulletin.rows) this.merge(row, bulletin, true, known);
    this.version = this.version > known ? Math.max(this.version, bulletin.version) : bulletin.version;
  }

  /** Sorts the members, as they are at `now` on the coordinator's clock. */
  review(now: number): void {
    const others = this.members.filter(({ owner }) => owner !== this.owner);
    this.me = this.members.find(({ owner }) => owner === this.owner);
    this.peers = others.filter(({ lapsesAt }) => now < lapsesAt);
    this.silent = others.filter(({ lapsesAt }) => now >= lapsesAt);
    const times = others.flatMap(({ lapsesAt, drainsIn }) => [lapsesAt, lapsesAt + drainsIn]);
    this.changesAt = Math.min(...times.filter((time) => time > now));
    this.reviewedAt = now;
  }

  private merge(row: Row, { version }: Bulletin, hasReport: boolean, outdated: number): void {
    let member = this.members.find(({ owner }) => owner === row.owner);
    if (!member && !hasReport) return;
    if (!member) this.members.push((member = { ...row, ...BLANK_REPORT, version: 0, reportVersion: 0, reportedAt: 0 }));
    const isNewer = (than: number): boolean => version > than || than <= outdated;
    if (
      hasReport &&
      isNewer(member.reportVersion) &&
      (row.report !== member.report || row.seenAt !== member.reportedAt)
    )
      Object.assign(member, reportOf(row), { report: row.report, reportVersion: version, reportedAt: row.seenAt });
    if (isNewer(member.version)) Object.assign(member, row, { report: member.report, version });
  }
}
