import { plural } from '../util/text.js';
import { formatDuration } from '../util/units.js';
import type { Counts } from './measures.js';
import type { ClientCount, Report } from './report.js';

/** A part of the report, ready to be written as text or as HTML. A column of numbers has # before its heading. */
export interface Section {
  title: string;
  sentences?: string[];
  table?: string[][];
}

const MOST_ROWS = 40;
const COLUMNS = ['requests', 'forwarded', 'delayed', 'refused'] as const;
const HEADINGS = COLUMNS.map((column) => `#${column}`);

const number = (value: number): string => value.toLocaleString('en-US');

/** With its change, if there is something to compare with. */
function changed(value: number, before: number | undefined): string {
  return before === undefined || before === value
    ? number(value)
    : `${number(value)} (${value > before ? '+' : ''}${number(value - before)})`;
}

export function headline({ requests, from, to }: Report): string {
  const shown = (time: string): string => time.slice(0, 19).replace('T', ' ');
  return `${plural(requests, 'request')} from ${shown(from)} to ${shown(to)} UTC`;
}

export function sectionsOf(report: Report): Section[] {
  const { against, waits } = report;
  const cells = (counts: Counts, before: Counts | undefined): string[] =>
    COLUMNS.map((column) => changed(counts[column], before?.[column]));
  const rowsOf = <Row extends Counts & { name: string }>(
    rows: Row[],
    former: Row[] | undefined,
    more: (row: Row, before?: Row) => string[],
  ): string[][] => {
    const byName = new Map(former?.map((row) => [row.name, row]));
    const worstFirst = rows.toSorted((a, b) => b.refused - a.refused || b.requests - a.requests);
    const shown = worstFirst
      .slice(0, MOST_ROWS)
      .map((row) => [row.name, ...cells(row, byName.get(row.name)), ...more(row, byName.get(row.name))]);
    return rows.length > MOST_ROWS ? [...shown, [`and ${number(rows.length - MOST_ROWS)} more; see --json`]] : shown;
  };
  const clients = (title: string, heading: string, list: ClientCount[] = []): Section => ({
    title,
    table: [['client', heading], ...list.map(({ client, count }) => [client, number(count)])],
  });

  const sections: Section[] = [
    { title: 'Outcome', sentences: [...summary(report)] },
    { title: 'Routes', table: [['route', ...HEADINGS], ...rowsOf(report.routes, against?.routes, () => [])] },
    {
      title: 'Limits',
      table: [
        ['limit', ...HEADINGS, ''],
        ...rowsOf(report.limits, against?.limits, ({ dry_run }) => [dry_run ? 'dry run' : '']),
      ],
    },
    {
      title: 'Upstreams',
      table: [
        ['upstream', ...HEADINGS, '#peak/s before', '#peak/s after', '#most at once'],
        ...rowsOf(report.upstreams, against?.upstreams, (row, before) => [
          number(row.peak_before),
          changed(row.peak_after, before?.peak_after),
          changed(row.most_in_progress, before?.most_in_progress),
        ]),
      ],
    },
    clients('Clients newly refused', '#requests', against?.most_newly_refused),
    clients('Clients refused most', '#refused', report.most_refused),
    clients('Clients that dry runs would refuse most', '#requests', report.most_refused_by_dry_runs),
    {
      ...clients('Clients delayed most', '#delayed', report.most_delayed),
      sentences:
        report.delayed === 0
          ? []
          : [
              `Waits: median ${formatDuration(waits.median_ms)}, p99 ${formatDuration(waits.p99_ms)}, longest ${formatDuration(waits.max_ms)}.`,
            ],
    },
    {
      title: 'Skipped lines',
      sentences: report.unreadable.flatMap(({ reason, count, examples }) => [
        `${plural(count, 'line')}: ${reason}`,
        ...examples.map(({ file, line, text }) => `  ${file}:${line}: ${text}`),
      ]),
    },
    { title: 'Notes', sentences: report.notes },
  ];
  return sections.flatMap(({ table, ...section }) =>
    table && table.length > 1 ? { ...section, table } : section.sentences?.length ? section : [],
  );
}

function* summary({ requests, forwarded, delayed, refused, skipped, refusals, against }: Report): Generator<string> {
  const share = (count: number): string => `${((100 * count) / requests).toFixed(1)}%`;
  const causes = Object.entries(refusals).map(([code, count]) => `${number(count)} ${code}`);
  yield `Forwarded: ${changed(forwarded, against?.forwarded)}, ${share(forwarded)}; ${changed(delayed, against?.delayed)} of them after a wait.`;
  yield `Refused: ${changed(refused, against?.refused)}, ${share(refused)}${causes.length > 0 ? `; ${causes.join(', ')}` : ''}.`;
  if (against)
    yield `Against the old config: ${number(against.newly_refused)} newly refused, ${number(against.no_longer_refused)} no longer refused.`;
  if (skipped > 0) yield `Skipped: ${plural(skipped, 'line')}.`;
}
