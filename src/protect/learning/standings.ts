import { MINUTE, SECOND } from '../../util/units.js';
import type { Applicant, Group, Ticket } from '../queue/ticket.js';
import type { Assessment, Standing } from './assessment.js';
import { Clients, type Client } from './clients.js';
import { afterAsking, FORGIVEN_IN } from './debt.js';
import { Networks } from './networks.js';

/** A light client sends up to five ordinary requests a second, or four at once, and asks for at most a quarter. */
const LIGHT = { interval: SECOND / 5, burst: 4, share: 1 / 4 };
/** A flooder asks for more than this share, beyond a burst. One request counts for at most `step` of that burst. */
const FLOOD = { share: 1 / 3, burst: SECOND, step: SECOND / 8 };
/** In an overload, a client that has asked lightly for this long becomes a regular, while regulars take under half. */
const ACQUAINTANCE = { time: MINUTE, requests: 10 };

/** One of the six groups into which each lane divides. */
interface Share extends Group {
  isHeavy: boolean;
}

const share = (key: string, weight: number): Share => ({ key, weight, isHeavy: key.startsWith('heavy') });
const SHARES: Record<Standing, { light: readonly [Share]; heavy: Share }> = {
  regular: { light: [share('light regulars', 128)], heavy: share('heavy regulars', 64) },
  returning: { light: [share('light returning', 24)], heavy: share('heavy returning', 8) },
  stranger: { light: [share('light strangers', 8)], heavy: share('heavy strangers', 1) },
};
const CROWD_WEIGHT = 4;
/** No client's key has a space. */
const LIGHT_IN_CROWD = share('light clients', 8);

export const ALL_SHARES: readonly (Group & Partial<Share>)[] = Object.values(SHARES).flatMap(({ light, heavy }) => [
  ...light,
  heavy,
]);
export const EVERYONE = SHARES.stranger.light;
export const FLOODERS: Group = SHARES.stranger.heavy;

/** What an ordinary request is like at the moment. */
export interface Scale {
  /** For how long it takes up the whole upstream. */
  charge: number;
}

/** The other processes, as far as standing goes. */
export interface Fleet {
  readonly processes: number;
  /** A client has become a regular here, or has ceased to be one. */
  changed(key: string, isRegular: boolean): void;
  /** The part of a client's requests that come to this process. */
  partOf(key: string): number;
}

/**
 * Decides whom a request shares the upstream with. Light clients of one standing stand in one line, so none does worse
 * than first come, first served. Heavy clients and crowds share fairly by time.
 */
export class Standings {
  /** Set while other processes share the upstream. */
  fleet: Fleet | undefined;
  readonly clients = new Clients();
  private readonly networks = new Networks();
  /** For each share, until when it counts as overloaded: by this process's queue, and by another's. */
  private readonly pressedUntil = new Map<Group, number>();
  private readonly elsewhereUntil = new Map<Group, number>();
  private anyPressedUntil = -Infinity;
  /** When regulars will have paid for what they have asked, at half of the upstream. */
  private regularsDueAt = 0;

  constructor(private readonly scale: Scale) {}

  /** A regular needs no cookie. Anyone else who shows one is that cookie's client, whatever the address. */
  clientOf({ client: key, network, visitor }: Applicant, now: number): Client {
    const client = this.clients.get(key, now);
    return visitor && !client.isRegular && network !== '' ? this.clients.get(`visitor ${visitor.id}`, now) : client;
  }

  standingOf(client: Client, { client: key, network }: Applicant): Standing {
    return client.isRegular || network === '' ? 'regular' : client.key === key ? 'stranger' : 'returning';
  }

  /** Counts an arrival, as at most one ordinary request since it may be refused, and settles its standing. */
  asked(ticket: Ticket, assessment: Assessment, now: number): void {
    const { client } = assessment;
    const charge = Math.min(ticket.charge, this.scale.charge);
    assessment.isFlooding = client.floodDueAt - now > FLOOD.burst / FLOOD.share;
    if (assessment.isFlooding) assessment.standing = 'stranger';
    if (!this.isLight(client, now)) [client.lightSince, client.lightRequests] = [now, 0];
    else if (assessment.standing !== 'regular') this.considerAcquaintance(assessment, now);
    if (assessment.standing === 'regular') this.regularsAsked(charge, now);
    const { network } = ticket.applicant;
    // While no share is overloaded, it makes no difference who is in a crowd.
    const mayBeCrowd = network !== '' && now < this.anyPressedUntil + FORGIVEN_IN;
    if (mayBeCrowd && this.networks.asked(network, assessment, this.isLight(client, now) ? charge : 0, now)) {
      assessment.crowd = network;
      // Cookies gain a crowd nothing.
      if (assessment.standing === 'returning') assessment.standing = 'stranger';
    }
    const { floodDueAt } = client;
    this.count(client, charge, now);
    // A guess at what it asks for, which may be far too high, does not make it a flooder.
    if (assessment.kind.expected === undefined) client.floodDueAt = floodDueAt;
    ticket.groups = this.groupsOf(assessment, now);
  }

