import { printable } from '../util/text.js';
import type { Report } from './report.js';
import { headline, sectionsOf } from './sections.js';

export function asText(report: Report): string {
  const blocks = sectionsOf(report).map(({ title, sentences = [], table }) =>
    [title, ...[...(table ? aligned(table) : []), ...sentences].map((line) => `  ${printable(line)}`)].join('\n'),
  );
  return [headline(report), ...blocks].join('\n\n');
}

function aligned([headings = [], ...rows]: string[][]): string[] {
  const all = [headings.map((heading) => heading.replace('#', '')), ...rows];
  const widths = headings.map((_, column) => Math.max(...all.map((row) => row[column]?.length ?? 0)));
  const pad = (cell: string, column: number): string =>
    cell[headings[column]!.startsWith('#') ? 'padStart' : 'padEnd'](widths[column]!);
  return all.map((row) => row.map(pad).join('  ').trimEnd());
}
