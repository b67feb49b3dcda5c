export interface Stalled {
  cut(): void;
}

/** Replies whose clients have yet to take the last write. Each pins some buffers, so only so many may wait. */
export class StalledReplies {
  /** The one that has waited longest comes first. */
  private readonly replies = new Set<Stalled>();

  constructor(private readonly capacity: number) {}

  add(reply: Stalled): void {
    if (this.replies.add(reply).size <= this.capacity) return;
    const [longest] = this.replies;
    this.replies.delete(longest!);
    longest!.cut();
  }

  delete(reply: Stalled): void {
    this.replies.delete(reply);
  }
}
