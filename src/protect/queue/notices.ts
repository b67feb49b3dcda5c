import type { Ticket } from './ticket.js';

/** What a gate has decided, and has yet to tell the holders of its tickets. */
export class Notices {
  private readonly due: Ticket[] = [];
  private isDelivering = false;

  add(ticket: Ticket, notice: NonNullable<Ticket['notice']>): void {
    ticket.notice = notice;
    this.due.push(ticket);
  }

  /**
   * Delivers notices in order. If a holder calls back into the gate, any notices that this adds are delivered after
   * that holder returns.
   */
  deliver(): void {
    if (this.isDelivering || this.due.length === 0) return;
    this.isDelivering = true;
    for (const ticket of this.due) {
      const { notice, holder } = ticket;
      ticket.notice = undefined;
      if (notice === 'granted') holder.granted();
      else if (notice) holder.refused(notice.code, notice.retryIn);
    }
    this.due.length = 0;
    this.isDelivering = false;
  }
}
