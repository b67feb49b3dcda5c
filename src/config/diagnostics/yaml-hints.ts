import type { YAMLError } from 'yaml';

const STRAYS: [RegExp, string][] = [
  [/^ *\t[ \t]*[^\s#]/gm, 'this line is indented with a tab; use spaces'],
  [
    /^[ \w.-]*:?\u00a0/gm,
    'this line has a no-break space, as text copied from a web page often does; retype its spaces',
  ],
  [/^```/gm, 'this line is Markdown, not YAML; remove it'],
];

/** Characters that an editor or a paste leaves where YAML cannot have them. */
export function strayCharacters(text: string): { offset: number; message: string }[] {
  return STRAYS.flatMap(([pattern, message]) =>
    Array.from(text.matchAll(pattern), ({ index }) => ({ offset: index, message })),
  );
}

/** Rewrites the parser's message for a common mistake so that it gives the cause and the fix. */
export function explainSyntaxError(error: YAMLError, line: string): string {
  const variable = /[[{,][^"']*?([^\s,[{"']*\$\{[^}]*\}[^\s,\]}]*)/.exec(line);
  if (variable) return `inside [ ] or { }, a value with a variable needs quotes: "${variable[1]}"`;

  const template = /: +([^\s,{"']*\{\w[\w.-]*\}[^\s,]*)/.exec(line);
  if (template) return `a value with a placeholder needs quotes, as in 'https://{host}{uri}'`;

  const address = /(?<!["'\w/])\[[0-9a-f:.]*:[0-9a-f:.]*\]:\d+/i.exec(line);
  if (address) return `an IPv6 address with a port needs quotes: "${address[0]}"`;

  if (/[:[,-]\s*\*\s*([,\]#]|$)/.test(line)) return '* starts a YAML alias; put it in quotes: "*"';

  switch (error.code) {
    case 'MULTIPLE_DOCS':
      return 'the file holds more than one YAML document; remove the --- between them';
    case 'BLOCK_AS_IMPLICIT_KEY':
    case 'MULTILINE_IMPLICIT_KEY':
      return 'check that this line and the next are indented rightly, that each key ends in ": ", and that a value containing ": " is in quotes';
    case 'BAD_DQ_ESCAPE':
      return `${error.message}; write a value with backslashes in 'single quotes'`;
    case 'BAD_INDENT':
      return `${error.message}; check the indentation, and that every bracket is closed`;
    default:
      return error.message;
  }
}
