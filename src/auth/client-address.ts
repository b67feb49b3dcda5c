import { allHeaders, firstHeader } from '../http/headers.js';
import type { Log } from '../util/log.js';
import type { Config } from '../config/model.js';
import { inRanges } from '../http/address-set.js';
import { IpAddress } from '../http/address.js';
import type { Origin } from '../http/forwarding.js';
import type { RequestHead } from '../routing/request.js';

const MOST_HOPS = 32;

/** Finds the client's address, believing only what trusted proxies say of it. */
export class ClientAddresses {
  /** In lower case. */
  private readonly header: string;
  /** Whether a peer is one of `trusted_proxies`. */
  readonly trusts: (peer: IpAddress) => boolean;
  private hasWarned = false;

  constructor(
    private readonly config: Pick<Config, 'trusted_proxies' | 'client_ip_header' | 'ipv6_prefix'>,
    private readonly log: Log,
  ) {
    this.header = config.client_ip_header.toLowerCase();
    this.trusts = inRanges(config.trusted_proxies);
  }

  originOf(head: RequestHead): Origin {
    const { peer, headers } = head;
    const isTrusted = this.trusts(peer);
    if (!isTrusted && !this.hasWarned && firstHeader(headers, this.header) !== undefined && peer.isPrivate) {
      this.warn(peer);
    }
    const address = isTrusted ? this.behindProxies(head) : peer;
    return { address, ip: address.key(this.config.ipv6_prefix), isTrusted, addressHeader: this.header };
  }

  private behindProxies({ peer, headers }: RequestHead): IpAddress {
    let client = peer;
    for (const hop of allHeaders(headers, this.header).join(',').split(',').slice(-MOST_HOPS).reverse()) {
      const written = this.header === 'forwarded' ? (/(?:^|;)\s*for="?([^";]*)/i.exec(hop)?.[1] ?? 'unknown') : hop;
      if (written.trim() === '') continue;
      const address = IpAddress.parse(written.trim());
      // Nothing to the left of an unreadable entry can be believed.
      if (!address) break;
      client = address;
      if (!this.trusts(address)) break;
    }
    return client;
  }

  private warn(peer: IpAddress): void {
    this.hasWarned = true;
    this.log.warn(
      { peer: peer.text },
      `${peer.text} sent ${this.config.client_ip_header}, which is ignored. If that is your load balancer, ` +
        'add it to trusted_proxies: until then all its clients count as one.',
    );
  }
}
