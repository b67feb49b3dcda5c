import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';

/** The kernel's table lists every socket, so one reading serves all who ask within this long. */
const FRESH_FOR = 100;

let latest: { at: number; tables: Promise<string[]> } | undefined;

/**
 * How many bytes Linux has yet to get through to a socket's peer; undefined elsewhere. Node hears of progress only once
 * a third of the send buffer is free, which is over a megabyte on a fast link, however slowly the client then reads.
 */
export async function sendQueueOf({ localPort, remotePort }: Socket): Promise<number | undefined> {
  if (process.platform !== 'linux' || !localPort || !remotePort) return undefined;
  if (!latest || performance.now() - latest.at > FRESH_FOR) {
    const tables = ['tcp', 'tcp6'].map((name) => readFile(`/proc/self/net/${name}`, 'latin1').catch(() => ''));
    const reading = (latest = { at: Infinity, tables: Promise.all(tables) });
    void reading.tables.then(() => (reading.at = performance.now()));
  }
  // proc_net(5): local address, remote address, state, and then the queue, all in hexadecimal.
  const row = new RegExp(`:${hex(localPort)} \\w+:${hex(remotePort)} \\w+ (\\w+):`, 'g');
  const queues = (await latest.tables).flatMap((table) => [...table.matchAll(row)]);
  return queues.reduce((sum, [, queue]) => sum + parseInt(queue!, 16), 0);
}

function hex(port: number): string {
  return port.toString(16).toUpperCase().padStart(4, '0');
}
