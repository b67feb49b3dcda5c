import type { TargetSettings } from '../../config/schema/targets.js';
import type { Name } from './names.js';

/** One server that a configured URL stands for. */
export interface Endpoint {
  /** The same in every process, for as long as the server keeps its address. */
  id: string;
  /** For logs and metrics. It is the URL alone if that has only one endpoint. */
  label: string;
  /** For a URL with a host name: one address, or one of each family. Empty while the name has none. */
  addresses: string[];
  /** An endpoint is used only while none of a lower tier can be. */
  tier: number;
}

/**
 * A name's IPv4 and IPv6 addresses are mostly the same servers twice over, and only one family may be reachable. So one
 * of each make a single endpoint. Where there are more, the family that the system prefers is used first.
 */
export function endpointsOf({ url, backup, weight }: TargetSettings, name: Name | undefined): Endpoint[] {
  const tier = weight === 0 ? 4 : backup ? 2 : 0;
  const [first, second, third] = name?.addresses ?? [];
  if (!name || !first) return [{ id: url, label: url, addresses: [], tier }];
  if (!second || (!third && second.family !== first.family)) {
    const { address } = second?.family === 4 ? second : first;
    return [{ id: `${url} (${address})`, label: url, addresses: name.addresses.map(({ address }) => address), tier }];
  }
  return name.addresses.map(({ address, family }) => {
    const id = `${url} (${address})`;
    return { id, label: id, addresses: [address], tier: tier + Number(family !== first.family) };
  });
}