  /** Counts the rest of what a granted request is expected to take, if that is far more than an ordinary one. */
  granted({ charge }: Ticket, { client }: Assessment, now: number): void {
    client.servedAt = now;
    if (charge > 4 * this.scale.charge) this.count(client, charge - this.scale.charge, now);
  }

  /** Leaving counts as asking twice more, so that clients who give up and retry soon stand apart from those who wait. */
  left(ticket: Ticket, assessment: Assessment, now: number): void {
    this.count(assessment.client, 2 * this.scale.charge, now);
    this.unserved(ticket, assessment, now);
  }

  /** Whoever is answered while its share is not overloaded becomes a regular. */
  answered({ groups }: Ticket, { client }: Assessment, now: number): void {
    const share = groups[0]!;
    if (client.isRegular) client.regularAnswers++;
    else if (now >= Math.max(this.pressedUntil.get(share) ?? 0, this.elsewhereUntil.get(share) ?? 0))
      this.promote(client, now);
  }

  /** A ticket has been refused, or has joined a long line. */
  pressed({ groups }: Ticket, until: number): void {
    this.pressedUntil.set(groups[0]!, (this.anyPressedUntil = until));
  }

  /** A client whose flood began with its first requests was not known before the overload: it is the overload. */
  unserved({ maxWait }: Ticket, { client }: Assessment, now: number): void {
    if (!client.isRegular || this.isLight(client, now)) return;
    if (now - client.regularSince >= Math.min(maxWait, FORGIVEN_IN) + SECOND) return;
    client.regularSince = Infinity;
    this.fleet?.changed(client.key, false);
  }

  /** For each of ALL_SHARES, how much longer this process's own queue makes it count as overloaded. */
  pressedFor(now: number): number[] {
    return ALL_SHARES.map((share) => Math.ceil(Math.max(0, (this.pressedUntil.get(share) ?? 0) - now)));
  }

  pressedElsewhere(share: number, until: number): void {
    this.elsewhereUntil.set(ALL_SHARES[share]!, until);
    this.anyPressedUntil = Math.max(this.anyPressedUntil, until);
  }

  /** Another process has made this client a regular, or has taken that back. */
  adopt(key: string, isRegular: boolean, now: number): void {
    const client = this.clients.get(key, now);
    client.regularSince = isRegular ? Math.min(client.regularSince, now) : Infinity;
  }

  /** @param charge of all those requests together */
  askedElsewhere(key: string, requests: number, charge: number, now: number): void {
    this.count(this.clients.get(key, now), Math.min(charge / requests, this.scale.charge), now, requests);
  }

  isLight({ lightDueAt }: Client, now: number): boolean {
    return lightDueAt - now <= LIGHT.burst * this.lightInterval + 1;
  }

  /** One that turns heavy as soon as it is a regular may be the start of an overload, so gains nothing by it yet. */
  groupsOf({ client, standing, crowd }: Assessment, now: number): readonly Group[] {
    const { key } = client;
    const isLight = this.isLight(client, now);
    const isUpstart = !isLight && client.isRegular && now - client.regularSince < SECOND;
    const { light, heavy } = SHARES[isUpstart ? 'stranger' : standing];
    if (crowd === undefined) return isLight ? light : [heavy, { key, weight: this.fleet?.partOf(key) ?? 1 }];
    // A crowd has so many addresses that it reaches every process.
    const weight = CROWD_WEIGHT / (this.fleet?.processes ?? 1);
    return [heavy, { key: `crowd ${crowd}`, weight }, isLight ? LIGHT_IN_CROWD : { key, weight: 1 }];
  }

  private get lightInterval(): number {
    return Math.max(LIGHT.interval, this.scale.charge / LIGHT.share);
  }

  private count(client: Client, charge: number, now: number, times = 1): void {
    const { lightInterval } = this;
    const light = (charge / this.scale.charge) * lightInterval;
    client.lightDueAt = afterAsking(client.lightDueAt, light, LIGHT.burst * lightInterval, now, times);
    const flood = Math.min(charge, FLOOD.step) / FLOOD.share;
    client.floodDueAt = afterAsking(client.floodDueAt, flood, FLOOD.burst / FLOOD.share, now, times);
  }

  private considerAcquaintance(assessment: Assessment, now: number): void {
    const { client } = assessment;
    const isAcquainted =
      ++client.lightRequests >= ACQUAINTANCE.requests && now - client.lightSince >= ACQUAINTANCE.time;
    if (!isAcquainted || this.regularsDueAt > now) return;
    // What it will ask in its next second counts now, so that a whole pool cannot slip in at once.
    this.regularsAsked((SECOND / LIGHT.interval) * this.scale.charge, now);
    this.promote(client, now);
    assessment.standing = 'regular';
  }

  private regularsAsked(charge: number, now: number): void {
    this.regularsDueAt = Math.min(Math.max(this.regularsDueAt, now - SECOND) + 2 * charge, now + FORGIVEN_IN);
  }

  private promote(client: Client, now: number): void {
    client.regularSince = now;
    this.fleet?.changed(client.key, true);
  }
}
