import type { RawHeaders } from '../http/headers.js';
import { KB } from '../util/units.js';
import type { Spool } from './spool.js';
import type { StalledReplies } from './stalled-replies.js';

/** What a Buffer costs beyond its bytes, so that a body sent a byte at a time is charged what it takes. */
const CHUNK_OVERHEAD = 200;
const HEADER_OVERHEAD = 64;

/** A head up to this size is part of what any connection costs, and is not counted. */
export const ORDINARY_HEAD = 4 * KB;

/** What one process lets its clients' bytes take. */
export interface Memory {
  /** For request heads and bodies, which cannot do without it. */
  readonly requests: Buffers;
  /** For what is otherwise only read more slowly. */
  readonly readAhead: Buffers;
  /** Counted in HTTP/2 streams, not in bytes. */
  readonly streams: Buffers;
  readonly stalledReplies: StalledReplies;
  readonly spool: Spool;
}

/**
 * Memory that clients share. Each may hold up to a third of what is still free. So one alone gets a quarter of the
 * whole, and however many fill it, there is room left for a client that asks for less than they do.
 */
export class Buffers {
  used = 0;
  private readonly byClient = new Map<string, number>();

  constructor(readonly capacity: number) {}

  /** Counts `bytes` against `client`, and returns whether that is within its bound. Release them either way. */
  hold(client: string, bytes: number): boolean {
    this.release(client, -bytes);
    return !this.isFullFor(client);
  }

  isFullFor(client: string): boolean {
    return this.used * 4 > this.capacity && (this.byClient.get(client) ?? 0) * 3 > this.capacity - this.used;
  }

  release(client: string, bytes: number): void {
    if (bytes === 0) return;
    const held = (this.byClient.get(client) ?? 0) - bytes;
    this.used -= bytes;
    if (held > 0) this.byClient.set(client, held);
    else this.byClient.delete(client);
  }
}

export function sizeOfChunks(bytes: number, chunks: number): number {
  return bytes + chunks * CHUNK_OVERHEAD;
}

export function sizeOfHead(wireBytes: number, headers: RawHeaders): number {
  return wireBytes + (headers.length / 2) * HEADER_OVERHEAD;
}
