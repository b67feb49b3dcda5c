import { createReadStream } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { Failure } from '../util/errors.js';
import { whyUnreadable } from '../util/files.js';
import { KB } from '../util/units.js';

export const LONGEST_LINE = 64 * KB;
const UTF8_MARK = '\xef\xbb\xbf';

/**
 * The lines of a file, or of stdin for "-", plain or gzipped, in batches. A line longer than LONGEST_LINE is cut to
 * just over that.
 * @param onRead is told how many bytes of the file have been read
 */
export async function* linesOf(name: string, onRead: (bytes: number) => void): AsyncGenerator<string[]> {
  let unfinished = '';
  let isStart = true;
  try {
    for await (const chunk of await unzipped(name === '-' ? process.stdin : createReadStream(name), onRead)) {
      let text = unfinished + chunk.toString('latin1');
      if (isStart && text.startsWith(UTF8_MARK)) text = text.slice(UTF8_MARK.length);
      if (isStart && /^(\xff\xfe|\xfe\xff|.\0.\0|\0.\0.)/s.test(text))
        throw new Error('it is UTF-16; save it as UTF-8');
      isStart = false;
      const lines = text.split(text.includes('\r') ? /\r\n|\r(?!$)|\n/ : '\n');
      unfinished = lines.pop()!.slice(0, LONGEST_LINE + 1);
      yield lines;
    }
  } catch (error) {
    throw new Failure(`${name} cannot be read: ${whyUnreadable(error)}`);
  }
  if (unfinished) yield [unfinished];
}

async function unzipped(source: Readable, onRead: (bytes: number) => void): Promise<AsyncIterable<Buffer>> {
  const chunks = source[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  const first = await chunks.next();
  async function* all(): AsyncGenerator<Buffer> {
    for (let next = first; !next.done; next = await chunks.next()) {
      onRead(next.value.length);
      yield next.value;
    }
  }
  // A failure also ends the iteration of the last stream, which is where it is reported.
  return first.value?.[0] === 0x1f
    ? pipeline(Readable.from(all()), createGunzip({ chunkSize: 64 * KB }), () => {})
    : all();
}
