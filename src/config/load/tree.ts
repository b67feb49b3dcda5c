import { InputError } from '../../util/errors.js';
import { formatPath, type Diagnostic, type Finding, type Step } from '../diagnostics/diagnostics.js';
import { ConfigDocument } from './document.js';
import type { Includer } from './includes.js';
import { isMap } from './references.js';
import type { ConfigText } from './text.js';
import type { Environment } from './variables.js';

/** The settings that several files may add to. Any other may stand in only one. */
const LISTS = ['routes', 'listen', 'trusted_proxies'];
const MAPS = ['upstreams', 'limits', 'tiers', 'consumers', 'error_pages'];

interface File {
  input: ConfigText;
  document: ConfigDocument;
}

/** Where a part of the merged data was written. */
interface Origin {
  file: File;
  path: Step[];
}

/** A config's main file and all that it includes, merged into one piece of data that remembers where each part stood. */
export class ConfigTree {
  /** Undefined when some file cannot be read as YAML. */
  readonly data: unknown;
  private readonly files: File[] = [];
  private readonly merged = new Map<string, unknown>();
  /** By a top-level key, or by that and one more step. */
  private readonly origins = new Map<string, Origin>();
  private readonly problems: Diagnostic[] = [];
  private isWhole = true;

  /** @param env undefined to leave variables as they are written */
  constructor(
    main: ConfigText,
    private readonly env: Environment | undefined,
    private readonly includer: Includer,
  ) {
    const data = this.add(main);
    if (this.isWhole) this.data = isMap(data) ? Object.fromEntries(this.merged) : data;
  }

  /** What is wrong with the files, apart from what their settings say. */
  get diagnostics(): Diagnostic[] {
    const ofDocuments = this.files.flatMap((file) => file.document.diagnostics.map((each) => this.within(file, each)));
    return [...ofDocuments, ...this.problems];
  }

  directoryOf(path: Step[]): string {
    return this.originOf(path).file.input.directory;
  }

  place({ path, message, at }: Finding): Diagnostic {
    return this.placeAt(this.originOf(path), message, at);
  }

  private add(input: ConfigText): unknown {
    const file = { input, document: new ConfigDocument(input.text, this.env) };
    const { data } = file.document;
    this.files.push(file);
    if (data === undefined) this.isWhole = false;
    else if (!isMap(data) && this.files.length > 1) {
      this.report({ file, path: [] }, 'an included file is a map of settings, such as routes: or upstreams:');
    }
    if (!isMap(data)) return data;
    for (const [key, value] of Object.entries(data)) {
      if (key !== 'include' && !isExtension(key)) this.merge(file, key, value);
    }
    for (const [index, pattern] of [data.include ?? []].flat().entries())
      this.include(pattern, { file, path: Array.isArray(data.include) ? ['include', index] : ['include'] });
    return data;
  }

  private include(pattern: unknown, origin: Origin): void {
    try {
      if (typeof pattern !== 'string' || pattern === '')
        throw new InputError("give a file, or a pattern like 'a/*.yaml'");
      for (const input of this.includer.read(pattern, origin.file.input)) this.add(input);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      this.report(origin, error.message);
      this.isWhole = false;
    }
  }

  private merge(file: File, key: string, value: unknown): void {
    const { merged } = this;
    const earlier = merged.get(key);
    if (key === 'defaults' && file !== this.files[0]) {
      this.report({ file, path: [key] }, 'defaults are for the routes of all files, so they go in the main one', 'key');
    } else if (earlier === undefined || (earlier === null && [...LISTS, ...MAPS].includes(key))) {
      merged.set(key, value);
      this.origins.set(key, { file, path: [key] });
    } else if (LISTS.includes(key)) {
      const items = Array.isArray(earlier) ? (earlier as unknown[]) : [earlier];
      for (const [index, item] of [value ?? []].flat().entries())
        this.origins.set(`${key}/${items.push(item) - 1}`, { file, path: Array.isArray(value) ? [key, index] : [key] });
      merged.set(key, items);
    } else if (MAPS.includes(key) && isMap(earlier) && (isMap(value) || value === null)) {
      for (const [name, item] of Object.entries(value ?? {})) {
        if (Object.hasOwn(earlier, name)) this.reportRepeat({ file, path: [key, name] });
        else Object.defineProperty(earlier, name, { value: item, enumerable: true });
        if (earlier[name] === item) this.origins.set(`${key}/${name}`, { file, path: [key, name] });
      }
    } else {
      this.reportRepeat({ file, path: [key] });
    }
  }

  private originOf(path: Step[]): Origin {
    const ofItem = this.origins.get(`${path[0]}/${path[1]}`);
    if (ofItem) return { file: ofItem.file, path: [...ofItem.path, ...path.slice(2)] };
    return { file: this.origins.get(String(path[0]))?.file ?? this.files[0]!, path };
  }

  private reportRepeat(origin: Origin): void {
    const { file, path } = this.originOf(origin.path);
    const first = `${file.input.source}:${file.document.locate(path, 'key').line}`;
    this.report(origin, `"${origin.path.at(-1)}" is repeated; it is also at ${first}`, 'key');
  }

  private report(origin: Origin, message: string, at?: 'key'): void {
    this.problems.push(this.placeAt(origin, message, at));
  }

  private placeAt({ file, path }: Origin, message: string, at?: 'key'): Diagnostic {
    const setting = formatPath(at ? path.slice(0, -1) : path);
    return this.within(file, { ...file.document.locate(path, at), setting, message });
  }

  private within(file: File, diagnostic: Diagnostic): Diagnostic {
    return file === this.files[0] ? diagnostic : { file: file.input.source, ...diagnostic };
  }
}

/** Such a top-level key only holds anchors. */
export function isExtension(key: string): boolean {
  return key.startsWith('x-');
}
