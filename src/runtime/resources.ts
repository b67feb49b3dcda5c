import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { getHeapStatistics } from 'node:v8';
import { KB, MB } from '../util/units.js';
import type { ConnectionBounds } from '../downstream/connections.js';
import type { Config } from '../config/model.js';

const MAX_BUFFERS = 256 * MB;
/** Node's own, the logs, state files and Redis. */
const OWN_DESCRIPTORS = 64;
/** What a connection with an ordinary request in progress takes: of all memory, and of the JavaScript heap. */
const CONNECTION_MEMORY = 64 * KB;
const CONNECTION_HEAP = 20 * KB;
/** V8 counts this into the heap's limit, though nothing that lasts can stay in it. */
const YOUNG_GENERATION = 48 * MB;
/** What a reply takes while its client is not reading, apart from any read-ahead. */
const STALLED_REPLY_MEMORY = 256 * KB;

/** One process's bounds, which follow from the descriptors and the memory that it really has. */
export interface Bounds extends ConnectionBounds {
  /** Why `connections` is below the config's figure, if it is. */
  shortage: string | undefined;
  /** Idle connections to upstreams that clients have signed in. */
  boundConnections: number;
  adminConnections: number;
  /** Bytes of request heads and bodies. */
  buffers: number;
  stalledReplies: number;
  spoolFiles: number;
}

export function boundsFor({ clients, workers }: Pick<Config, 'clients' | 'workers'>): Bounds {
  const descriptors = descriptorLimit();
  const memory = Math.min(process.constrainedMemory() || Infinity, totalmem()) / workers;
  const { heap_size_limit: heapLimit } = getHeapStatistics();
  const heap = Math.max(heapLimit - YOUNG_GENERATION, heapLimit / 2);
  const beingRefused = Math.floor(Math.min(1000, descriptors / 16));
  const adminConnections = Math.floor(Math.min(500, descriptors / 16));
  const spare = descriptors - OWN_DESCRIPTORS - beingRefused - adminConnections;
  // Each client connection takes one descriptor, one for its upstream, and a half for signed-in upstream connections.
  const byDescriptors = spare / 2.5;
  const byMemory = Math.min(memory / CONNECTION_MEMORY, heap / CONNECTION_HEAP);
  const connections = Math.max(1, Math.floor(Math.min(clients.max_connections, byDescriptors, byMemory)));
  const shortage =
    byDescriptors < byMemory
      ? `the limit on open files is ${descriptors} (ulimit -n)`
      : `a process has ${Math.round(memory / MB)} MB of memory and a heap of ${Math.round(heap / MB)} MB`;
  return {
    connections,
    shortage: connections < clients.max_connections ? shortage : undefined,
    beingRefused,
    boundConnections: Math.max(1, Math.min(4 * connections, spare - 2 * connections)),
    adminConnections,
    buffers: Math.min(MAX_BUFFERS, memory / 8, heap / 4),
    stalledReplies: Math.floor(memory / 4 / STALLED_REPLY_MEMORY),
    // A spooled body has its upstream connection only briefly, so the file mostly takes that one's descriptor.
    spoolFiles: Math.ceil(connections / 2),
  };
}

/**
 * Large replies' chunks are freed in bulk, and glibc would hand their memory back each time, only to fault it in again.
 * Once it has seen a block this large freed, it keeps up to twice as much (mallopt(3), M_MMAP_THRESHOLD).
 */
export function keepFreedMemory(): void {
  Buffer.allocUnsafeSlow(24 * MB);
}

/** Node's one portable way to ask, `process.report`, can block on name lookups. */
function descriptorLimit(): number {
  if (process.platform !== 'linux') return Infinity;
  return Number(/^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'latin1'))?.[1] ?? Infinity);
}
