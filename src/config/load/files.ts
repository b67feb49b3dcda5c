import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { messageOf } from '../../util/errors.js';
import type { Finding, Step } from '../diagnostics/diagnostics.js';

/** Reads the files that a config names, relative to `directory`, and remembers which. */
export class ConfigFiles {
  /** The text of each file, by its path. */
  readonly read = new Map<string, string>();

  constructor(
    private readonly directory: string,
    private readonly findings: Finding[],
  ) {}

  resolve(name: string): string {
    return resolve(this.directory, name);
  }

  text(name: string, path: Step[]): string | undefined {
    const file = this.resolve(name);
    this.read.set(file, '');
    try {
      this.read.set(file, readFileSync(file, 'utf8'));
      return this.read.get(file);
    } catch (error) {
      return void this.findings.push({ path, message: messageOf(error) });
    }
  }

  tls(names: { ca?: string; cert?: string; key?: string }, path: Step[]): SecureContextOptions {
    const before = this.findings.length;
    const options: { ca?: string; cert?: string; key?: string } = {};
    for (const part of ['ca', 'cert', 'key'] as const) {
      if (names[part]) options[part] = this.text(names[part], [...path, part]);
    }
    if (this.findings.length > before) return options;
    try {
      // createSecureContext passes over an empty file, and any nonsense in `ca`.
      for (const pem of [options.ca, options.cert]) if (pem !== undefined) new X509Certificate(pem);
      if (options.key === '') throw new Error('the key file is empty');
      createSecureContext(options);
    } catch (error) {
      this.findings.push({ path, message: `these are not usable PEM files: ${messageOf(error)}` });
    }
    return options;
  }
}
