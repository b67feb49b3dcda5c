import { Failure, messageOf } from '../util/errors.js';
import { percentDecode } from './paths.js';
import { MB, SECOND } from '../util/units.js';

const TIMEOUT = 5 * SECOND;

/** A text at a URL that is fetched again and again. A `user:password@` in the URL is sent as Basic auth. */
export class RemoteText {
  /** The URL without its password or query, either of which may be secret. */
  readonly shown: string;
  /** The URL without its password. */
  readonly href: string;
  private readonly headers: Record<string, string> = {};
  private latest = '';

  constructor(
    written: string,
    private readonly maxSize: number,
    private readonly redirect: 'follow' | 'manual',
  ) {
    const url = new URL(written);
    if (url.username || url.password) {
      const credentials = percentDecode(`${url.username}:${url.password}`);
      this.headers.authorization = `Basic ${Buffer.from(credentials).toString('base64')}`;
      url.username = url.password = '';
    }
    this.shown = url.origin + url.pathname;
    this.href = url.href;
  }

  /** @throws Failure */
  async fetch(): Promise<string> {
    try {
      const { href, headers, redirect } = this;
      const reply = await fetch(href, { headers, redirect, signal: AbortSignal.timeout(TIMEOUT) });
      if (reply.status === 304) return this.latest;
      if (reply.status !== 200) {
        await reply.body?.cancel();
        throw new Error(`status ${reply.status}`);
      }
      this.latest = await this.textOf(reply);
      const etag = reply.headers.get('etag');
      if (etag) headers['if-none-match'] = etag;
      else delete headers['if-none-match'];
      return this.latest;
    } catch (error) {
      throw new Failure(`cannot fetch ${this.shown}: ${messageOf((error as Error).cause ?? error)}`);
    }
  }

  private async textOf({ body }: Response): Promise<string> {
    const chunks: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
      if ((size += chunk.length) > this.maxSize) throw new Error(`it is larger than ${this.maxSize / MB}MB`);
      chunks.push(chunk);
    }
    return new TextDecoder().decode(Buffer.concat(chunks));
  }
}
