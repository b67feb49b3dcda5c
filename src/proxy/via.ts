import { isNamed, type RawHeaders } from '../http/headers.js';

/** A gateway's name in the Via header (RFC 9110, section 7.6.3), by which it knows a request that has come back. */
export class Via {
  private readonly usualEntry: string;

  constructor(private readonly name: string) {
    this.usualEntry = ['1.1', name].join(' ');
  }

  /** @param version of HTTP, as the client spoke it */
  entryFor(version: string): string {
    return version === '1.1' ? this.usualEntry : `${version} ${this.name}`;
  }

  isIn(headers: RawHeaders): boolean {
    for (let i = 0; i < headers.length; i += 2) {
      if (isNamed(headers[i]!, 'via') && headers[i + 1]!.includes(this.name)) return true;
    }
    return false;
  }
}
