import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import { SECOND } from '../util/units.js';

/** Tells systemd, if it asks to be told, that this process is the service and is ready. Node cannot reach its socket. */
export async function notifyReady(log: Log): Promise<void> {
  if (!process.env.NOTIFY_SOCKET) return;
  await promisify(execFile)('systemd-notify', ['--ready', `--pid=${process.pid}`], { timeout: 10 * SECOND }).catch(
    (error) => log.warn({}, `systemd cannot be told that Weir is ready: ${messageOf(error)}`),
  );
}
