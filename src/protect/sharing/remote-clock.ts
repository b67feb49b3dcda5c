/** Two clocks are taken to drift apart by at most this much. */
const DRIFT = 1e-4;
const GAIN = 1 / 8;

/** The coordinator's clock, and how far away it is. */
export class RemoteClock {
  roundTrip = 0;
  /** Our clock minus the coordinator's lies between these. */
  private least = -Infinity;
  private most = Infinity;
  private offset = 0;
  private syncedAt = 0;
  /** How long a message takes from the coordinator, and how much that varies. */
  private delay = 0;
  private deviation = 0;

  /** Hardly any message takes longer than this to come. */
  get lead(): number {
    return this.delay + 3 * this.deviation + 1;
  }

  toRemote(time: number): number {
    return time - this.offset;
  }

  toLocal(time: number): number {
    return time + this.offset;
  }

  /** The coordinator read `remote` on its clock between these two times on ours. */
  answered(askedAt: number, remote: number, now: number): void {
    const isFirst = this.most === Infinity;
    const drift = DRIFT * (now - this.syncedAt);
    this.least = Math.max(this.least - drift, askedAt - remote);
    this.most = Math.min(this.most + drift, now - remote);
    // Its clock has been set, or it is another server.
    if (this.least > this.most) [this.least, this.most] = [askedAt - remote, now - remote];
    this.offset = (this.least + this.most) / 2;
    this.syncedAt = now;
    const took = now - askedAt;
    if (isFirst) [this.roundTrip, this.delay, this.deviation] = [took, took / 2, took / 8];
    this.roundTrip += took < this.roundTrip / 2 ? -this.roundTrip / 2 : gained(this.roundTrip, took);
    this.heard(remote, now);
  }

  heard(remote: number, now: number): void {
    if (this.most === Infinity) return;
    // Messages that piled up during a stall of this process come in a run, and say nothing of the network.
    const delay = Math.min(Math.max(0, now - this.toLocal(remote)), 2 * this.roundTrip + 20);
    this.deviation += gained(this.deviation, Math.abs(delay - this.delay));
    this.delay += gained(this.delay, delay);
  }
}

/** The step of a running mean. One stall of this process moves it little. */
function gained(mean: number, sample: number): number {
  return GAIN * (Math.min(sample, 4 * mean + 10) - mean);
}
