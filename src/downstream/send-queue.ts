import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { SECOND } from '../util/units.js';

/** The kernel's tables list every socket, so one reading serves all who ask within this long. */
const FRESH_FOR = SECOND;
/** proc_net(5): the local address, the remote one, the state, and then the send queue, all in hexadecimal. */
const ROW = /: \w+:(\w{4}) \w+:(\w{4}) \w\w (\w{8}):/g;

let latest: { at: number; queues: Promise<Map<number, number>> } | undefined;

/**
 * How many bytes Linux has yet to get through to a socket's peer; undefined elsewhere. Node hears of progress only once
 * a third of the send buffer is free, which is over a megabyte on a fast link, however slowly the client then reads.
 */
export async function sendQueueOf({ localPort = 0, remotePort = 0 }: Socket): Promise<number | undefined> {
  if (process.platform !== 'linux') return undefined;
  if (!latest || performance.now() - latest.at > FRESH_FOR) latest = { at: performance.now(), queues: readQueues() };
  return (await latest.queues).get(keyOf(localPort, remotePort));
}

/** Sockets with the same two ports are added up, which can only make a stalled one seem to move. */
async function readQueues(): Promise<Map<number, number>> {
  const queues = new Map<number, number>();
  for (const name of ['tcp', 'tcp6']) {
    const table = await readFile(`/proc/self/net/${name}`, 'latin1').catch(() => '');
    for (const [, local, remote, queue] of table.matchAll(ROW)) {
      const key = keyOf(parseInt(local!, 16), parseInt(remote!, 16));
      queues.set(key, (queues.get(key) ?? 0) + parseInt(queue!, 16));
    }
  }
  return queues;
}

function keyOf(localPort: number, remotePort: number): number {
  return localPort * 2 ** 16 + remotePort;
}
