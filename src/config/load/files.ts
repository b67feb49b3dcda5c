import { isUtf8 } from 'node:buffer';
import { X509Certificate } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { messageOf } from '../../util/errors.js';
import { KB, MB } from '../../util/units.js';
import type { Finding, Step } from '../diagnostics/diagnostics.js';

const NOTHING = Buffer.alloc(0);

export interface PemFiles {
  ca?: string;
  cert?: string;
  key?: string;
}

/** Reads the files that a config names, and remembers which. A file that cannot be used becomes a finding. */
export class ConfigFiles {
  /** The content of each file, by its path. */
  readonly read = new Map<string, Buffer | undefined>();

  /** @param directoryOf the folder of the config file in which a setting stands */
  constructor(
    private readonly directoryOf: (path: Step[]) => string,
    private readonly findings: Finding[],
  ) {}

  resolve(name: string, path: Step[]): string {
    return resolve(this.directoryOf(path), name);
  }

  bytes(name: string, path: Step[], most = 16 * MB): Buffer | undefined {
    const file = this.resolve(name, path);
    const known = this.read.get(file);
    this.read.set(file, known);
    try {
      if ((known?.length ?? statSync(file).size) > most)
        throw new Error(`the file must be at most ${most < MB ? `${most / KB}KB` : `${most / MB}MB`}`);
      const content = known ?? readFileSync(file);
      this.read.set(file, content);
      return content;
    } catch (error) {
      return void this.findings.push({ path, message: messageOf(error) });
    }
  }

  text(name: string, path: Step[]): string | undefined {
    return this.bytes(name, path)?.toString();
  }

  /** An HTML page, which is sent as UTF-8. */
  page(name: string, path: Step[], most: number): Buffer {
    const page = this.bytes(name, path, most);
    if (page?.toString().trim() === '') this.findings.push({ path, message: 'the file is empty' });
    else if (page && (!isUtf8(page) || page.includes(0)))
      this.findings.push({ path, message: 'the file is not UTF-8; save it as that' });
    return page ?? NOTHING;
  }

  /** The text of each of the files that `names` has. */
  tls(names: PemFiles, path: Step[]): PemFiles {
    const before = this.findings.length;
    const options: PemFiles = {};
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
