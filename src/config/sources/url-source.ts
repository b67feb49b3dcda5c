import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, Failure, messageOf } from '../../util/errors.js';
import { writeAtomically } from '../../util/files.js';
import { RemoteText } from '../../http/remote-text.js';
import { digest } from '../../util/text.js';
import { MAX_CONFIG_SIZE, type ConfigText } from '../load/text.js';
import type { ConfigSource } from './source.js';

const FORMAT = 'weir-config';
const VERSION = 1;

/** A config fetched from any HTTP server. The last good text is kept on disk, with its variables unfilled. */
export class UrlSource implements ConfigSource {
  readonly files = [];
  private readonly remote: RemoteText;
  private readonly shown: string;
  private readonly copy: string;
  private kept: string | undefined;

  constructor(
    url: string,
    readonly pollEvery: number,
    stateDir: string,
  ) {
    this.remote = new RemoteText(url, MAX_CONFIG_SIZE, 'follow');
    this.shown = this.remote.shown;
    this.copy = join(stateDir, `config-${digest(this.remote.href).slice(1, 9)}.json`);
  }

  async read(): Promise<ConfigText> {
    return this.asConfig(await this.remote.fetch());
  }

  async lastGood(): Promise<ConfigText | undefined> {
    try {
      const { format, version, text } = JSON.parse(await readFile(this.copy, 'utf8')) as Record<string, unknown>;
      if (format !== FORMAT || typeof text !== 'string') throw new Error('it is not a copy of a config');
      if (version !== VERSION) throw new Error('it was written by a newer Weir');
      return this.asConfig((this.kept = text));
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined;
      throw new Failure(`${this.shown} gives no usable config, and nor does ${this.copy}: ${messageOf(error)}`);
    }
  }

  async keep({ text }: ConfigText): Promise<void> {
    if (text === this.kept) return;
    try {
      await writeAtomically(this.copy, JSON.stringify({ format: FORMAT, version: VERSION, source: this.shown, text }));
      this.kept = text;
    } catch (error) {
      throw new Failure(`cannot keep a copy of the config: ${messageOf(error)}. Set --state-dir to a writable folder.`);
    }
  }

  private asConfig(text: string): ConfigText {
    return { source: this.shown, text, directory: '.' };
  }
}
