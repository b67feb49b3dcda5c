import type { Clock, Timer } from '../../util/time/clock.js';
import { messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { listed } from '../../util/text.js';
import { SECOND } from '../../util/units.js';
import { ConfigError, formatPath } from '../../config/diagnostics/diagnostics.js';
import type { Config, Limit } from '../../config/model.js';
import { changesBetween, isLasting, matchLimits, recordsOf, type LimitRecord, type Matching } from './limits.js';
import { readFromDisk, writeToDisk, type Records } from './records.js';
import type { RedisRecords } from './redis-records.js';
import { Secret } from './secret.js';
import { matchUpstreams } from './upstreams.js';

const SYNC_EVERY = 10 * SECOND;
const RETRY_EVERY = SECOND;
const MOST_NOTES = 20;

/** What a registry leaves to that of a successor. Not all of it is ever saved. */
export interface Legacy {
  records: Records | undefined;
  secret: string | undefined;
}

interface Tracked {
  config: Config;
  limits: Limit[];
  /** For each of `limits`. */
  next: LimitRecord[];
}

/**
 * Keeps a limit's counters and an upstream's slots through edits to the config, by giving each the id that it had
 * before. What it knows of earlier configs is in Redis for a fleet, and otherwise in `state_dir`.
 */
export class Registry {
  private records: Records | undefined;
  private running: Tracked | undefined;
  private redis: RedisRecords | undefined;
  private isInRedis = false;
  private timer: Timer | undefined;
  private isClosed = false;
  private readonly secret: Secret;

  /** @param onChange is called if Redis turns out to know the running config's limits by other ids */
  constructor(
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly onChange: () => void = () => {},
  ) {
    this.secret = new Secret(log);
  }

  get legacy(): Legacy {
    return { records: this.records, secret: this.secret.value };
  }

  inherit({ records, secret }: Legacy): void {
    this.records = records;
    this.secret.value = secret;
  }

  /**
   * Sets the ids and the secret of a config that is about to run. Call the result once it does.
   * @throws ConfigError if a quota inside a route may or may not be an earlier one
   */
  async identify(config: Config): Promise<() => Promise<void>> {
    // All gateways of a fleet must agree on ids, so with Redis only the limits recorded there are matched.
    const limits = config.redis ? config.limits.filter(isLasting) : config.limits;
    const tracked = { config, limits, next: recordsOf(limits, config) };
    if (config.redis && (limits.length > 0 || config.upstreams.some(({ protect, sticky }) => protect ?? sticky)))
      this.redis ??= new (await import('./redis-records.js')).RedisRecords(config.redis);
    const inRedis = await this.redis?.read().catch(() => null);
    const known = inRedis ?? this.records ?? (await readFromDisk(config));
    const matching = matchLimits(known?.limits ?? [], tracked.next);
    refuseUnclear(tracked, matching);
    const records = { limits: matching.records, upstreams: matchUpstreams(known?.upstreams ?? [], config.upstreams) };
    applyIds(tracked, records);
    await this.secret.provide(config, inRedis === null ? undefined : this.redis);
    return async () => {
      [this.running, this.records] = [tracked, records];
      if (known) this.report(tracked, matching);
      else if (limits.length > 0 && this.redis && inRedis === undefined) this.reportNoRecord(config);
      this.isInRedis = inRedis !== null && (await this.writeToRedis(records));
      await this.saveIfNeeded(tracked, records);
      this.syncLater();
    };
  }

  close(): void {
    this.isClosed = true;
    this.timer?.cancel();
  }

  private report({ next }: Tracked, { formerOf }: Matching): void {
    const notes = next.flatMap((record): [keyof Log, string][] => {
      const former = formerOf.get(record);
      if (!former) return [['info', `${record.name} is a new limit, so its counters start afresh`]];
      const changes = listed(changesBetween(former, record), 'and');
      if (changes) return [['warn', `The change of ${changes} in ${record.name} makes its counters start afresh`]];
      return former.written === record.written ? [] : [['info', `${record.name} keeps the counters of ${former.name}`]];
    });
    for (const [level, note] of notes.slice(0, MOST_NOTES)) this.log[level]({}, note);
    if (notes.length > MOST_NOTES)
      this.log.warn({}, `${notes.length - MOST_NOTES} more limits are new or have changed`);
  }

  private reportNoRecord({ redis }: Config): void {
    this.log.info(
      {},
      `Redis has no record of limits under the prefix ${redis!.prefix}; counters that it lacks start afresh`,
    );
  }

  private async writeToRedis(records: Records): Promise<boolean> {
    return (await this.redis?.write(records).catch(() => false)) !== false;
  }

  /**
   * Saves the records to disk only if counters are saved there too, or if a start without Redis would get an id wrong.
   */
  private async saveIfNeeded({ config, limits, next }: Tracked, records: Records): Promise<void> {
    const needsFile = limits.some((limit) => isSavedLocally(limit, config));
    if (!needsFile && !(config.redis && next.some(({ id, written }) => id !== written))) return;
    await writeToDisk(config, records).catch((error) =>
      this.log.warn({}, `The record of the limits cannot be saved: ${messageOf(error)}`),
    );
  }

  private syncLater(): void {
    this.timer?.cancel();
    if (!this.redis || this.isClosed) return;
    this.timer = this.clock.idly(this.isInRedis ? SYNC_EVERY : RETRY_EVERY, () => {
      void this.sync()
        .catch(() => {})
        .then(() => this.syncLater());
    });
  }

  /** Restores the record if Redis has lost it, and catches up if Redis was away when the config was loaded. */
  private async sync(): Promise<void> {
    const { running, records } = this;
    const inRedis = await this.redis?.read();
    if (running && (await this.secret.provide(running.config, this.redis))) this.onChange();
    if (!running || !records || running !== this.running || (inRedis && this.isInRedis)) return;
    if (inRedis) {
      records.limits = matchLimits(inRedis.limits, running.next).records;
      records.upstreams = matchUpstreams(inRedis.upstreams, running.config.upstreams);
    }
    if (applyIds(running, records)) this.onChange();
    this.isInRedis = await this.writeToRedis(records);
  }
}

function isSavedLocally(limit: Limit, { redis, isEmbedded }: Config): boolean {
  return (!redis || limit.scope === 'instance') && (isEmbedded ? limit.algorithm === 'quota' : isLasting(limit));
}

/** The records start with those of the config itself, in its order. Returns whether any id has changed. */
function applyIds({ config, limits }: Tracked, records: Records): boolean {
  const ids = [...records.limits.slice(0, limits.length), ...records.upstreams].map(({ id }) => id);
  let hasChanged = false;
  [...limits, ...config.upstreams].forEach((item, i) => {
    hasChanged ||= item.id !== ids[i];
    item.id = ids[i] ?? item.id;
  });
  return hasChanged;
}

function refuseUnclear({ config, limits, next }: Tracked, { formerOf, dropped }: Matching): void {
  const diagnostics = next.flatMap((record, i) => {
    if (formerOf.has(record) || !record.isInline || record.algorithm !== 'quota') return [];
    const similar = dropped.find(
      ({ algorithm, key, period }) => algorithm === 'quota' && key === record.key && period === record.period,
    );
    if (!similar) return [];
    const message =
      `too much has changed at once to tell whether this quota continues "${similar.name}". To keep its counts, ` +
      'make the edit in smaller steps. To start afresh, give it a name under the top-level limits';
    return { setting: formatPath(limits[i]!.origin), message };
  });
  if (diagnostics.length > 0) throw new ConfigError(config.source, diagnostics);
}
