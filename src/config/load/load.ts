import { readFileSync, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { InputError } from '../../util/errors.js';
import { whyUnreadable } from '../../util/files.js';
import { digest } from '../../util/text.js';
import { MB } from '../../util/units.js';
import { ConfigError, formatPath, type Diagnostic, type Finding } from '../diagnostics/diagnostics.js';
import { ConfigDocument } from './document.js';
import { ConfigFiles } from './files.js';
import { findingsOf } from '../diagnostics/findings.js';
import type { Config, Limit } from '../model.js';
import { findUnknownNames } from './references.js';
import { resolveConfig } from './resolve.js';
import { fileSchema } from '../schema/file.js';
import { limit } from '../schema/limits.js';
import type { Environment } from './variables.js';

export const MAX_CONFIG_SIZE = 16 * MB;

export interface ConfigText {
  /** The file or URL, for messages. */
  source: string;
  text: string;
  /** What relative paths in the config start from. */
  directory: string;
}

export interface ParseOptions {
  env?: Environment;
  /** In place of the config's `state_dir`. */
  stateDir?: string;
  /** Whether it is for the middleware, which has no upstream to name. */
  isEmbedded?: boolean;
}

export interface LoadedConfig extends ConfigText {
  config: Config;
  /** Changes whenever the text does, or a file that it names. */
  version: string;
}

export function readConfigFile(file: string): ConfigText {
  try {
    if (statSync(file).size > MAX_CONFIG_SIZE) throw new InputError('it is larger than 16MB');
    return { source: file, text: new TextDecoder().decode(readFileSync(file)), directory: dirname(file) };
  } catch (error) {
    throw new ConfigError(file, [{ message: `cannot be read: ${whyUnreadable(error)}` }]);
  }
}

/** @throws ConfigError with everything that is wrong, in the order of the file */
export function parseConfig(input: ConfigText, options: ParseOptions = {}): LoadedConfig {
  const document = new ConfigDocument(input.text, options.env ?? process.env);
  const findings: Finding[] = [];
  const files = new ConfigFiles(input.directory, findings);
  const config = document.data === undefined ? undefined : check(document.data, files, options, findings);
  if (config && document.diagnostics.length === 0) {
    config.source = input.source;
    return { ...input, config, version: digest([input.text, ...files.read.values()].join('\0')).slice(1, 9) };
  }
  // One diagnostic for each place: an unset variable also makes its value invalid, and an alias repeats a fault.
  const byPlace = new Map<string, Diagnostic>();
  for (const diagnostic of [...document.diagnostics, ...findings.map((finding) => place(finding, document))]) {
    const where = `${diagnostic.line}:${diagnostic.column}`;
    const id = diagnostic.setting === undefined || byPlace.has(where) ? where : `${where}:${diagnostic.message}`;
    if (!byPlace.has(id)) byPlace.set(id, diagnostic);
  }
  const inOrder = [...byPlace.values()].sort((a, b) => a.line! - b.line! || a.column! - b.column!);
  throw new ConfigError(input.source, inOrder, [...files.read.keys()]);
}

/** Parses the text again if there is anything to place, since keeping a large file's syntax tree takes much memory. */
export function placeFindings({ text }: ConfigText, findings: readonly Finding[]): Diagnostic[] {
  let document: ConfigDocument | undefined;
  return findings.map((finding) => place(finding, (document ??= new ConfigDocument(text, undefined))));
}

function place({ path, message, at }: Finding, document: ConfigDocument): Diagnostic {
  return { ...document.locate(path, at), setting: formatPath(at ? path.slice(0, -1) : path), message };
}

/** For a config that a program gives as an object, with the same keys and values as the file. */
export function configFromObject(data: unknown, options: ParseOptions = {}): Config {
  const findings: Finding[] = [];
  return check(data, new ConfigFiles('.', findings), options, findings) ?? throwUnplaced(findings);
}

/** For a limit used alone, where there is no request for keys or conditions to look at. */
export function limitFromObject(data: object): Limit {
  const parsed = limit.safeParse(data, { reportInput: true });
  const findings = findingsOf(parsed.error?.issues ?? []);
  for (const name of [
    'max',
    'key',
    'if_missing',
    'tiers',
    'when',
    'unless',
    'dry_run',
    'count_status',
    'refusal',
    'scope',
    'lease',
    'shards',
  ]) {
    if (name in data) findings.push({ path: [name], message: 'works only in the middleware and the gateway' });
  }
  return parsed.success && findings.length === 0
    ? { ...parsed.data, name: 'limit', id: 'limit', origin: [] }
    : throwUnplaced(findings);
}

/** A limit that Weir keeps for itself. Its name has a space, so it cannot be that of a limit in the file. */
export function builtInLimit(name: string, figures: object): Limit {
  return { ...limitFromObject(figures), name, id: name.replaceAll(' ', ':') };
}

function throwUnplaced(findings: Finding[]): never {
  throw new ConfigError(
    'config',
    findings.map(({ path, message }) => ({ setting: formatPath(path), message })),
  );
}

function check(written: unknown, files: ConfigFiles, options: ParseOptions, findings: Finding[]): Config | undefined {
  const data = options.isEmbedded ? withoutNeedForUrls(written) : written;
  const parsed = fileSchema.safeParse(data, { reportInput: true });
  for (const finding of [...findingsOf(parsed.error?.issues ?? []), ...findUnknownNames(data)]) findings.push(finding);
  if (!parsed.success || findings.length > 0) return undefined;
  const config = resolveConfig(parsed.data, files, findings);
  config.isEmbedded = options.isEmbedded ?? false;
  if (options.stateDir) config.state_dir = resolve(options.stateDir);
  return findings.length === 0 ? config : undefined;
}

/** Inside an application, every upstream is the application itself. */
function withoutNeedForUrls(data: unknown): unknown {
  const url = 'http://application';
  const { defaults, upstreams } = { ...(data as Record<string, Record<string, object> | undefined>) };
  const withUrls = Object.entries(upstreams ?? {}).map(([name, upstream]) => [name, { url, ...upstream }] as const);
  return { ...(data as object), defaults: { upstream: url, ...defaults }, upstreams: Object.fromEntries(withUrls) };
}
