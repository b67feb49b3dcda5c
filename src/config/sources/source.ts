import { readConfigFile, type ConfigText } from '../load/text.js';

/** Where a running gateway's config comes from. */
export interface ConfigSource {
  /** Files whose change means that it should be read again. */
  readonly files: readonly string[];
  /** How often to read it unprompted. */
  readonly pollEvery: number | undefined;
  /** @throws ConfigError or Failure */
  read(): Promise<ConfigText>;
  /** The last config that ran, for when `read` gives nothing usable at start. */
  lastGood(): Promise<ConfigText | undefined>;
  /** This text is now running. */
  keep(text: ConfigText): Promise<void>;
}

export function fileSource(file: string): ConfigSource {
  return {
    files: [file],
    pollEvery: undefined,
    read: () => new Promise((resolve) => resolve(readConfigFile(file))),
    lastGood: () => Promise.resolve(undefined),
    keep: () => Promise.resolve(),
  };
}
