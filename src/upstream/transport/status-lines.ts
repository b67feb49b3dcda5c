const LINE_FEED = 0x0a;
const DIGIT_TWO = 0x32;
/** "HTTP/1.1 100".length */
const CODE_END = 12;
const LONGEST_KEPT = 1024;
const USUAL_LINE = 'HTTP/1.1 200 OK\r\n';

/**
 * Watches a reply's bytes up to its final status line, to make up for two things that undici does: it drops the
 * connection on a 100 Continue that it did not ask for, and it garbles a reason phrase that is split or not UTF-8.
 */
export class StatusLines {
  /** The final reply's reason phrase, byte for byte. */
  reason = '';
  private expecting: 'status' | 'interim headers' | 'nothing' = 'nothing';
  private line = '';

  expectReply(): void {
    this.expecting = 'status';
    this.line = '';
  }

  /** Turns a 100 into a 102, in place: an interim reply that undici passes over. */
  scan(chunk: Buffer): void {
    if (this.expecting === 'status' && this.line === '' && startsWithBytes(chunk, USUAL_LINE)) {
      this.expecting = 'nothing';
      this.reason = 'OK';
    }
    for (let start = 0; this.expecting !== 'nothing' && start < chunk.length;) {
      const lineFeed = chunk.indexOf(LINE_FEED, start);
      const end = lineFeed < 0 ? chunk.length : lineFeed + 1;
      const seen = this.line.length;
      if (seen < LONGEST_KEPT) this.line += chunk.toString('latin1', start, Math.min(end, start + LONGEST_KEPT));
      if (this.expecting === 'status' && seen < CODE_END && this.line.startsWith('100', CODE_END - 3)) {
        chunk[start + CODE_END - 1 - seen] = DIGIT_TWO;
      }
      if (lineFeed >= 0) this.endLine();
      start = end;
    }
  }

  private endLine(): void {
    const { line } = this;
    this.line = '';
    if (line.length <= 2) {
      this.expecting = 'status';
    } else if (this.expecting === 'status') {
      this.expecting = line[CODE_END - 3] === '1' ? 'interim headers' : 'nothing';
      this.reason = line.slice(CODE_END + 1, -2);
    }
  }
}

export function startsWithBytes(bytes: Buffer, latin1: string): boolean {
  if (bytes.length < latin1.length) return false;
  for (let i = 0; i < latin1.length; i++) if (bytes[i] !== latin1.charCodeAt(i)) return false;
  return true;
}
