import { statSync, writeFileSync } from 'node:fs';
import { Failure, InputError, messageOf } from '../util/errors.js';
import { parseDuration } from '../util/units.js';
import { parseConfig } from '../config/load/load.js';
import { readConfigFile } from '../config/load/text.js';
import type { Config } from '../config/model.js';
import { asHtml } from '../replay/as-html.js';
import { asText } from '../replay/as-text.js';
import { Logs } from '../replay/logs.js';
import { replay as replayLogs } from '../replay/replay.js';

export interface ReplayFlags {
  against?: string;
  serviceTime?: string;
  host?: string;
  html?: string;
  json?: boolean;
}

export async function replay(file: string, given: string[], flags: ReplayFlags): Promise<void> {
  if (given.length === 0 && process.stdin.isTTY) throw new InputError('name a log, or pipe one in');
  const names = given.length === 0 ? ['-'] : given;
  const load = (name: string): Config => parseConfig(readConfigFile(name)).config;
  const inputs = [file, flags.against, ...names].flatMap((name) =>
    name ? (statSync(name, { throwIfNoEntry: false }) ?? []) : [],
  );
  const output = flags.html ? statSync(flags.html, { throwIfNoEntry: false }) : undefined;
  if (inputs.some(({ dev, ino }) => dev === output?.dev && ino === output.ino))
    throw new InputError(`--html would overwrite ${flags.html}, which is an input`);

  const logs = new Logs(names);
  const progress = process.stderr.isTTY ? progressBar(logs, names) : undefined;
  const report = await replayLogs(load(file), logs, {
    against: flags.against ? load(flags.against) : undefined,
    serviceTime: flags.serviceTime ? parseDuration(flags.serviceTime) : undefined,
    host: flags.host,
    onProgress: progress,
  }).finally(() => progress && process.stderr.write('\r\x1b[K'));

  console.log(flags.json ? JSON.stringify(report) : asText(report));
  try {
    if (flags.html) writeFileSync(flags.html, asHtml(report));
  } catch (error) {
    throw new Failure(`cannot write ${flags.html}: ${messageOf(error)}`);
  }
}

function progressBar(logs: Logs, names: string[]): (requests: number) => void {
  const total = names.includes('-')
    ? 0
    : names.reduce((sum, name) => sum + (statSync(name, { throwIfNoEntry: false })?.size ?? 0), 0);
  let drawnAt = performance.now();
  return (requests) => {
    if (performance.now() - drawnAt < 100) return;
    drawnAt = performance.now();
    const share = Math.min(1, logs.bytesRead / total);
    const bar = total > 0 ? `[${'#'.repeat(Math.round(share * 30)).padEnd(30)}] ${Math.round(share * 100)}%  ` : '';
    process.stderr.write(`\r${bar}${requests.toLocaleString('en-US')} requests`);
  };
}
