import { join } from 'node:path';
import type { Config } from '../../config/model.js';
import { configTag } from '../disk/counter-file.js';
import { listStateFiles, StateFile, type Format, type Line } from '../disk/state-file.js';
import type { LimitRecord } from './limits.js';
import type { UpstreamRecord } from './upstreams.js';

/** What is remembered of earlier configs. */
export interface Records {
  limits: LimitRecord[];
  upstreams: UpstreamRecord[];
}

const FORMAT: Format<Records> = {
  format: 'weir-limits',
  version: 1,
  ifDeleted: 'start afresh any limit inside a route that has been edited',
  isBatch: (line): line is Line & Records => Array.isArray(line.limits) && Array.isArray(line.upstreams),
};

function fileOf(config: Config): StateFile<Records> {
  return new StateFile(join(config.state_dir, `limits-${configTag(config)}.jsonl`), FORMAT);
}

/** A config that has been renamed still has its quotas, so it takes the records of the only other config. */
export async function readFromDisk(config: Config): Promise<Records | undefined> {
  const [only, more] = await listStateFiles(config.state_dir, 'limits-');
  const isRenamed = only && !more && config.limits.some(({ algorithm }) => algorithm === 'quota');
  return (await (isRenamed ? new StateFile(only, FORMAT) : fileOf(config)).read())?.[0];
}

export function writeToDisk(config: Config, records: Records): Promise<void> {
  return fileOf(config).write([records]);
}
