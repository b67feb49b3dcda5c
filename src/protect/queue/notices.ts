import type { Ticket } from './ticket.js';

/** What a gate has decided, and has yet to tell the holders of its tickets. */
export class Notices {
  private readonly due: Ticket[] = [];
  private delivered = 0;

  add(ticket: Ticket, notice: NonNullable<Ticket['notice']>): void {
    ticket.notice = notice;
    this.due.push(ticket);
  }

  /**
   * Delivers notices in order. If a holder calls back into the gate, any notices that this adds are delivered after
   * that holder returns.
   */
  deliver(): void {
    if (this.delivered > 0 || this.due.length === 0) return;
    for (let ticket; (ticket = this.due[this.delivered++]);) {
      const { notice, holder } = ticket;
      ticket.notice = undefined;
      if (notice === 'granted') holder.granted();
      else if (notice) holder.refused(notice.code, notice.retryIn);
    }
    while (this.due.pop());
    this.delivered = 0;
  }
}
