import type { Ticket } from './ticket.js';

interface Holdings {
  /** Oldest first. */
  transfers: Ticket[];
  parked: Set<Ticket>;
}

/** Limits each client's transfers (uploads and downloads that go at the client's speed) to half of the slots. */
export class Transfers {
  parked = 0;
  private readonly byClient = new Map<string, Holdings>();

  constructor(private readonly slots: () => number) {}

  private get share(): number {
    return Math.max(1, Math.floor(this.slots() / 2));
  }

  /**
   * Whether `ticket` must be parked until one of its client's transfers ends. Only an upload is known in advance, so
   * once a client at its share has a download, all its requests are parked.
   */
  blocks(ticket: Ticket): boolean {
    const transfers = this.byClient.size > 0 ? this.byClient.get(ticket.client)?.transfers : undefined;
    if (!transfers || transfers.length < this.share) return false;
    return ticket.transfer !== undefined || transfers.some(({ transfer }) => transfer === 'download');
  }

  park(ticket: Ticket): void {
    this.byClient.get(ticket.client)!.parked.add(ticket);
    this.parked++;
  }

  unpark(ticket: Ticket): void {
    if (this.byClient.get(ticket.client)?.parked.delete(ticket)) this.parked--;
  }

  /** The newest parked request of the client who has the most. */
  weakest(): Ticket | undefined {
    let most: Set<Ticket> | undefined;
    for (const { parked } of this.parked > 0 ? this.byClient.values() : [])
      if (parked.size > (most?.size ?? 0)) most = parked;
    return most && [...most].at(-1);
  }

  allParked(): Ticket[] {
    return [...this.byClient.values()].flatMap(({ parked }) => [...parked]);
  }

  begin(ticket: Ticket): void {
    const holdings = this.byClient.get(ticket.client) ?? { transfers: [], parked: new Set() };
    this.byClient.set(ticket.client, holdings);
    holdings.transfers.push(ticket);
  }

  /** Returns the tickets that may now queue again. */
  end(ticket: Ticket): Ticket[] {
    const holdings = this.byClient.get(ticket.client)!;
    holdings.transfers.splice(holdings.transfers.indexOf(ticket), 1);
    if (holdings.transfers.length >= this.share) return [];
    if (holdings.transfers.length === 0) this.byClient.delete(ticket.client);
    const freed = [...holdings.parked];
    holdings.parked.clear();
    this.parked -= freed.length;
    return freed;
  }

  /**
   * The newest transfer of a client that is over its share, as happens when several granted requests become downloads.
   */
  excess(exceptOf: string): Ticket | undefined {
    for (const [client, { transfers }] of this.byClient) {
      if (transfers.length > this.share && client !== exceptOf) return transfers.at(-1);
    }
    return undefined;
  }
}
