import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Config, Upstream } from '../../config/model.js';
import { messageOf } from '../../util/errors.js';
import type { Log } from '../../util/log.js';
import { StateFile, type Format, type Line } from '../disk/state-file.js';
import type { RedisRecords } from './redis-records.js';

const FORMAT: Format<{ secret: string }> = {
  format: 'weir-secret',
  version: 1,
  ifDeleted: 'make a new one, which costs visitors their sticky targets and their places in the waiting room',
  isBatch: (line): line is Line & { secret: string } => typeof line.secret === 'string',
};

function needsSecret({ waiting_room, sticky }: Upstream): boolean {
  return waiting_room !== undefined || sticky === 'cookie';
}

/** The key that signs Weir's cookies. It is kept in `state_dir`, and a fleet agrees on one through Redis. */
export class Secret {
  value: string | undefined;
  private saved: string | undefined;

  constructor(private readonly log: Log) {}

  /**
   * Sets `config.secret`, if the config needs one. Returns whether that changed it.
   * @throws Failure if the file is damaged
   */
  async provide(config: Config, redis: RedisRecords | undefined): Promise<boolean> {
    if (!config.upstreams.some(needsSecret)) return false;
    const file = new StateFile(join(config.state_dir, 'secret.jsonl'), FORMAT);
    this.value ??= (this.saved = (await file.read())?.[0]?.secret) ?? randomBytes(32).toString('base64url');
    const agreed = await redis?.agreeOnSecret(this.value).catch(() => undefined);
    const secret = (this.value = agreed ?? this.value);
    if (secret !== this.saved) {
      this.saved = secret;
      await file.write([{ secret }]).catch((error) => {
        if (!agreed) this.log.warn({}, `Weir's cookies will not survive a restart: ${messageOf(error)}`);
      });
    }
    const hasChanged = config.secret !== secret;
    config.secret = secret;
    return hasChanged;
  }
}
