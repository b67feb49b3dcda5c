import { InputError } from '../../util/errors.js';
import { withoutPasswords } from '../../util/secrets.js';
import { listed, nearest } from '../../util/text.js';

export type Step = string | number;

export interface Place {
  line: number;
  column: number;
}

/** Something wrong with a part of the config, before it is known where that part stands in the file. */
export interface Finding {
  path: Step[];
  message: string;
  at?: 'key';
}

/** An error or a warning. It has no place when the config came as an object rather than as text. */
export interface Diagnostic extends Partial<Place> {
  /** Set if it is in an included file. */
  file?: string;
  /** Such as `routes[0].limits`. */
  setting?: string;
  message: string;
}

export class ConfigError extends InputError {
  override name = 'ConfigError';
  readonly diagnostics: Diagnostic[];

  /** @param files those that the config names */
  constructor(
    readonly source: string,
    diagnostics: Diagnostic[],
    readonly files: string[] = [],
  ) {
    super(diagnostics.map((diagnostic) => formatDiagnostic(source, diagnostic)).join('\n'));
    this.diagnostics = diagnostics.map((diagnostic) => ({
      ...diagnostic,
      message: withoutPasswords(diagnostic.message),
    }));
  }
}

export function formatDiagnostic(
  source: string,
  { file = source, line, column, setting, message }: Diagnostic,
): string {
  return withoutPasswords([line ? `${file}:${line}:${column}` : file, setting, message].filter(Boolean).join(': '));
}

export function formatPath(path: readonly Step[]): string {
  return path.map((step, i) => (typeof step === 'number' ? `[${step}]` : i > 0 ? `.${step}` : step)).join('');
}

/** `unknown limit "hourl"; did you mean "hourly"?` */
export function unknownWord(kind: string, word: string, known: readonly string[]): string {
  const similar = nearest(word, known);
  const start = `unknown ${kind} "${word}"`;
  if (similar) return `${start}; did you mean "${similar}"?`;
  if (known.length === 0) return `${start}; none is defined`;
  return known.length > 30 ? start : `${start}; expected ${listed(known, 'or')}`;
}
