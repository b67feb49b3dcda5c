import { hash } from 'node:crypto';
import { resolve } from 'node:path';
import { digest } from '../../util/text.js';
import { ConfigError, formatPath, type Diagnostic, type Finding } from '../diagnostics/diagnostics.js';
import { DiskIncluder, includerOf, type Included } from './includes.js';
import type { ConfigText } from './text.js';
import { ConfigTree, isExtension } from './tree.js';
import { ConfigFiles } from './files.js';
import { findingsOf } from '../diagnostics/findings.js';
import type { Config, Limit } from '../model.js';
import { findUnknownNames, isMap } from './references.js';
import { resolveConfig } from './resolve.js';
import { fileSchema } from '../schema/file.js';
import { limit } from '../schema/limits.js';
import type { Environment } from './variables.js';

export interface ParseOptions {
  env?: Environment;
  /** In place of the config's `state_dir`. */
  stateDir?: string;
  /** Whether it is for the middleware, which has no upstream to name. */
  isEmbedded?: boolean;
}

export interface LoadedConfig extends ConfigText {
  config: Config;
  included: Included[];
  /** Changes whenever the text does, or a file that it names. */
  version: string;
}

/** @throws ConfigError with everything that is wrong, in the order of the files */
export function parseConfig(input: ConfigText, options: ParseOptions = {}): LoadedConfig {
  const includer = new DiskIncluder(input);
  const tree = new ConfigTree(input, options.env ?? process.env, includer);
  const findings: Finding[] = [];
  const files = new ConfigFiles((path) => tree.directoryOf(path), findings);
  const config = tree.data === undefined ? undefined : check(tree.data, files, options, findings);
  const { included } = includer;
  const watched = [...includer.watched, ...files.read.keys()];
  if (config && tree.diagnostics.length === 0) {
    const contents = [input, ...included].map(({ text }) => text);
    for (const content of files.read.values()) contents.push(hash('sha256', content ?? ''));
    Object.assign(config, { source: input.source, files: watched });
    return { ...input, config, included, version: digest(contents.join('\0')).slice(1, 9) };
  }
  const diagnostics = [...tree.diagnostics, ...findings.map((finding) => tree.place(finding))];
  throw new ConfigError(input.source, inOrder(diagnostics), watched);
}

function inOrder(diagnostics: Diagnostic[]): Diagnostic[] {
  // One diagnostic for each place: an unset variable also makes its value invalid, and an alias repeats a fault.
  const byPlace = new Map<string, Diagnostic>();
  for (const diagnostic of diagnostics) {
    const where = `${diagnostic.file}:${diagnostic.line}:${diagnostic.column}`;
    const id = diagnostic.setting === undefined || byPlace.has(where) ? where : `${where}:${diagnostic.message}`;
    if (!byPlace.has(id)) byPlace.set(id, diagnostic);
  }
  return [...byPlace.values()].sort(
    (a, b) => (a.file ?? '').localeCompare(b.file ?? '') || a.line! - b.line! || a.column! - b.column!,
  );
}

/** The files of a loaded config, with their variables unfilled. They are parsed again, since syntax trees are large. */
export function treeOf(loaded: LoadedConfig): ConfigTree {
  return new ConfigTree(loaded, undefined, includerOf(loaded.included));
}

export function placeFindings(loaded: LoadedConfig, findings: readonly Finding[]): Diagnostic[] {
  let tree: ConfigTree | undefined;
  return findings.map((finding) => (tree ??= treeOf(loaded)).place(finding));
}

/** For a config that a program gives as an object, with the same keys and values as the file. */
export function configFromObject(data: unknown, options: ParseOptions = {}): Config {
  const findings: Finding[] = [];
  const settings = isMap(data) ? Object.fromEntries(Object.entries(data).filter(([key]) => !isExtension(key))) : data;
  if (isMap(data) && data.include) findings.push({ path: ['include'], message: 'works only in a file' });
  return check(settings, new ConfigFiles(() => '.', findings), options, findings) ?? throwUnplaced(findings);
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
