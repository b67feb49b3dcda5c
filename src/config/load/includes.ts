import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { isAbsolute, join, resolve } from 'node:path';
import type * as Glob from 'tinyglobby';
import { InputError } from '../../util/errors.js';
import { MAX_CONFIG_SIZE, readConfigFile, type ConfigText } from './text.js';

const MOST_FILES = 10_000;
const WILDCARD = /[*?[{]/;

/** Finds and reads the files that an `include` names. */
export interface Includer {
  /** @throws InputError */
  read(pattern: string, from: ConfigText): Included[];
}

export interface Included extends ConfigText {
  /** The source and the pattern that named it. */
  by: string;
}

const namedBy = (pattern: string, { source }: ConfigText): string => `${source}\0${pattern}`;

/** Reads each file once, however many patterns match it. So a pattern may match the file in which it stands. */
export class DiskIncluder implements Includer {
  readonly included: Included[] = [];
  /** The files, and the folders in which a new file could match. */
  readonly watched = new Set<string>();
  private readonly seen = new Set<string>();
  private size: number;

  constructor(private readonly main: ConfigText) {
    this.size = main.text.length;
  }

  read(pattern: string, from: ConfigText): Included[] {
    if (this.seen.size === 0) this.seen.add(identityOf(this.main.source));
    const before = this.included.length;
    for (const name of WILDCARD.test(pattern) ? this.expand(pattern, from.directory) : [pattern]) {
      const file = isAbsolute(name) ? name : join(from.directory, name);
      const identity = identityOf(file);
      this.watched.add(resolve(file));
      if (this.seen.has(identity)) continue;
      if (this.seen.add(identity).size > MOST_FILES) throw new InputError('a config may have at most 10,000 files');
      const text = readConfigFile(file);
      if ((this.size += text.text.length) > MAX_CONFIG_SIZE)
        throw new InputError("a config's files may be at most 16MB together");
      this.included.push({ ...text, by: namedBy(pattern, from) });
    }
    return this.included.slice(before);
  }

  private expand(pattern: string, directory: string): string[] {
    // Only configs with a wildcard pay for loading it.
    const { globSync } = createRequire(import.meta.url)('tinyglobby') as typeof Glob;
    const steps = pattern.split('/');
    const fixed = steps.findIndex((step) => WILDCARD.test(step));
    const base = steps.slice(0, fixed).join('/') || (isAbsolute(pattern) ? '/' : '.');
    const options = { cwd: resolve(directory, base), expandDirectories: false };
    const rest = steps.slice(fixed);
    const folders = rest.flatMap((step, i) =>
      i < rest.length - 1 || step === '**' ? rest.slice(0, i + 1).join('/') : [],
    );
    for (const folder of ['.', ...globSync(folders, { ...options, onlyDirectories: true })])
      this.watched.add(resolve(options.cwd, folder));
    return globSync(rest.join('/'), options)
      .sort()
      .map((name) => join(base, name));
  }
}

/** Gives the files as they were when a config was loaded. */
export function includerOf(included: readonly Included[]): Includer {
  return { read: (pattern, from) => included.filter(({ by }) => by === namedBy(pattern, from)) };
}

function identityOf(file: string): string {
  return existsSync(file) ? realpathSync(file) : resolve(file);
}
