import type { Incoming } from './incoming.js';

/** Unusual spacing makes the estimate of a head's size a little off. Anything less than this is taken for that. */
const DRIFT = 256;
/** A head with no more headers than this cannot be off by enough to matter. */
const FEW_HEADERS = 32;
const CHECK_EVERY = 64;

/**
 * Node keeps a head or trailers that are still arriving out of sight, though they take memory. This tells their size
 * from how much has been read, less what has come out of the parser.
 */
export class InputMeter {
  /** What came before any HTTP. */
  skipped = 0;
  /** What whole heads, and bodies of known length, have taken. */
  private parsed = 0;
  /** The request whose body is coming in chunks. */
  private chunked: Incoming | undefined;
  private heads = 0;

  skip(bytes: number): void {
    this.parsed = this.skipped = bytes;
  }

  /** Takes note of a whole head, and returns its size on the wire. */
  received(req: Incoming): number {
    const { headBytes, bodyLength } = req;
    this.parsed += headBytes + (this.chunked?.bodyBytes ?? 0);
    if (this.chunked || req.rawHeaders.length > 2 * FEW_HEADERS || ++this.heads % CHECK_EVERY === 0) {
      const read = req.socket.bytesRead;
      if (this.chunked || read - this.parsed < DRIFT) this.parsed = read;
    }
    this.parsed += bodyLength ?? 0;
    this.chunked = bodyLength === undefined ? req : undefined;
    return headBytes;
  }

  /** What follows on the socket is not HTTP, or is no longer read as such. */
  stop(): void {
    this.parsed = Infinity;
  }

  unparsed(bytesRead: number): number {
    return Math.max(0, bytesRead - this.parsed - (this.chunked?.bodyBytes ?? 0));
  }
}
